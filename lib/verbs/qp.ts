import { endCall } from '../core/after-call.js';
import { MwType, QpState, QpType, WrOpcode, type Route } from '../base/constants.js';
import { badArgument, invalid } from '../base/errors.js';
import type { Gid } from '../base/gid.js';
import { withTag } from '../core/memory/keys.js';
import { QueuePair } from '../core/queues/queue-pair.js';
import { bind } from '../core/rules/rebinding.js';
import { ReceiveQueue } from '../core/queues/receive-queue.js';
import { SendQueue } from '../core/queues/send-queue.js';
import { gid as readGid, object, type Unchecked } from './arguments.js';
import type { ConnectAttr, Endpoint, QpAttr, QpCap, QpStatus } from './attributes.js';
import { DEFAULT_QKEY, planConnection } from './connect-qp.js';
import { Resource, sibling, type Lifetime } from './lifetime.js';
import { readBinding, TYPE_1_BIND } from './requests/local-requests.js';
import { mapRemote } from './map-remote.js';
import { applyChanges, checkChanges, readChanges, shutPeerOut, type Changes } from './modify-qp.js';
import { Mw } from './mw.js';
import type { ParentPd } from './parents.js';
import { describePath, mtuCode } from './port.js';
import { ReceivePoster, type ReceiveOwner } from './requests/post-recv.js';
import { SendPoster } from './requests/post-send.js';
import type { CheckedQpInit } from './qp-init.js';
import type { MwBind, RecvWr, RemoteMemory, SendWr } from './work-requests.js';

const { RESET, ERR } = QpState;

class QpReceives implements ReceiveOwner {
  readonly qpNum: number;

  constructor(
    private readonly core: QueuePair,
    private readonly lifetime: Lifetime,
  ) {
    this.qpNum = core.qpn;
  }

  checkAccepts(): void {
    const { core } = this;
    if (core.state !== RESET && core.rq === core.ownRq) return;
    this.lifetime.check();
    if (core.rq !== core.ownRq)
      throw invalid(`QP ${core.qpn} takes its receives from an SRQ; use post_srq_recv`);
    throw invalid(`QP ${core.qpn} is in RESET; receives can be posted once it has reached INIT`);
  }

  onPosted(): void {
    const { core } = this;
    core.ownRq.publish();
    if (core.state === ERR) core.flushReceives();
    endCall();
  }
}

/** A queue pair: a send queue and a receive queue that lead to a peer, or on UD to any. */
export class Qp<Pd extends ParentPd = ParentPd> extends Resource {
  /** Its protection domain. */
  readonly pd: Pd;
  /** Its number, which is unique on its device. */
  readonly qp_num: number;
  /** RC, UC or UD. */
  readonly qp_type: QpType;
  /** Its capacities, which are exactly those asked for. */
  readonly cap: Readonly<QpCap>;
  /** @internal */
  readonly lifetime: Lifetime;
  readonly #core: QueuePair;
  readonly #sends: SendPoster;
  readonly #receives: ReceivePoster;
  readonly #unreliable: boolean;
  #firstPsn: number;
  /** A connection has used `#firstPsn`, so the next `endpoint` after a reset draws a new one. */
  #psnUsed = false;
  #datagramRoute: Route | undefined = undefined;
  #onNetwork = false;

  /** @internal */
  constructor(pd: Pd, { type, sendCq, recvCq, srq, cap, signalAll }: CheckedQpInit, qpn: number) {
    super();
    const { device, domain } = pd;
    const { context, multicast } = device;
    const core = new QueuePair({
      context,
      domain,
      qpn,
      type,
      sq: new SendQueue(cap.max_send_wr, cap.max_send_sge, cap.max_inline_data),
      ownRq: new ReceiveQueue(cap.max_recv_wr, cap.max_recv_sge, domain.id),
      srq: srq?.queue,
      sendCq: sendCq.queue,
      recvCq: recvCq.queue,
      signalAll,
    });
    const teardown = {
      obstacle: () => (multicast.isAttached(core) ? 'it is attached to a multicast group' : undefined),
      clearObstacle: () => multicast.detachAll(core),
      destroy: () => this.#destroy(),
    };
    this.pd = pd;
    this.qp_num = qpn;
    this.qp_type = type;
    this.cap = Object.freeze(cap);
    this.lifetime = pd.adopt(
      'queue pair',
      'max_qp',
      teardown,
      [sendCq, recvCq, ...(srq ? [srq] : [])].map((used) => used.lifetime),
    );
    this.#core = core;
    this.#sends = new SendPoster(core, this.lifetime);
    this.#receives = new ReceivePoster(core.ownRq, new QpReceives(core, this.lifetime));
    this.#unreliable = type !== QpType.RC;
    this.#firstPsn = context.runtime.random32() & 0xffffff;
    context.queuePairs.set(qpn, core);
    device.qps.set(qpn, this);
  }

  /** How it reaches its peer; `undefined` until it has one. */
  get route(): Route | undefined {
    return this.#core.path?.route ?? this.#datagramRoute;
  }

  /** How many more sends can be posted now. A slot is freed when its completion, or a later one, is polled. */
  get sq_free(): number {
    const { slots } = this.#core.sq;
    return slots.capacity - slots.used;
  }

  /** How many more receives can be posted now. */
  get rq_free(): number {
    const { slots } = this.#core.ownRq;
    return slots.capacity - slots.used;
  }

  /** @internal Called, deferred, when the peer's device on this host has gone. */
  set onPeerLost(callback: (() => void) | undefined) {
    this.#core.onPeerLost = callback;
  }

  /** @internal Whether all that was posted will arrive with no more help from this thread, unless it is lost. */
  get allSent(): boolean {
    return this.#core.allSent;
  }

  /** @internal Calls back, deferred, when it is worth asking `allSent` again. */
  awaitAllSent(callback: () => void): void {
    this.#core.awaitAllSent(callback);
  }

  /**
   * @internal Moves to ERR without blocking, and drops its receives unreported. Resolves once no peer is at work on it,
   * so that `close` will not wait.
   */
  shutDown(): Promise<void> {
    const core = this.#core;
    return new Promise((resolve) => {
      const dropReceives = (): void => {
        core.ownRq.clear();
        resolve();
      };
      if (core.exposure === undefined) dropReceives();
      else core.exposure.withdraw(dropReceives);
      if (core.state !== RESET) core.enterError('it was shut down');
      endCall();
    });
  }

  /** Posts one request or a list. A refused one throws, with its index in `bad_wr`; those before it stay posted. */
  post_send(wr: SendWr | readonly SendWr[]): void {
    this.#sends.post(wr);
  }

  /** Posts one receive or a list. A refused one throws, with its index in `bad_wr`; those before it stay posted. */
  post_recv(wr: RecvWr | readonly RecvWr[]): void {
    // An unreliable message that came before must not find this receive (U-2).
    if (this.#unreliable && this.#core.ownRq.held === 0) this.#core.context.runtime.progress(this.#onNetwork);
    this.#receives.post(wr);
  }

  /** Changes its state or attributes; the mask is the set of keys present. If it throws, nothing has changed. */
  modify_qp(attr: QpAttr): void {
    const core = this.#core;
    const { port } = this.pd.device;
    const changes = readChanges(attr, core, port);
    this.#catchUp();
    checkChanges(core, port, changes, core.state, core.path);
    this.#apply(changes);
    endCall();
  }

  /** Its live state and attributes. */
  query_qp(): QpStatus {
    this.#catchUp();
    const core = this.#core;
    const { path, alternate } = core;
    return {
      qp_state: core.state,
      cur_qp_state: core.state,
      qp_type: core.type,
      cap: { ...this.cap },
      sq_sig_all: core.forcedFlags !== 0,
      sq_draining: core.draining,
      en_sqd_async_notify: core.notifyDrained,
      qp_access_flags: core.access,
      pkey_index: core.pkeyIndex,
      port_num: 1,
      qkey: core.qkey >>> 0,
      ah_attr: path && describePath(path),
      path_mtu: mtuCode(core.type === QpType.UD ? this.pd.device.port.activeMtuBytes : core.mtuBytes),
      timeout: core.timeout,
      retry_cnt: core.retryCount,
      rnr_retry: core.rnrRetry,
      rq_psn: core.ownRq.ring.expectedPsn,
      sq_psn: core.sendPsn & 0xffffff,
      max_rd_atomic: core.maxRdAtomic,
      max_dest_rd_atomic: core.maxDestRdAtomic,
      min_rnr_timer: core.minRnrTimer,
      dest_qp_num: core.peerQpn,
      alt_ah_attr: alternate && describePath(alternate.path),
      alt_pkey_index: alternate?.pkeyIndex ?? 0,
      alt_port_num: alternate ? 1 : 0,
      alt_timeout: alternate ? (alternate.timeout ?? core.timeout) : 0,
      path_mig_state: core.migState,
    };
  }

  /** All that a peer needs to `connect` to it. Plain JSON. */
  endpoint(): Endpoint {
    this.lifetime.check();
    const core = this.#core;
    const { device } = this.pd;
    const network = device.port.networks.at(0);
    if (this.#psnUsed && core.state <= QpState.INIT) {
      this.#firstPsn = core.context.runtime.random32() & 0xffffff;
      this.#psnUsed = false;
    }
    return {
      qp_num: core.qpn,
      qp_type: core.type,
      psn: this.#firstPsn,
      gid: device.query_gid(device.port.host === undefined ? 1 : 0),
      ...(network && { address: network.gid.toString(), udp_port: network.port }),
      mtu: mtuCode(device.port.activeMtuBytes),
      ...(core.type === QpType.UD && { qkey: core.state === RESET ? DEFAULT_QKEY : core.qkey >>> 0 }),
    };
  }

  /**
   * Goes from RESET or INIT to RTS, towards the peer whose `endpoint()` this is, by the fastest route that reaches
   * it. `attr` overrides any default. Both sides have to call it.
   */
  connect(endpoint: Endpoint, attr: ConnectAttr = {}): void {
    const plan = planConnection(this.#core, this.pd.device.port, endpoint, attr, this.#firstPsn);
    const { route, steps } = plan(() => this.#catchUp());
    for (const step of steps) this.#apply(step);
    if (this.qp_type === QpType.UD) this.#datagramRoute = route;
    this.#psnUsed = true;
    endCall();
  }

  /** Posts the binding of a type 1 window, and returns the key that it will have. A length of 0 unbinds. */
  bind_mw(mw: Mw, mw_bind: MwBind): number {
    const window = sibling('mw', mw, Mw, this.lifetime);
    if (window.type !== MwType.TYPE_1) throw invalid('mw is of type 2, which a BIND_MW work request binds');
    const { wr_id, send_flags }: Unchecked<MwBind> = object('mw_bind', mw_bind);
    const { promisedKey } = window;
    const key = withTag(window.rkey, window.rkey + 1);
    const binding = readBinding({ ...mw_bind }, this.lifetime, key);
    const step = (): string | undefined => {
      if (window.promisedKey === key) window.promisedKey = undefined;
      return bind(this.#core, window.grant, binding);
    };
    window.promisedKey = key;
    try {
      this.#sends.post({ wr_id, send_flags, opcode: WrOpcode.BIND_MW, [TYPE_1_BIND]: step });
    } catch (error) {
      window.promisedKey = promisedKey;
      throw error;
    }
    return key;
  }

  /** Has this UD queue pair receive what is sent to a multicast group. */
  attach_mcast(gid: string): void {
    this.pd.device.multicast.attach(this.#core, this.#group(gid));
  }

  /** Undoes `attach_mcast`. */
  detach_mcast(gid: string): void {
    this.pd.device.multicast.detach(this.#core, this.#group(gid));
  }

  /** @internal The very bytes of the peer's `alloc` memory. */
  mapRemote(remote: RemoteMemory): Buffer {
    this.lifetime.check();
    return mapRemote(this.#core, remote);
  }

  #group(text: unknown): Gid {
    const group = readGid('gid', text);
    this.#catchUp();
    if (this.qp_type !== QpType.UD)
      throw invalid('only a UD queue pair can be attached to a multicast group');
    if (!group.isMulticast) throw badArgument('gid', text, 'a multicast address: in ff00::/8 or 224.0.0.0/4');
    return group;
  }

  #catchUp(): void {
    this.lifetime.check();
    this.pd.device.catchUp();
    this.lifetime.check();
  }

  #apply(changes: Changes): void {
    const core = this.#core;
    const { port } = this.pd.device;
    applyChanges(core, port, changes);
    if (core.state === RESET) this.#datagramRoute = undefined;
    const datagrams = core.type === QpType.UD && core.state !== RESET && port.networks.length > 0;
    this.#setOnNetwork(datagrams || (core.path?.sgidIndex ?? 0) > 0);
  }

  /** Only a completion queue with such a user makes system calls when it is polled. */
  #setOnNetwork(onNetwork: boolean): void {
    const change = Number(onNetwork) - Number(this.#onNetwork);
    this.#onNetwork = onNetwork;
    this.#core.sendCq.networkUsers += change;
    this.#core.recvCq.networkUsers += change;
  }

  #destroy(): void {
    const core = this.#core;
    shutPeerOut(core, 'close the queue pair');
    core.reset();
    this.#setOnNetwork(false);
    this.pd.device.context.queuePairs.delete(core.qpn);
    this.pd.device.qps.delete(core.qpn);
  }
}
