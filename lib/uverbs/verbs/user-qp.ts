import { Mtu, QpState, QpType } from '../../base/constants.js';
import { invalid } from '../../base/errors.js';
import type { Gid } from '../../base/gid.js';
import { LIMITS } from '../../base/limits.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { slotsFor } from '../../core/queues/receive-ring.js';
import { groupAddress } from '../../links/network.js';
import { integer } from '../../verbs/arguments.js';
import type { QpAttr, QpCap } from '../../verbs/attributes.js';
import { Pd, type Qp } from '../../verbs/objects.js';
import { mtuBytes } from '../../verbs/port.js';
import { claimed, type Values } from '../abi/layout.js';
import { QP_ATTRIBUTES, QP_STATUS, type CREATE_QP, type MODIFY_QP, type QP_DEST } from '../abi/verbs.js';
import type { EventSource } from '../event-file.js';
import { unsupported } from '../file.js';
import { HandleState } from '../protocol.js';
import { makeReceiveRing, ReceiveFeed } from '../queues/receive-feed.js';
import { makeSendRing, SendFeed } from '../queues/send-feed.js';
import type { UserContext } from './context.js';
import { readVector } from './user-ah.js';
import { UserCq } from './user-cq.js';
import { UserSrq } from './user-srq.js';

/** A ring of 2^n places holds one less. */
export const MAX_QP_WR = LIMITS.max_qp_wr - 1;
const SGE_BYTES = 16;
const TYPES: number[] = [QpType.RC, QpType.UC, QpType.UD];

type Init = Values<typeof CREATE_QP.fields>;
type Modification = Values<typeof MODIFY_QP.fields>;

/** A program's queue pair. */
export class UserQp {
  readonly qp: Qp;
  readonly sends: SendFeed;
  /** Undefined with an SRQ. */
  readonly receives: ReceiveFeed | undefined;
  readonly events: EventSource;
  private readonly core: QueuePair;
  private readonly sendCq: UserCq;
  private readonly recvCq: UserCq;
  private readonly srq: UserSrq | undefined;
  private readonly groups = new Map<string, Gid>();
  private readonly attached = new Set<string>();
  private dest: Values<typeof QP_DEST.fields> | undefined = undefined;

  constructor(
    private readonly context: UserContext,
    private readonly handle: number,
    private readonly init: Init,
  ) {
    const { nic, run, doorbells } = context.owner;
    if (!TYPES.includes(init.qp_type))
      throw unsupported(`queue pairs of type ${init.qp_type}, only RC, UC and UD`);
    const pd = context.get(init.pd_handle, Pd, 'protection domain');
    this.sendCq = context.get(init.send_cq_handle, UserCq, 'completion queue');
    this.recvCq = context.get(init.recv_cq_handle, UserCq, 'completion queue');
    this.srq = init.is_srq ? context.get(init.srq_handle, UserSrq, 'shared receive queue') : undefined;
    const cap = roundUp(init, this.srq !== undefined);
    this.qp = pd.create_qp({
      qp_type: claimed(init.qp_type),
      send_cq: this.sendCq.cq,
      recv_cq: this.recvCq.cq,
      srq: this.srq?.srq,
      cap,
    });
    const { qp_num: qpn } = this.qp;
    this.core = nic.device.context.queuePairs.get(qpn)!;
    const undo = [() => this.qp.close()];
    try {
      const ring = makeSendRing(context.rings, cap.max_send_wr, cap.max_inline_data);
      undo.push(() => ring.free());
      this.sends = new SendFeed(ring, this.qp, init.sq_sig_all !== 0, context);
      undo.push(() => this.sends.close());
      this.receives = this.srq
        ? undefined
        : new ReceiveFeed(
            makeReceiveRing(context.rings, cap.max_recv_wr, cap.max_recv_sge),
            this.core.ownRq,
            nic.agenda,
            context,
          );
    } catch (error) {
      for (const step of undo) step();
      throw error;
    }
    this.reserve(1);
    this.events = context.forwardEvents(this.qp, init.user_handle, () => this.perform());
    for (const cq of [this.sendCq, this.recvCq]) cq.users.set(qpn, this);
    nic.router.runOfQp.set(qpn, run);
    nic.cqsOfQp.set(qpn, [this.sendCq, this.recvCq]);
    doorbells.add(handle, this);
    nic.scheduler.countPollers();
  }

  serve(whole: boolean): boolean {
    return this.core.state >= QpState.RTS && this.sends.serve(whole);
  }

  /** A doorbell that came as a command, because the queue pair did not seem ready. */
  ring(): void {
    const { state } = this.core;
    if (state >= QpState.RTS) this.serve(true);
    else {
      this.sends.discard();
      throw invalid(`it is in ${QpState[state]}; sends can be posted once it has reached RTS`);
    }
  }

  modify(given: Modification): void {
    const { owner } = this.context;
    const { attr_mask: mask } = given;
    if (mask >>> QP_ATTRIBUTES.length !== 0) throw unsupported('rate limits or other such attributes');
    const attr: QpAttr = {};
    for (const name of QP_ATTRIBUTES.filter((_, bit) => (mask >>> bit) & 1)) {
      if (name === 'cap') throw invalid('a queue pair cannot be resized');
      if (name === 'alt_ah_attr') throw unsupported('alternate paths');
      if (name === 'ah_attr') attr.ah_attr = this.routeOf(given);
      else if (name === 'en_sqd_async_notify') attr[name] = given[name] !== 0;
      // Programs ask for MIGRATED to say that they want no migration.
      else if (name !== 'path_mig_state' || given[name] !== 0) Object.assign(attr, { [name]: given[name] });
    }
    if (
      attr.path_mtu !== undefined &&
      attr.path_mtu <= Mtu.MTU_4096 &&
      mtuBytes(attr.path_mtu) > owner.run.mtuBytes
    )
      throw invalid(
        `path_mtu is ${mtuBytes(attr.path_mtu)} bytes, but the port's active_mtu is ${owner.run.mtuBytes}`,
      );
    this.qp.modify_qp(attr);
    if (attr.ah_attr) this.dest = given.dest;
    const { state } = this.core;
    owner.doorbells.setState(this.handle, state >= QpState.RTS ? HandleState.QP_SENDS : HandleState.UNUSED);
    if (state === QpState.RESET) {
      this.dest = undefined;
      this.sends.discard();
      this.receives?.discard();
      this.purge();
    }
    this.perform();
  }

  query(): Buffer {
    const status = this.qp.query_qp();
    return QP_STATUS.encode({ ...status, ...status.cap, dest: this.dest, sq_sig_all: this.init.sq_sig_all });
  }

  attach(group: Gid): void {
    const { nic, run } = this.context.owner;
    if (this.groups.has(group.toString())) return;
    try {
      this.attachExactly([...this.groups.values(), group]);
      nic.router.changeMembership(run, group, 1);
    } catch (error) {
      this.attachExactly([...this.groups.values()]);
      throw error;
    }
    this.groups.set(group.toString(), group);
  }

  detach(group: Gid): void {
    const { nic, run } = this.context.owner;
    if (!this.groups.delete(group.toString())) throw invalid(`it is not attached to ${group.toString()}`);
    this.attachExactly([...this.groups.values()]);
    nic.router.changeMembership(run, group, -1);
  }

  onFailure(): void {
    this.context.owner.nic.agenda.add(this);
  }

  /** Acts on the state that it is in. */
  perform(): void {
    const { agenda } = this.context.owner.nic;
    if (this.core.state === QpState.ERR && this.receives) agenda.watchFailed(this);
    else agenda.unwatchFailed(this);
  }

  /** Returns whether there were any. */
  flushReceives(): boolean {
    if (!this.receives?.take()) return false;
    while (this.receives.take());
    this.core.flushReceives();
    return true;
  }

  close(): void {
    const { nic, doorbells } = this.context.owner;
    const { qp_num: qpn } = this.qp;
    this.qp.close();
    nic.agenda.unwatchFailed(this);
    nic.router.runOfQp.delete(qpn);
    nic.cqsOfQp.delete(qpn);
    doorbells.remove(this.handle, this);
    nic.scheduler.countPollers();
    for (const cq of [this.sendCq, this.recvCq]) cq.users.delete(qpn);
    this.purge();
    this.reserve(-1);
    this.sends.close();
    this.receives?.close();
  }

  [Symbol.dispose](): void {
    for (const group of this.groups.values()) this.detach(group);
    this.close();
  }

  private purge(): void {
    for (const cq of new Set([this.sendCq, this.recvCq])) cq.purge(this.qp.qp_num);
  }

  private reserve(change: 1 | -1): void {
    this.sendCq.reserve(this.sends, change);
    this.recvCq.reserve(this.receives ?? this.srq!.feed, change);
  }

  private routeOf({ dest, attr_mask: mask, dest_qp_num: given }: Modification): QpAttr['ah_attr'] {
    const { owner } = this.context;
    const { run, nic } = owner;
    const vector = readVector(owner, dest);
    const qpn = (mask >>> QP_ATTRIBUTES.indexOf('dest_qp_num')) & 1 ? given : this.core.peerQpn;
    const udpPort = run.peerPorts.get(`${vector.dgid.toString()} ${qpn}`);
    return nic.router.route(run, { ...vector, udpPort }, nic.router.peerRun(run, vector.dgid, qpn));
  }

  /** Packets from an IPv4 address carry an IPv4 group in place of an IPv6 one, so a group may need two names. */
  private attachExactly(groups: Gid[]): void {
    const { attached, qp } = this;
    const own = this.context.owner.run.gids[0].gid;
    const wanted = new Set(groups.flatMap((group) => [group, groupAddress(group, own) ?? group]).map(String));
    for (const name of attached) if (!wanted.has(name) && attached.delete(name)) qp.detach_mcast(name);
    for (const name of wanted) {
      qp.attach_mcast(name);
      attached.add(name);
    }
  }
}

/** As on Linux, a queue pair gets all that its rings have room for. */
function roundUp(init: Init, hasSrq: boolean): QpCap {
  const depth = (name: 'max_send_wr' | 'max_recv_wr'): number =>
    slotsFor((integer(`cap.${name}`, init[name], 0, MAX_QP_WR) || 1) + 1) - 1;
  const sendSge = integer('cap.max_send_sge', init.max_send_sge, 0, LIMITS.max_sge) || 1;
  const inline = integer('cap.max_inline_data', init.max_inline_data, 0, LIMITS.max_inline_data);
  return {
    max_send_wr: depth('max_send_wr'),
    max_recv_wr: hasSrq ? 0 : depth('max_recv_wr'),
    max_send_sge: sendSge,
    max_recv_sge: hasSrq ? 0 : init.max_recv_sge,
    max_inline_data: Math.max(inline, sendSge * SGE_BYTES),
  };
}
