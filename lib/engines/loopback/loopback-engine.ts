import { QpState, QpType, WcStatus } from '../../base/constants.js';
import type { Context } from '../../core/context.js';
import { copies } from '../../core/memory/copy-queue.js';
import type { DropCause } from '../../core/counters.js';
import { Failure, NO_RECEIVE } from '../../core/rules/failure.js';
import { OpClass } from '../../core/rules/operations.js';
import type { Path } from '../../core/path.js';
import { type Engine, type QueuePair } from '../../core/queues/queue-pair.js';
import { invalidateForPeer } from '../../core/rules/rebinding.js';
import type { ReceiveQueue, Waiter } from '../../core/queues/receive-queue.js';
import { checkGather, checkRequest, runLocally } from '../../core/rules/requester.js';
import { dropCause, explainDrop } from '../../core/rules/responder.js';
import { ackTimeoutUs, Retries, rnrDelayUs } from '../../core/rules/retries.js';
import type { SendRequest } from '../../core/queues/send-queue.js';
import type { Timer } from '../../core/timers.js';
import { findNeighbour, watchersOf, type Watcher } from './neighbours.js';
import { LoopbackLane } from './loopback-lane.js';
import { checkTransfer, countLoopback, moveBytes, summaryOf, targetOf } from './transfer.js';

const enum Wait {
  NONE,
  RECEIVE,
  ANSWER,
}

/** Why a device on this host cannot be reached. A dead one is not waited for (LB-2). */
export interface Absence {
  reason: string;
  dead: boolean;
}

const SILENCE = new Failure(WcStatus.RETRY_EXC_ERR, 'the peer would drop the request');

/** RC and UC within one thread: the requester checks the responder's keys, copies once and completes both sides. */
export class LoopbackEngine implements Engine, Waiter, Watcher {
  private readonly retries: Retries;
  private readonly timer: Timer;
  private readonly reliable: boolean;
  private readonly peerDevice: Context | undefined;
  private peer: QueuePair | undefined = undefined;
  private lane: LoopbackLane | undefined = undefined;
  private wait = Wait.NONE;
  private waitsOn: ReceiveQueue | undefined = undefined;
  private silence = '';

  /** With `absence` there is no peer, and the engine only sees requests to their end. */
  constructor(
    private readonly qp: QueuePair,
    path: Path,
    private absence?: Absence,
  ) {
    this.retries = new Retries(qp);
    this.reliable = qp.type === QpType.RC;
    this.peerDevice = findNeighbour(path.dgid);
    this.timer = qp.context.runtime.timer(() => this.onTimer());
    if (this.peerDevice !== undefined) watchersOf(this.peerDevice)?.add(this);
  }

  run(): void {
    if (this.wait === Wait.NONE) this.pass();
  }

  halt(): void {
    this.wait = Wait.NONE;
    this.timer.stop();
    this.leaveWaiters();
  }

  close(): void {
    if (this.peerDevice !== undefined) watchersOf(this.peerDevice)?.delete(this);
  }

  /** The peer's device has closed, so requests fail without waiting for a timeout (LB-2). */
  onNeighbourLost(): void {
    const { qp } = this;
    this.absence = { reason: 'the peer has closed its device', dead: true };
    this.retryNow();
    if (qp.onPeerLost !== undefined) qp.context.runtime.defer(qp.onPeerLost);
  }

  /** The peer has posted a receive or changed state. A try that fails again costs no retry (LB-1). */
  retryNow(): void {
    this.leaveWaiters();
    this.pass();
  }

  private onTimer(): void {
    const { wait } = this;
    this.halt();
    if (wait === Wait.ANSWER) {
      this.qp.context.counters.timeouts++;
      if (!this.retries.spend(() => this.silence)) return;
    }
    this.pass();
  }

  private pass(): void {
    const { qp } = this;
    const { sq } = qp;
    let peer = this.reachPeer();
    copies.usePolicy(qp.context.copyPolicy);
    while (qp.mayProceed) {
      const request = sq.at(sq.next);
      sq.start();
      const failure = checkRequest(qp, request) ?? this.execute(request, peer);
      if (failure === undefined) this.succeed();
      else if (this.handleFailure(request, failure)) peer = this.reachPeer();
      else break;
    }
    copies.flush();
    qp.noteSent();
  }

  private execute(request: SendRequest, peer: QueuePair | undefined): Failure | undefined {
    const { qp } = this;
    const { op } = request;
    const { bytes } = request.local;
    if (op.opClass === OpClass.LOCAL) return runLocally(request);
    if (peer === undefined) return (op.fetches ? undefined : checkGather(qp, request)) ?? SILENCE;
    const failure =
      checkTransfer(qp, request, peer, peer.rq) ??
      moveBytes(qp, request, peer, targetOf(request, peer.rq), 0, bytes) ??
      (op.invalidates ? invalidateForPeer(peer, request.immediate) : undefined);
    if (failure !== undefined) return failure;
    peer.noteRequest();
    if (this.lane?.responder !== peer) qp.lane = this.lane = new LoopbackLane(qp, peer);
    this.lane.learn(op);
    countLoopback(qp, request.local.bytes);
    peer.ownRq.ring.expectedPsn = qp.sendPsn;
    if (op.usesReceive) peer.completeReceive(summaryOf(request), bytes, request.immediate, 0, 0);
    return undefined;
  }

  private succeed(): void {
    if (this.wait !== Wait.NONE) this.halt();
    this.retries.restore();
    this.qp.completeSend();
  }

  /** The peer, if it would take a packet from us now. */
  private reachPeer(): QueuePair | undefined {
    const { qp } = this;
    if (this.peer === undefined || this.peer.state === QpState.RESET) {
      this.peer = this.peerDevice?.queuePairs.get(qp.peerQpn);
    }
    return this.peer !== undefined && this.dropCause(this.peer) === undefined ? this.peer : undefined;
  }

  private dropCause(peer: QueuePair): DropCause | undefined {
    const { qp } = this;
    const cause = dropCause(peer, qp.type, qp.pkey);
    if (cause !== undefined) return cause;
    if (!(peer.engine instanceof LoopbackEngine) || peer.engine.peerDevice !== qp.context)
      return 'drop_wrong_source';
    if (!this.reliable) return undefined;
    if (peer.peerQpn !== qp.qpn) return 'drop_wrong_source';
    return peer.ownRq.ring.expectedPsn === (qp.sendPsn & 0xffffff) ? undefined : 'drop_sequence';
  }

  /** Deals with a request that did not succeed. False if the send queue has to wait, or has failed. */
  private handleFailure(request: SendRequest, failure: Failure): boolean {
    const { qp, peer } = this;
    if (failure !== SILENCE && failure !== NO_RECEIVE && failure.fault === undefined) {
      qp.failSend(failure.status, failure.reason);
      return false;
    }
    if (!this.reliable) {
      // The sender never hears of it (U-2 to U-5).
      this.lane?.forget();
      countLoopback(qp, request.local.bytes);
      this.succeed();
      if (failure === SILENCE) this.countDrop();
      else if (failure !== NO_RECEIVE) peer?.refuse(failure);
      else if (peer !== undefined) peer.context.counters.drop_no_receive++;
      return true;
    }
    if (failure === SILENCE || peer === undefined) this.awaitAnswer();
    else if (failure === NO_RECEIVE) this.awaitReceive(peer);
    else return this.isRefused(peer, failure);
    return false;
  }

  private isRefused(peer: QueuePair, failure: Failure): boolean {
    const { qp } = this;
    if (failure.status === WcStatus.RETRY_EXC_ERR) {
      peer.refuse(failure); // E-13: it fails in silence, so we go on trying
      return true;
    }
    peer.context.counters.other_naks_sent++;
    qp.context.counters.other_naks_received++;
    // In this order, a queue pair that is its own peer reports each side before it flushes.
    qp.rejectSend(failure.status, failure.reason);
    peer.refuse(failure);
    qp.stopSending(failure.reason);
    return false;
  }

  private awaitReceive(peer: QueuePair): void {
    if (this.wait !== Wait.RECEIVE) {
      peer.context.counters.rnr_naks_sent++;
      if (!this.retries.spendRnr()) return;
      this.wait = Wait.RECEIVE;
      this.timer.start(rnrDelayUs(peer.minRnrTimer));
    }
    this.joinWaiters();
  }

  private awaitAnswer(): void {
    const { timeout } = this.qp;
    if (this.absence?.dead) {
      this.retries.giveUp(this.absence.reason);
      return;
    }
    if (this.wait !== Wait.ANSWER) {
      this.countDrop();
      this.wait = Wait.ANSWER;
      this.timer.stop();
      if (timeout !== 0) this.timer.start(ackTimeoutUs(timeout));
    }
    if (timeout !== 0) this.joinWaiters();
  }

  private countDrop(): void {
    const { qp, peer, peerDevice } = this;
    const cause = (peer && this.dropCause(peer)) ?? 'drop_no_qp';
    if (peerDevice !== undefined) peerDevice.counters[cause]++;
    this.silence = peer
      ? explainDrop(peer, cause, peer.ownRq.ring, qp.sendPsn)
      : (this.absence?.reason ?? `the peer has no QP ${qp.peerQpn}`);
  }

  private joinWaiters(): void {
    this.waitsOn = this.peer?.rq;
    this.waitsOn?.addWaiter(this);
  }

  private leaveWaiters(): void {
    this.waitsOn?.removeWaiter(this);
    this.waitsOn = undefined;
  }
}
