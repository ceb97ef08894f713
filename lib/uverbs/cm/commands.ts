import { EventType, QpType } from '../../base/constants.js';
import { invalid, VerbsError } from '../../base/errors.js';
import { RejectReason } from '../../cm/cm-messages.js';
import * as abi from '../abi/cm.js';
import { claimed, words } from '../abi/layout.js';
import { QP_ATTRIBUTES } from '../abi/verbs.js';
import { RoutineRefusal, unsupported, type Answer, type Call, type DeviceFile } from '../file.js';
import type { Owner } from '../owner.js';
import { FileKind, Need } from '../protocol.js';
import { Connection } from './connection.js';
import { EventQueue, type Subject } from './events.js';
import { CmId, type IdChannel } from './id.js';
import type { Switchboard } from './switchboard.js';

const MAX_IDS = 1 << 18;

const enum Option {
  TOS,
  REUSEADDR,
  AFONLY,
  ACK_TIMEOUT,
}

/** Counts ids and memberships, which can move from one file to another. */
let lastHandle = 0;

function nextHandle(): number {
  return (lastHandle = (lastHandle % 0xfffffffe) + 1);
}

function addressIn(bytes: Buffer): abi.Address {
  const address = abi.readAddress(bytes);
  if (address === undefined) throw invalid('the address has no family');
  return address;
}

function typeOf(portSpace: number, given: QpType): QpType {
  if (portSpace === abi.PortSpace.TCP) return QpType.RC;
  if (portSpace === abi.PortSpace.UDP || portSpace === abi.PortSpace.IPOIB) return QpType.UD;
  if (portSpace !== abi.PortSpace.IB) throw invalid(`there is no port space ${portSpace}`);
  if (given in QpType) return given;
  throw unsupported(`queue pairs of type ${given}, only RC, UC and UD`);
}

/** An open /dev/infiniband/rdma_cm: an event channel with its ids. */
export class CmFile implements DeviceFile, IdChannel {
  readonly kind = FileKind.CONNECTION_MANAGER;
  readonly events = new EventQueue();
  private readonly ids = new Map<number, CmId>();
  private readonly memberships = new Map<number, Subject & { id: CmId }>();

  constructor(
    readonly owner: Owner,
    readonly switchboard: Switchboard,
  ) {}

  handOver(send: (fd: number) => void): void {
    this.events.file.handOver(send);
  }

  execute(call: Call): Answer | undefined {
    const { cmd, out: room } = abi.HEADER.read(call.bytes);
    const [name, run] = COMMANDS.get(cmd) ?? [];
    if (name === undefined || run === undefined)
      throw new RoutineRefusal('ENOSYS', `there is no command ${cmd}`);
    call.name = name;
    const answer = run(this, call.bytes.subarray(abi.HEADER.bytes), call);
    return answer ? { ...answer, data: answer.data.subarray(0, room) } : undefined;
  }

  adopt(id: CmId): number {
    const handle = nextHandle();
    this.ids.set(handle, id);
    return handle;
  }

  close(): void {
    this.events.extract(() => true);
    for (const id of this.ids.values()) id.close();
    this.events.file.close();
  }

  idIn({ id }: { id: number }): CmId {
    const found = this.ids.get(id);
    if (found === undefined) throw new VerbsError('ENOENT', `this channel has no id ${id}`);
    return found;
  }

  connectionIn(body: Buffer): Connection {
    const { started } = this.idIn(abi.ID.read(body));
    if (started instanceof Connection) return started;
    throw new RoutineRefusal('EINVAL', 'a UD id has no connection');
  }

  answer(body: Buffer, make: (id: CmId, argument: number) => Buffer): Answer {
    const given = abi.QUERY.read(body);
    return { address: given.response, data: make(this.idIn(given), given.argument) };
  }

  createId(body: Buffer): Answer {
    const { uid, response, ps, qp_type: type } = abi.CREATE_ID.read(body);
    if (this.ids.size >= MAX_IDS) throw new VerbsError('ENOMEM', `a channel can have ${MAX_IDS} ids`);
    return { address: response, data: words(new CmId(this, uid, ps, typeOf(ps, claimed(type))).handle) };
  }

  /** Returns how many of its events were fetched. */
  destroy(id: CmId): number {
    for (const child of id.unfetched.values()) this.destroy(child);
    for (const [handle, membership] of this.memberships)
      if (membership.id === id) this.memberships.delete(handle);
    this.ids.delete(id.handle);
    id.close();
    this.events.extract(({ holder }) => holder === id);
    return id.reported;
  }

  bind(body: Buffer): void {
    const given = abi.BIND_IP.read(body);
    this.idIn(given).bind(addressIn(given.addr));
  }

  resolveAddress(body: Buffer): void {
    const given = abi.RESOLVE_IP.read(body);
    this.idIn(given).resolveAddress(abi.readAddress(given.src_addr), addressIn(given.dst_addr));
  }

  connect(body: Buffer): void {
    const given = abi.CONNECT.read(body);
    this.idIn(given).connect(given.conn_param);
  }

  accept(body: Buffer): void {
    const given = abi.ACCEPT.read(body);
    const id = this.idIn(given);
    const param = given.conn_param.valid ? given.conn_param : undefined;
    id.started.accept(param);
    if (param !== undefined) id.uid = given.uid;
  }

  reject(body: Buffer): void {
    const given = abi.REJECT.read(body);
    this.idIn(given).started.reject(
      given.reason || RejectReason.CONSUMER,
      given.private_data,
      given.private_data_len,
    );
  }

  notify(body: Buffer): void {
    if (abi.WITH_WORD.read(body).word === (EventType.COMM_EST as number)) this.connectionIn(body).establish();
  }

  nextEvent(body: Buffer): Answer {
    const { response } = abi.RESPONSE.read(body);
    const pending = this.events.shift();
    if (pending === undefined) throw new RoutineRefusal('EAGAIN', 'there is no event');
    const { subject, holder, handle, ...rest } = pending;
    subject.reported++;
    if (holder instanceof CmId) holder.unfetched.delete(handle);
    return { address: response, data: abi.EVENT.encode({ ...rest, uid: subject.uid, id: handle }) };
  }

  setOption(body: Buffer, call: Call): void {
    const given = abi.SET_OPTION.read(body);
    const id = this.idIn(given);
    const option = claimed<Option>(given.optname);
    if (given.level !== 0 || option > Option.ACK_TIMEOUT)
      throw new RoutineRefusal('ENOSYS', 'no such option');
    const bytes = option === Option.TOS || option === Option.ACK_TIMEOUT ? 1 : 4;
    if (given.optlen !== bytes) throw invalid(`optlen is ${given.optlen}; it must be ${bytes}`);
    if (!call.require(Need.BYTES, given.optval, BigInt(bytes)) || call.fetched.length !== bytes)
      throw new VerbsError('EFAULT', 'optval cannot be read');
    const value = call.fetched.readUIntLE(0, bytes);
    if (option === Option.TOS) id.trafficClass = value;
    else if (option === Option.REUSEADDR) id.reusesAddress = value !== 0;
    else if (option === Option.AFONLY) id.onlyItsFamily = value !== 0;
    else id.ackTimeout = Math.min(value, 31);
  }

  join(body: Buffer): Answer {
    const given = abi.JOIN_IP.read(body);
    const id = this.idIn(given);
    const param = id.join(addressIn(given.addr).gid);
    const handle = nextHandle();
    const subject = { id, uid: given.uid, reported: 0 };
    this.memberships.set(handle, subject);
    this.events.push({ subject, holder: id, handle, event: abi.CmEvent.MULTICAST_JOIN, status: 0, param });
    return { address: given.response, data: words(handle) };
  }

  leave(body: Buffer): Answer {
    const { response, id: handle } = abi.QUERY.read(body);
    const membership = this.memberships.get(handle);
    if (membership === undefined) throw new VerbsError('ENOENT', `this channel has no membership ${handle}`);
    this.memberships.delete(handle);
    this.events.extract(({ subject }) => subject === membership);
    return { address: response, data: words(membership.reported) };
  }

  /** The command is written to the new channel, and names the old one. */
  migrate(body: Buffer): Answer {
    const given = abi.QUERY.read(body);
    const old = this.owner.fileAt(given.argument);
    if (!(old instanceof CmFile)) throw invalid(`${given.argument} is not an event channel`);
    const id = old.idIn(given);
    for (const moved of [id, ...id.unfetched.values()]) {
      moved.channel = this;
      old.ids.delete(moved.handle);
      this.ids.set(moved.handle, moved);
    }
    for (const [handle, membership] of [...old.memberships].filter((entry) => entry[1].id === id)) {
      old.memberships.delete(handle);
      this.memberships.set(handle, membership);
    }
    for (const event of old.events.extract(({ holder }) => holder === id)) this.events.push(event);
    return { address: given.response, data: words(id.reported) };
  }
}

/** By their number. Those that take `sockaddr_ib` are missing, so librdmacm uses the ones for IP. */
const COMMANDS = new Map<number, [string, (file: CmFile, body: Buffer, call: Call) => Answer | void]>([
  [0, ['rdma_create_id', (file, body) => file.createId(body)]],
  [1, ['rdma_destroy_id', (file, body) => file.answer(body, (id) => words(file.destroy(id)))]],
  [2, ['rdma_bind_addr', (file, body) => file.bind(body)]],
  [3, ['rdma_resolve_addr', (file, body) => file.resolveAddress(body)]],
  [4, ['rdma_resolve_route', (file, body) => file.idIn(abi.ID.read(body)).resolveRoute()]],
  [5, ['a query of the route', (file, body) => file.answer(body, (id) => id.describeRoute())]],
  [6, ['rdma_connect', (file, body) => file.connect(body)]],
  [7, ['rdma_listen', (file, body) => file.idIn(abi.ID.read(body)).listen(abi.WITH_WORD.read(body).word)]],
  [8, ['rdma_accept', (file, body) => file.accept(body)]],
  [9, ['rdma_reject', (file, body) => file.reject(body)]],
  [10, ['rdma_disconnect', (file, body) => file.connectionIn(body).disconnect()]],
  [11, ['rdma_init_qp_attr', (file, body) => file.answer(body, qpAttributes)]],
  [12, ['rdma_get_cm_event', (file, body) => file.nextEvent(body)]],
  [14, ['rdma_set_option', (file, body, call) => file.setOption(body, call)]],
  [15, ['rdma_notify', (file, body) => file.notify(body)]],
  [16, ['rdma_join_multicast', (file, body) => file.join(body)]],
  [17, ['rdma_leave_multicast', (file, body) => file.leave(body)]],
  [18, ['rdma_migrate_id', (file, body) => file.migrate(body)]],
]);

function qpAttributes(id: CmId, state: number): Buffer {
  const attributes = { ...id.qpAttributes(claimed(state)), qp_state: state };
  const mask = QP_ATTRIBUTES.reduce((bits, name, bit) => (name in attributes ? bits | (1 << bit) : bits), 0);
  return abi.QP_ATTR.encode({ ...attributes, qp_attr_mask: mask });
}
