import { badArgument, invalid, VerbsError } from '../../base/errors.js';
import { Gid } from '../../base/gid.js';
import { Mr, Mw, Pd } from '../../verbs/objects.js';
import { claimed, words } from '../abi/layout.js';
import * as abi from '../abi/verbs.js';
import { EventFile } from '../event-file.js';
import { unsupported, type Answer, type Call, type DeviceFile } from '../file.js';
import type { Owner } from '../owner.js';
import { FileKind } from '../protocol.js';
import { deviceAttributes, portAttributes } from './attributes.js';
import { UserContext } from './context.js';
import { register, reregister } from './regions.js';
import { readHandleVector, UserAh } from './user-ah.js';
import { UserCq } from './user-cq.js';
import { UserQp } from './user-qp.js';
import { UserSrq } from './user-srq.js';

interface Result {
  core?: Buffer;
  /** What an extended response adds after its length. */
  extension?: Buffer;
  /** For the provider. */
  driver?: Buffer;
  file?: DeviceFile;
  /** Where the data goes, for a command that has no `response`. */
  address?: bigint;
}

interface Command {
  name: string;
  /** How many bytes the plain command's response has. With 0 it has no `response` pointer. */
  responseBytes: number;
  run(context: UserContext, body: Buffer, call: Call): Result | undefined;
}

const COMPLETION_EVENT_BYTES = 8;
const CQ_TIMESTAMPS = 1;
const SRQ_MAX_WR = 1;
const SRQ_LIMIT = 2;
const NO_RING = abi.MMINFO.encode({});
/** Extended commands are told apart by this bit. */
const EX = 0x100;

function handleIn(body: Buffer): number {
  return abi.HANDLE.read(body).handle;
}

function pdAt(context: UserContext, handle: number): Pd {
  return context.get(handle, Pd, 'protection domain');
}

function qpAt(context: UserContext, handle: number, call: Call): UserQp {
  const found = context.get(handle, UserQp, 'queue pair');
  call.qpNum = found.qp.qp_num;
  return found;
}

function createCq(context: UserContext, body: Buffer): Result {
  const { cqe, comp_vector: vector, comp_channel: fd, user_handle: userHandle } = abi.CREATE_CQ.read(body);
  if (vector !== 0) throw badArgument('comp_vector', vector, '0');
  const channel = fd < 0 ? undefined : context.owner.fileAt(fd);
  if (fd >= 0 && !(channel instanceof EventFile))
    throw new VerbsError('EBADF', `${fd} is not a completion channel`);
  const events = channel instanceof EventFile ? channel : undefined;
  const [handle, { ring }] = context.add((own) => new UserCq(context, own, cqe, userHandle, events));
  return { core: words(handle, ring.mask), driver: ring.mminfo };
}

function createQp(context: UserContext, body: Buffer): Result {
  const [handle, { qp, sends, receives }] = context.add(
    (own) => new UserQp(context, own, abi.CREATE_QP.read(body)),
  );
  return {
    core: abi.QP_CREATED.encode({ qp_handle: handle, qpn: qp.qp_num, ...qp.cap }),
    driver: Buffer.concat([receives?.ring.mminfo ?? NO_RING, sends.ring.mminfo]),
  };
}

function modifyQp(context: UserContext, body: Buffer, call: Call): Result {
  const given = abi.MODIFY_QP.read(body);
  qpAt(context, given.qp_handle, call).modify(given);
  return {};
}

function createSrq(context: UserContext, given: ReturnType<typeof abi.CREATE_SRQ.read>): Result {
  const pd = pdAt(context, given.pd_handle);
  const [handle, { feed }] = context.add(
    () => new UserSrq(context, pd, given.max_wr, given.max_sge, given.user_handle),
  );
  return {
    core: words(handle, feed.ring.mask, given.max_sge, 0),
    driver: Buffer.concat([feed.ring.mminfo, words(handle, 0)]),
  };
}

function command(
  number: number,
  name: string,
  responseBytes: number,
  run: Command['run'],
): [number, Command] {
  return [number, { name, responseBytes, run }];
}

function lacking(number: number, name: string, what: string): [number, Command] {
  return command(number, name, 0, () => {
    throw unsupported(what);
  });
}

const GET_CONTEXT = 0;

const COMMANDS = new Map([
  command(GET_CONTEXT, 'ibv_open_device', 8, (context) => ({ core: words(0, 1), file: context.open() })),
  command(1, 'ibv_query_device', abi.DEVICE_ATTR.bytes, ({ owner }) => ({
    core: deviceAttributes(owner).plain,
  })),
  command(EX | 1, 'ibv_query_device_ex', 0, ({ owner }) => {
    const { plain, extension } = deviceAttributes(owner);
    return { core: plain, extension };
  }),
  command(2, 'ibv_query_port', abi.PORT_ATTR.bytes, ({ owner }, body) => ({
    core: portAttributes(owner, abi.QUERY_PORT.read(body).port_num),
  })),
  command(3, 'ibv_alloc_pd', 4, (context) => ({
    core: words(context.add(() => context.owner.nic.device.alloc_pd())[0]),
  })),
  command(
    4,
    'ibv_dealloc_pd',
    0,
    (context, body) => void context.destroy(handleIn(body), Pd, 'protection domain'),
  ),
  command(5, 'ibv_create_ah', 4, (context, body) => {
    const { pd_handle: pd, attr } = abi.CREATE_AH.read(body);
    const [handle] = context.add(
      () => new UserAh(context.owner, pdAt(context, pd), readHandleVector(context.owner, attr)),
    );
    return { core: words(handle), driver: words(handle, 0) };
  }),
  command(
    8,
    'ibv_destroy_ah',
    0,
    (context, body) => void context.destroy(handleIn(body), UserAh, 'address handle'),
  ),
  command(9, 'ibv_reg_mr', 12, (context, body, call) => {
    const [handle, mr] = context.add(() => register(context, call, abi.REG_MR.read(body)));
    return { core: words(handle, mr.lkey, mr.rkey) };
  }),
  command(11, 'ibv_rereg_mr', 8, (context, body, call) => {
    const mr = reregister(context, call, abi.REREG_MR.read(body));
    return { core: words(mr.lkey, mr.rkey) };
  }),
  command(
    13,
    'ibv_dereg_mr',
    0,
    (context, body) => void context.destroy(handleIn(body), Mr, 'memory region'),
  ),
  command(14, 'ibv_alloc_mw', 8, (context, body) => {
    const { pd_handle: pd, mw_type: type } = abi.ALLOC_MW.read(body);
    const [handle, mw] = context.add(() => pdAt(context, pd).alloc_mw(claimed(type)));
    return { core: words(handle, mw.rkey) };
  }),
  command(
    16,
    'ibv_dealloc_mw',
    0,
    (context, body) => void context.destroy(handleIn(body), Mw, 'memory window'),
  ),
  command(17, 'ibv_create_comp_channel', 4, () => ({
    core: words(0),
    file: new EventFile(COMPLETION_EVENT_BYTES),
  })),
  command(18, 'ibv_create_cq', 8, createCq),
  command(EX | 18, 'ibv_create_cq_ex', 0, (context, body) => {
    const { flags } = abi.CREATE_CQ_EXTENDED.read(body);
    if (flags !== 0)
      throw unsupported(flags & CQ_TIMESTAMPS ? 'timestamps' : 'queues that ignore an overrun');
    return createCq(context, body);
  }),
  command(19, 'ibv_resize_cq', 8, (context, body) => {
    const { cq_handle: handle, cqe } = abi.RESIZE_CQ.read(body);
    const cq = context.get(handle, UserCq, 'completion queue');
    cq.resize(cqe);
    return { core: words(cq.ring.mask, 0), driver: cq.ring.mminfo };
  }),
  command(20, 'ibv_destroy_cq', 8, (context, body) => {
    const cq = context.destroy(handleIn(body), UserCq, 'completion queue');
    return { core: words(cq.completionEvents.end(), cq.asyncEvents.end()) };
  }),
  command(23, 'ibv_req_notify_cq', 0, (_, body) => {
    // The preloaded library arms every queue that there is by itself.
    throw invalid(`this context has no completion queue with the handle ${handleIn(body)}`);
  }),
  command(24, 'ibv_create_qp', abi.QP_CREATED.bytes, createQp),
  command(EX | 24, 'ibv_create_qp_ex', 0, (context, body) => {
    const { comp_mask: mask, create_flags: flags } = abi.CREATE_QP_EXTENDED.read(body);
    if (mask !== 0 || flags !== 0) throw unsupported('RSS, and takes no create_flags');
    return createQp(context, body);
  }),
  command(25, 'ibv_query_qp', abi.QP_STATUS.bytes, (context, body, call) => ({
    core: qpAt(context, handleIn(body), call).query(),
  })),
  command(26, 'ibv_modify_qp', 0, modifyQp),
  command(EX | 26, 'ibv_modify_qp', 0, modifyQp),
  command(27, 'ibv_destroy_qp', 4, (context, body, call) => {
    qpAt(context, handleIn(body), call);
    return { core: words(context.destroy(handleIn(body), UserQp, 'queue pair').events.end()) };
  }),
  command(28, 'ibv_post_send', 4, (context, body, call) => {
    const { qp_handle: handle, wr_count: count } = abi.POST_SEND.read(body);
    if (count !== 0) throw unsupported('way to post but through the rings of the rxe provider');
    qpAt(context, handle, call).ring();
    return { core: words(0) };
  }),
  command(30, 'ibv_attach_mcast', 0, (context, body, call) => {
    const { qp_handle: handle, gid } = abi.MULTICAST.read(body);
    qpAt(context, handle, call).attach(Gid.fromBytes(gid));
    return undefined;
  }),
  command(31, 'ibv_detach_mcast', 0, (context, body, call) => {
    const { qp_handle: handle, gid } = abi.MULTICAST.read(body);
    qpAt(context, handle, call).detach(Gid.fromBytes(gid));
    return undefined;
  }),
  command(32, 'ibv_create_srq', 16, (context, body) => createSrq(context, abi.CREATE_SRQ.read(body))),
  command(33, 'ibv_modify_srq', 0, (context, body) => {
    const { srq_handle: handle, attr_mask: mask, ...given } = abi.MODIFY_SRQ.read(body);
    const srq = context.get(handle, UserSrq, 'shared receive queue');
    srq.modify(mask & SRQ_MAX_WR ? given.max_wr : undefined, mask & SRQ_LIMIT ? given.srq_limit : undefined);
    return mask & SRQ_MAX_WR ? { address: given.mmap_info_addr, core: srq.feed.ring.mminfo } : undefined;
  }),
  command(34, 'ibv_query_srq', 16, (context, body) => {
    const { feed, maxSge, limit } = context.get(handleIn(body), UserSrq, 'shared receive queue');
    return { core: words(feed.ring.mask, maxSge, limit, 0) };
  }),
  command(35, 'ibv_destroy_srq', 4, (context, body) => ({
    core: words(context.destroy(handleIn(body), UserSrq, 'shared receive queue').events.end()),
  })),
  lacking(37, 'ibv_open_xrcd', 'XRC'),
  command(39, 'ibv_create_srq_ex', 16, (context, body) => {
    const given = abi.CREATE_XSRQ.read(body);
    if (given.srq_type !== 0) throw unsupported('XRC or tag matching');
    return createSrq(context, given);
  }),
  lacking(40, 'ibv_open_qp', 'XRC'),
  lacking(EX | 50, 'ibv_create_flow', 'flow steering'),
  lacking(EX | 52, 'ibv_create_wq', 'RSS'),
  lacking(EX | 57, 'ibv_modify_cq', 'moderation'),
]);

/** The first `length` bytes, with zeros for any that are missing. */
function fitted(length: number, ...parts: (Buffer | undefined)[]): Buffer {
  return Buffer.concat([...parts.filter((part) => part !== undefined), Buffer.alloc(1)], length);
}

/** An open /dev/infiniband/uverbs0. It reads the commands that Linux takes by `write`. */
export class VerbsFile implements DeviceFile {
  readonly kind = FileKind.VERBS;
  private readonly context: UserContext;

  constructor(owner: Owner) {
    this.context = new UserContext(owner);
  }

  handOver(send: (fd: number) => void): void {
    send(this.context.rings.fd);
  }

  execute(call: Call): Answer | undefined {
    const { command: word, out_words: outWords } = abi.HEADER.read(call.bytes);
    const extended = word >= abi.EXTENDED;
    const number = word % abi.EXTENDED;
    const found = number < EX ? COMMANDS.get(extended ? EX | number : number) : undefined;
    if (found === undefined) throw unsupported(`${extended ? 'extended ' : ''}command ${number}`);
    call.name = found.name;
    if (!this.context.isOpen && word !== GET_CONTEXT) throw invalid('this file has no context yet');
    const body = call.bytes.subarray(abi.HEADER.bytes);
    return extended
      ? this.executeExtended(found, body, outWords * 8, call)
      : this.executePlain(found, body, outWords * 4, call);
  }

  close(): void {
    this.context.close();
  }

  private executePlain(found: Command, body: Buffer, room: number, call: Call): Answer | undefined {
    if (found.responseBytes === 0) {
      const { address, core } = found.run(this.context, body, call) ?? {};
      return address === undefined || core === undefined ? undefined : { address, data: core };
    }
    if (body.length < 8 || room < found.responseBytes)
      throw new VerbsError('ENOSPC', 'the response has no room');
    const { core, driver, file } = found.run(this.context, body.subarray(8), call) ?? {};
    return { address: body.readBigUInt64LE(), data: fitted(room, core, driver), file };
  }

  /** The response says how much of it is filled, in a word that follows the plain part and a mask. */
  private executeExtended(found: Command, body: Buffer, room: number, call: Call): Answer {
    const { response, provider_out_words: driverWords } = abi.EXTENDED_HEADER.read(body);
    const { core, extension, driver } =
      found.run(this.context, body.subarray(abi.EXTENDED_HEADER.bytes), call) ?? {};
    const length = Math.min(room, (core?.length ?? 0) + 8 + (extension?.length ?? 0));
    const filled = fitted(room, core, words(0, length), extension);
    return { address: response, data: fitted(room + driverWords * 8, filled, driver) };
  }
}
