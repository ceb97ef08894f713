import { afterCall } from '../after-call.js';
import { Explained, Summary, type CompletionQueue, type Occupancy } from './completion-queue.js';
import { EventType, MigState, QpState, QpType, WcOpcode, WcStatus } from '../../base/constants.js';
import type { DeviceState } from '../device-state.js';
import type { Domain } from '../memory/domain.js';
import { voidPermits } from '../memory/voiding.js';
import type { Failure } from '../rules/failure.js';
import type { Operation } from '../rules/operations.js';
import type { Path } from '../path.js';
import { traceCompletion } from './request-traces.js';
import type { Lane } from './lane.js';
import type { ReceiveQueue } from './receive-queue.js';
import { Responder } from '../rules/responder.js';
import { Flag, type SendQueue } from './send-queue.js';
import { completeChannel, stateChannel, trace } from '../trace.js';

/** Carries a queue pair's requests over one route. */
export interface Engine {
  /** Takes the send queue as far as it can go now. */
  run(): void;
  /** The send queue is being emptied: stop timers and forget what is in flight. */
  halt(): void;
  /** The queue pair leaves this route. */
  close(): void;
}

/** A queue pair's presence in shared memory, where a peer on this host acts on it. */
export interface Exposure {
  /** Shows the present state and attributes. */
  refresh(): void;
  /** A message that came as packets has gone into a receive with this key. */
  noteReceive(key: number): void;
  /** Shuts the peer out until the next `refresh` and merges what it has done. False if it is stuck (LB-4). */
  suspend(): boolean;
  /** The same for good, at a time when failing is no option; `then` runs once the peer is out. */
  withdraw(then: () => void): void;
}

export interface AlternatePath {
  path: Path;
  pkeyIndex: number;
  /** Undefined keeps the primary path's. */
  timeout: number | undefined;
}

export interface QueuePairParts {
  context: DeviceState;
  domain: Domain;
  qpn: number;
  type: QpType;
  sq: SendQueue;
  /** Empty when there is an SRQ, but its ring still holds the expected PSN. */
  ownRq: ReceiveQueue;
  srq: ReceiveQueue | undefined;
  sendCq: CompletionQueue;
  recvCq: CompletionQueue;
  signalAll: boolean;
}

const NO_ENGINE: Engine = { run() {}, halt() {}, close() {} };
const { RTR, RTS, SQD, SQE, ERR } = QpState;

/** The first word of a successful receive's completion. */
export function receiveSummary(op: Operation, solicited: boolean): number {
  const summary = (op.receiveOpcode << Summary.OPCODE_SHIFT) | (op.wcFlags << Summary.FLAGS_SHIFT);
  return solicited ? summary | Summary.SOLICITED : summary;
}

/** A queue pair's state, and the one way by which its requests complete, fail and are flushed (L-6). */
export class QueuePair extends Responder {
  readonly context: DeviceState;
  readonly domain: Domain;
  readonly sq: SendQueue;
  readonly ownRq: ReceiveQueue;
  readonly rq: ReceiveQueue;
  readonly sendCq: CompletionQueue;
  readonly recvCq: CompletionQueue;
  /** `Flag.SIGNALED` with sq_sig_all. */
  readonly forcedFlags: number;
  engine = NO_ENGINE;
  lane: Lane | undefined = undefined;
  exposure: Exposure | undefined = undefined;
  /** Told when the peer's device on this host has gone. */
  onPeerLost: (() => void) | undefined = undefined;
  /** Why a peer on this host is refusing the oldest request, in its own words. */
  peerReason: string | undefined = undefined;
  path: Path | undefined = undefined;
  alternate: AlternatePath | undefined = undefined;
  migState = MigState.MIGRATED;
  pkeyIndex = 0;
  qkey = 0;
  /** The next PSN to give to a request, counted on 32 bits. */
  sendPsn = 0;
  timeout = 0;
  retryCount = 0;
  rnrRetry = 0;
  maxRdAtomic = 0;
  /** `COMM_EST` has been raised (EV-2). */
  established = false;
  notifyDrained = false;
  /** A receive that has been taken for a message still arriving. */
  holdsReceive = false;
  private heldId: unknown = undefined;
  private flushReason = '';
  private overran = false;
  private readonly onSent: (() => void)[] = [];

  constructor(parts: QueuePairParts) {
    const rq = parts.srq ?? parts.ownRq;
    super(parts.qpn, parts.type, parts.context.keys.table, parts.domain.id, rq.pd);
    this.context = parts.context;
    this.domain = parts.domain;
    this.sq = parts.sq;
    this.ownRq = parts.ownRq;
    this.rq = rq;
    this.sendCq = parts.sendCq;
    this.recvCq = parts.recvCq;
    this.forcedFlags = parts.signalAll ? Flag.SIGNALED : 0;
  }

  /** Whether the request at `sq.next` may run (ST-4, ST-5). */
  get mayProceed(): boolean {
    const { sq, state } = this;
    return state === RTS ? sq.next !== sq.posted : state === SQD && sq.next !== sq.started;
  }

  get draining(): boolean {
    return this.state === SQD && this.sq.done !== this.sq.started;
  }

  /** Whether all that was posted will arrive with no more help from this thread, unless it is lost. */
  get allSent(): boolean {
    return this.sq.next === this.sq.posted && this.path?.link?.holdsPackets !== true;
  }

  /** Calls back, deferred, when it is worth asking `allSent` again. */
  awaitAllSent(callback: () => void): void {
    const link = this.path?.link;
    const resume = (): void => this.context.runtime.defer(callback);
    if (this.sq.next !== this.sq.posted) this.onSent.push(resume);
    else if (link?.holdsPackets) link.waitForRoom({ resume });
    else resume();
  }

  /** The engine has taken the send queue as far as it can for now. */
  noteSent(): void {
    if (this.onSent.length !== 0 && this.sq.next === this.sq.posted)
      for (const resume of this.onSent.splice(0)) resume();
  }

  setState(to: QpState, reason?: string): void {
    if (stateChannel.hasSubscribers && to !== this.state) {
      trace(stateChannel, { qp_num: this.qpn, from: this.state, to, reason });
    }
    this.state = to;
    voidPermits();
  }

  /** Acts on newly posted send requests. */
  kick(): void {
    if (this.state < SQE) this.engine.run();
    else this.flushSends();
  }

  /** The oldest send request has succeeded. */
  completeSend(): void {
    const request = this.sq.shift();
    this.reportSuccess(request.op, request.flags, request.id, request.local.bytes);
    request.id = undefined;
    if (this.notifyDrained) this.announceIfDrained();
  }

  reportSuccess(op: Operation, flags: number, id: unknown, bytes: number): void {
    if ((flags & Flag.SIGNALED) === 0) this.sq.slots.unsignaled++;
    else this.reportSend(id, op.wcOpcode << Summary.OPCODE_SHIFT, bytes);
  }

  /** The oldest send request has failed, and with it the send queue (U-1) or the queue pair. */
  failSend(status: WcStatus, reason: string): void {
    this.rejectSend(status, reason);
    this.stopSending(reason);
  }

  /** The first half of `failSend`. */
  rejectSend(status: WcStatus, reason: string): void {
    const request = this.sq.shift();
    this.reportSend(
      new Explained(request.id, reason),
      status | (request.op.wcOpcode << Summary.OPCODE_SHIFT),
      0,
    );
    request.id = request.apply = undefined;
  }

  stopSending(reason: string): void {
    if (this.type === QpType.RC) this.enterError(reason);
    else this.enter(SQE, reason);
  }

  /** Raises `SQ_DRAINED` once the sends that had begun have finished (QP-7). */
  announceIfDrained(): void {
    if (this.state !== SQD || this.draining) return;
    this.notifyDrained = false;
    this.context.raise(EventType.SQ_DRAINED, this);
  }

  /** A request has been accepted (EV-2). */
  noteRequest(): void {
    if (this.state !== RTR || this.established) return;
    this.established = true;
    this.context.raise(EventType.COMM_EST, this);
    this.exposure?.refresh();
  }

  /** Keeps the oldest receive for this queue pair, so that no other takes it from the SRQ in mid-message. */
  holdReceive(): void {
    this.heldId = this.takeReceive();
    this.holdsReceive = true;
  }

  /** Completes the held receive, or else the oldest. */
  completeReceive(summary: number, bytes: number, immediate: number, srcQp: number, srcPort: number): void {
    this.reportReceive(this.takeReceive(), summary, bytes, immediate, srcQp, srcPort);
  }

  /** Completes a receive that has left the queue. */
  reportReceive(
    id: unknown,
    summary: number,
    bytes: number,
    immediate: number,
    srcQp: number,
    srcPort: number,
  ): void {
    const annotated = ((summary >> Summary.FLAGS_SHIFT) & 0xff) !== 0;
    const stored = this.report(this.recvCq, id, summary, bytes, this.rq.slots, 1);
    if (stored && annotated) this.recvCq.annotate(immediate, srcQp, srcPort);
  }

  /** As the responder, acts on a fault in a request: section 4 of the semantics. */
  refuse({ fault, reason, usesReceive }: Failure): void {
    if (fault === undefined) return;
    if (this.type !== QpType.RC && fault.drop !== undefined) {
      this.context.counters[fault.drop]++;
      return;
    }
    if (usesReceive || this.holdsReceive) this.failReceive(this.takeReceive(), fault.receive, reason);
    else this.context.raise(fault.event, this, reason);
    this.enterError(reason);
  }

  /** Fails the oldest receive, which a direct peer has taken for a message that cannot be put there. */
  refuseTaken({ fault, reason }: Failure): void {
    this.failReceive(this.ownRq.claim(), fault?.receive ?? WcStatus.LOC_PROT_ERR, reason);
    this.enterError(reason);
  }

  /** Moves to ERR and flushes both queues; the receives only once a direct peer is out (QP-4, SR-5). */
  enterError(reason: string): void {
    if (this.state === ERR) return;
    this.enter(ERR, reason);
    const finish = (): void => {
      this.flushReceives();
      if (this.rq !== this.ownRq) this.context.raise(EventType.QP_LAST_WQE_REACHED, this);
    };
    if (this.exposure === undefined) finish();
    else this.exposure.withdraw(finish);
  }

  /** Flushes what is posted in ERR, unless a direct peer may still be filling it. */
  flushReceives(): void {
    if (this.exposure !== undefined) return;
    const { ownRq } = this;
    if (this.holdsReceive) this.failReceive(this.takeReceive(), WcStatus.WR_FLUSH_ERR, this.flushReason);
    while (ownRq.held > 0) this.failReceive(ownRq.claim(), WcStatus.WR_FLUSH_ERR, this.flushReason);
    ownRq.ring.restart(ownRq.posted);
  }

  /** Makes the alternate path the primary one (PM-3). */
  migrate(): void {
    if (this.alternate === undefined) return;
    voidPermits();
    ({ path: this.path, pkeyIndex: this.pkeyIndex } = this.alternate);
    this.timeout = this.alternate.timeout ?? this.timeout;
    this.pkey = this.context.pkeys[this.pkeyIndex];
    this.migState = MigState.MIGRATED;
    this.context.raise(EventType.PATH_MIG, this);
  }

  useEngine(engine = NO_ENGINE): void {
    this.engine.halt();
    this.engine.close();
    this.engine = engine;
    this.lane = undefined;
    voidPermits();
  }

  /** Throws away all requests, attributes and unpolled completions (QP-5). */
  reset(): void {
    this.useEngine();
    this.setState(QpState.RESET);
    this.sendCq.purge(this.qpn);
    this.recvCq.purge(this.qpn);
    if (this.holdsReceive) this.rq.slots.used--;
    this.sq.clear();
    this.ownRq.clear();
    this.ownRq.ring.expectedPsn = 0;
    this.path = this.alternate = this.heldId = this.peerReason = undefined;
    this.migState = MigState.MIGRATED;
    this.established = this.notifyDrained = this.holdsReceive = this.overran = false;
    this.access = this.pkey = this.pkeyIndex = this.qkey = this.peerQpn = this.mtuBytes = this.sendPsn = 0;
    this.timeout =
      this.retryCount =
      this.rnrRetry =
      this.minRnrTimer =
      this.maxRdAtomic =
      this.maxDestRdAtomic =
        0;
  }

  private enter(state: QpState, reason: string): void {
    this.flushReason = `flushed because QP ${this.qpn} entered ${QpState[state]}: ${reason}`;
    this.notifyDrained = false;
    this.setState(state, reason);
    this.engine.halt();
    this.flushSends();
  }

  private flushSends(): void {
    while (this.sq.done !== this.sq.posted) this.rejectSend(WcStatus.WR_FLUSH_ERR, this.flushReason);
    this.noteSent();
  }

  private takeReceive(): unknown {
    if (!this.holdsReceive) {
      this.rq.ring.take();
      return this.rq.claim();
    }
    const id = this.heldId;
    this.heldId = undefined;
    this.holdsReceive = false;
    return id;
  }

  private failReceive(id: unknown, status: WcStatus, reason: string): void {
    this.reportReceive(
      new Explained(id, reason),
      status | (WcOpcode.RECV << Summary.OPCODE_SHIFT),
      0,
      0,
      0,
      0,
    );
  }

  private reportSend(id: unknown, summary: number, bytes: number): void {
    const { slots } = this.sq;
    this.report(this.sendCq, id, summary, bytes, slots, slots.unsignaled + 1);
    slots.unsignaled = 0;
  }

  private report(
    cq: CompletionQueue,
    id: unknown,
    summary: number,
    bytes: number,
    slots: Occupancy,
    frees: number,
  ): boolean {
    if (completeChannel.hasSubscribers)
      traceCompletion(this.qpn, slots === this.sq.slots, id, summary, bytes);
    return cq.push(id, summary, bytes, this.qpn, slots, frees) || this.lostCompletion();
  }

  /** A completion did not fit, which fails the queue pair as the verbs call returns (CQ-2). */
  private lostCompletion(): false {
    if (this.overran) return false;
    this.overran = true;
    afterCall(() => {
      if (!this.overran) return;
      const reason = 'its completion queue has overrun';
      this.context.raise(EventType.QP_FATAL, this, reason);
      this.enterError(reason);
    });
    return false;
  }
}
