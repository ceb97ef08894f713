import { EventEmitter } from 'node:events';
import { clearInterval, setInterval } from 'node:timers';
import { inspect, type InspectOptions } from 'node:util';
import { endCall } from '../core/after-call.js';
import { DeviceCapFlags, Mtu, PortState, EventType } from '../base/constants.js';
import { Context } from '../core/context.js';
import { copies } from '../core/memory/copy-queue.js';
import type { Gid } from '../base/gid.js';
import { LIMITS, MAX_MESSAGE_BYTES } from '../base/limits.js';
import { native } from '../base/native.js';
import type { Runtime } from '../core/runtime.js';
import type { Capture } from '../links/capture.js';
import { HostPort } from '../links/shm/host-port.js';
import { dispatcher } from '../engines/dispatch.js';
import { removeNeighbour } from '../engines/loopback/neighbours.js';
import { integer } from './arguments.js';
import type { CopyOptions, Counters, DeviceAttr, PortAttr } from './attributes.js';
import { Cq } from './cq.js';
import { Lifetime, Quotas } from './lifetime.js';
import { Multicast } from './multicast.js';
import { Pd } from './pd.js';
import { mtuCode, Port } from './port.js';
import type { Qp } from './qp.js';
import { summary } from './summary.js';
import type { Srq } from './srq.js';

/** What a device's `'event'` carries. */
export interface AsyncEvent {
  /** What has happened. */
  event_type: EventType;
  /** What it has happened to: for an event of the port, the device. */
  element: Qp<Pd<Device>> | Cq<unknown, Device> | Srq<Pd<Device>> | Device;
  /** For an error event, why. */
  reason: string | undefined;
}

/** @internal */
export interface DeviceParts {
  runtime: Runtime;
  hostGid: Gid;
  reachesHost: boolean;
  pkeys: number[];
  copy: Required<CopyOptions>;
  capture: Capture | undefined;
}

/** Without netlink, the only way to learn that an interface has gone down is to look. */
const PORT_CHECK_MS = 500;

const CPU = native.cpuInfo();

const ALWAYS_CAPABLE =
  DeviceCapFlags.BAD_PKEY_CNTR |
  DeviceCapFlags.BAD_QKEY_CNTR |
  DeviceCapFlags.CURR_QP_STATE_MOD |
  DeviceCapFlags.RC_RNR_NAK_GEN |
  DeviceCapFlags.SRQ_RESIZE |
  DeviceCapFlags.MEM_WINDOW |
  DeviceCapFlags.MEM_MGT_EXTENSIONS |
  DeviceCapFlags.MEM_WINDOW_TYPE_2B;

/** Simulated devices that were never closed. */
const dropped = new FinalizationRegistry<number>((policy) => copies.destroyPolicy(policy));

/** An RDMA device with one port. It emits `'event'` for each asynchronous event. */
export class Device extends EventEmitter<{ event: [AsyncEvent] }> implements Disposable {
  /** @internal */
  readonly context: Context;
  /** @internal */
  readonly port: Port;
  /** @internal */
  readonly multicast: Multicast;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly qps: Map<number, Qp<Pd<Device>>> = new Map();
  #capture: Capture | undefined;
  readonly #events: AsyncEvent[] = [];
  readonly #freePdIds: number[] = [];
  #pdIds = 0;
  #portState = PortState.ACTIVE;
  #portTimer: NodeJS.Timeout | undefined;

  /** @internal */
  constructor({ runtime, hostGid, reachesHost, pkeys, copy, capture }: DeviceParts) {
    super();
    const policy = native.createPolicy(copy.mode, copy.threshold, copy.period, CPU.kernels[0], CPU.llcBytes);
    this.context = new Context(runtime, hostGid, pkeys, policy, (type, core, reason) => {
      const qp = this.qps.get(core.qpn);
      if (qp !== undefined) this.raise(type, qp, reason);
    });
    this.port = new Port(
      this.context,
      reachesHost ? new HostPort(this.context, dispatcher(this.context)) : undefined,
    );
    this.multicast = new Multicast(this.context, () => this.port.networks.at(0));
    this.lifetime = new Lifetime('device', { destroy: () => this.#destroy() }, new Quotas());
    this.#capture = capture;
    dropped.register(this, policy, this);
  }

  /** The IP address that it speaks RoCEv2 from, if it has one. */
  get address(): string | undefined {
    return this.port.networks.at(0)?.gid.toAddress();
  }

  /** Whether it has been closed. */
  get closed(): boolean {
    return this.lifetime.closed;
  }

  /** @internal */
  get hostPort(): HostPort {
    if (this.port.host === undefined) throw new TypeError('a simulated device reaches nothing on this host');
    return this.port.host;
  }

  /** Its limits and abilities. */
  query_device(): DeviceAttr {
    this.lifetime.check();
    const migrates = this.port.networks.length > 0 ? DeviceCapFlags.AUTO_PATH_MIG : 0;
    return {
      ...LIMITS,
      device_cap_flags: ALWAYS_CAPABLE | migrates,
      phys_port_cnt: 1,
      llc_bytes: CPU.llcBytes,
      copy_isa: CPU.kernels[0],
    };
  }

  /** The state of its port. */
  query_port(): PortAttr {
    this.catchUp();
    const { context, port } = this;
    return {
      state: this.#updatePortState(),
      max_mtu: Mtu.MTU_4096,
      active_mtu: mtuCode(port.activeMtuBytes),
      max_msg_sz: MAX_MESSAGE_BYTES,
      gid_tbl_len: 1 + port.networks.length,
      pkey_tbl_len: context.pkeys.length,
      bad_pkey_cntr: context.counters.drop_pkey,
      qkey_viol_cntr: context.counters.drop_qkey,
      udp_port: port.networks.at(0)?.port,
    };
  }

  /** A GID in IPv6 form: 0 is the same-host GID, 1 the `address` and 2 the `alt_address`. */
  query_gid(index: number): string {
    this.lifetime.check();
    if (integer('index', index, 0, this.port.networks.length) === 0) this.port.host?.listen();
    return this.port.gidAt(index).toString();
  }

  /** An entry of the P_Key table. */
  query_pkey(index: number): number {
    this.lifetime.check();
    const { pkeys } = this.context;
    return pkeys[integer('index', index, 0, pkeys.length - 1)];
  }

  /** A snapshot of its counters. */
  counters(): Counters {
    this.catchUp();
    for (const link of this.port.host?.links() ?? []) link.countRnrNaks();
    const { cachedBytes, cachelessBytes, workingSetBytes } = copies.statistics(this.context.copyPolicy);
    const copying = {
      copy_cached_bytes: cachedBytes,
      copy_cacheless_bytes: cachelessBytes,
      working_set_bytes: workingSetBytes,
    };
    return Object.assign({}, this.context.counters, copying);
  }

  /** A protection domain: keys work only on the queue pairs of their own. */
  alloc_pd(): Pd<Device> {
    this.lifetime.check();
    this.lifetime.quotas.check('max_pd');
    const id = this.#freePdIds.pop() ?? ++this.#pdIds;
    return new Pd(this, id, () => this.#freePdIds.push(id));
  }

  /** A completion queue that holds exactly `cqe` completions. `Id` is the type of the `wr_id`s that you will use. */
  create_cq<Id = number>(cqe: number): Cq<Id, Device> {
    this.lifetime.check();
    this.lifetime.quotas.check('max_cq');
    return new Cq(this, integer('cqe', cqe, 1, LIMITS.max_cqe));
  }

  /** Closes all that it owns, and then it. Throws, once closed, if its capture could not be written whole. */
  close(): void {
    this.lifetime.dispose();
    const capture = this.#capture;
    this.#capture = undefined;
    capture?.close();
  }

  /** The same as `close`. */
  [Symbol.dispose](): void {
    this.close();
  }

  /** @internal */
  [inspect.custom](_depth: number, options: InspectOptions): string {
    return summary(this, options);
  }

  /** @internal Runs what peers have sent so far, so that what comes next sees its effect (LB-5). */
  catchUp(): void {
    this.context.runtime.progress(this.port.networks.length > 0);
    endCall();
    this.lifetime.check();
  }

  /** @internal Queues an event, so that it is never emitted inside a verbs call (EV-1). */
  raise(type: EventType, element: AsyncEvent['element'], reason?: string): void {
    if (this.#events.push({ event_type: type, element, reason }) === 1) this.#emitSoon();
  }

  /** @internal Has the port follow its interfaces from now on. */
  watchPort(): void {
    this.#portState = this.port.state;
    this.#portTimer = setInterval(() => this.#updatePortState(), PORT_CHECK_MS).unref();
  }

  #updatePortState(): PortState {
    const { state } = this.port;
    if (state === this.#portState) return state;
    if (state === PortState.ACTIVE) this.raise(EventType.PORT_ACTIVE, this);
    else
      this.raise(
        EventType.PORT_ERR,
        this,
        `the interface of ${this.address} is down, or has lost that address`,
      );
    return (this.#portState = state);
  }

  #emitSoon(): void {
    this.context.runtime.defer(() => {
      const events = this.#events;
      let emitted = 0;
      try {
        for (const { length } = events; emitted < length;) {
          const event = events[emitted++];
          // Closing an object cancels its events (DS-2).
          if (!event.element.closed) this.emit('event', event);
        }
      } finally {
        events.splice(0, emitted);
        if (events.length > 0) this.#emitSoon();
      }
    });
  }

  #destroy(): void {
    clearInterval(this.#portTimer);
    removeNeighbour(this.context);
    this.port.close();
    dropped.unregister(this);
    copies.destroyPolicy(this.context.copyPolicy);
  }
}
