import { WcStatus } from '../../base/constants.js';
import { copies, CopyFault, CopyOp } from '../../core/memory/copy-queue.js';
import { hex } from '../../base/errors.js';
import { OpClass } from '../../core/rules/operations.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { checkScatter, localFault } from '../../core/rules/requester.js';
import { ackTimeoutUs, Retries, rnrDelayUs } from '../../core/rules/retries.js';
import type { SendRequest } from '../../core/queues/send-queue.js';
import type { Timer } from '../../core/timers.js';
import { creditsOf, FATAL_NAKS, psnDistance, Syndrome } from './aeth.js';
import type { Arrival } from '../../links/format/arrival.js';
import { RoundTrip } from './congestion.js';
import type { Flight } from './flight.js';
import { ACKNOWLEDGE, Has } from '../../links/format/opcodes.js';
import { scratch, scratchWords } from './scratch.js';
import { scatter } from '../../core/memory/copy.js';
import type { Failure } from '../../core/rules/failure.js';

export interface CompleterHost {
  run(): void;
  /** Whether a silent peer is known to be only busy (LB-2). */
  peerIsBusy(): boolean;
  explainSilence(): string;
  /** An answer is long overdue. */
  onSilence(): void;
}

/** After this long without an answer, it is worth asking whether the peer still exists. */
const LONG_SILENCE_US = 50_000;

/** Acts on an RC requester's answers, and on their absence. */
export class Completer {
  readonly retries: Retries;
  private readonly timer: Timer;
  private readonly roundTrip: RoundTrip;
  /** When the ACK timeout runs out. The timer may be set earlier, for a resend that costs no retry. */
  private deadlineUs = 0.5;
  /** An implied NAK has been acted on, and nothing has been answered since (PK-6). */
  private inGap = false;
  /** The oldest packet is known to be lost, rather than only overdue. */
  private missed = false;
  /** There has been progress since the timer was set. */
  private progressed = false;
  private everAnswered = false;
  /** The PSN that the peer says it expects, if that is none of ours and it has yet to accept a packet. */
  private strangePsn: number | undefined = undefined;

  constructor(
    private readonly qp: QueuePair,
    private readonly flight: Flight,
    private readonly host: CompleterHost,
  ) {
    this.retries = new Retries(qp);
    this.roundTrip = new RoundTrip(flight.window);
    this.timer = qp.context.runtime.timer(() => this.onTimer());
  }

  halt(): void {
    this.timer.stop();
  }

  /** Whether an answer to the packet at the cursor could only be to its next sending, and so can be timed. */
  get canTime(): boolean {
    const { cursor, horizon, answered } = this.flight;
    return cursor === horizon || (this.missed && cursor === answered);
  }

  /** Sets the timer for what is in flight now (RT-1). `fresh` says that `psn` has just been sent and can be timed. */
  watch(fresh: boolean, psn = 0): void {
    const { qp, flight, roundTrip, timer } = this;
    if (flight.paused) return;
    if (qp.timeout === 0 && !timer.running) return;
    const restart = this.progressed || !timer.running;
    const timing = fresh && roundTrip.wantsSample;
    if (!restart && !timing) return;
    const nowUs = qp.context.runtime.nowUs();
    if (this.progressed) roundTrip.onAnswered(flight.answered, nowUs);
    if (fresh && roundTrip.wantsSample) roundTrip.onSent(psn, nowUs);
    this.progressed = false;
    if (flight.isEmpty || qp.timeout === 0) timer.stop();
    else if (restart) {
      this.deadlineUs = nowUs + ackTimeoutUs(qp.timeout);
      this.setTimer(nowUs);
    }
  }

  /** Sends all that is unanswered again, at no cost in retries. */
  resend(): void {
    this.missed = false;
    this.roundTrip.onResend();
    this.flight.goBack();
    this.host.run();
  }

  receive(arrival: Arrival): void {
    const { flight } = this;
    const { kind, psn, syndrome } = arrival.headers;
    const ahead = psnDistance(psn, flight.answered);
    const isAck = kind === ACKNOWLEDGE && (syndrome & Syndrome.KIND) === Syndrome.ACK;
    if (ahead < 0 || ahead >= ((flight.horizon - flight.answered) | 0)) {
      if (isAck && ahead === -1) this.takeCredits(syndrome);
      else this.qp.context.counters.drop_sequence++;
      if (kind === ACKNOWLEDGE && !this.everAnswered && !(isAck && ahead === -1))
        this.strangePsn = (isAck ? psn + 1 : psn) & 0xffffff;
      return;
    }
    const target = (flight.answered + ahead) | 0;
    if (kind !== ACKNOWLEDGE) {
      if (this.acknowledgeUpTo(target)) this.placeAnswer(arrival);
    } else if (!isAck) this.onNak(syndrome, target);
    else if (this.acknowledgeUpTo((target + 1) | 0)) this.takeCredits(syndrome);
  }

  private takeCredits(syndrome: number): void {
    const code = syndrome & Syndrome.CODE;
    this.flight.onCredits(code === Syndrome.NO_CREDIT_COUNT ? undefined : creditsOf(code));
  }

  /** Completes what lies before `psn`. False if a read or an atomic there still lacks its own answer (PK-6). */
  private acknowledgeUpTo(psn: number): boolean {
    const { flight } = this;
    const { sq } = this.qp;
    let reached = flight.answered;
    while (reached !== psn) {
      const request = sq.at(sq.done);
      if (request.op.opClass > OpClass.WRITE) break;
      const end = (request.firstPsn + request.packets) | 0;
      reached = ((end - psn) | 0) > 0 ? psn : end;
      if (reached === end) this.complete(request);
    }
    if (reached !== flight.answered) this.onProgress(reached);
    if (reached !== psn) this.onImpliedNak();
    return reached === psn;
  }

  private complete(request: SendRequest): void {
    if (request.op.usesReceive) this.flight.receivesPending--;
    this.qp.completeSend();
  }

  private onProgress(psn: number): void {
    this.flight.onAnswered(psn);
    this.retries.restore();
    this.inGap = this.missed = this.flight.paused = false;
    this.progressed = this.everAnswered = true;
    this.strangePsn = undefined;
  }

  private placeAnswer(arrival: Arrival): void {
    const { qp, flight } = this;
    const { headers } = arrival;
    const request = qp.sq.at(qp.sq.done);
    const { op } = request;
    if ((op.opClass === OpClass.ATOMIC_WRITE ? OpClass.READ : op.opClass) !== headers.kind.op.opClass) {
      qp.failSend(
        WcStatus.BAD_RESP_ERR,
        `the peer answered a ${op.noun} with opcode ${hex(headers.kind.opcode)}`,
      );
      return;
    }
    const index = (flight.answered - request.firstPsn) | 0;
    const offset = index * qp.mtuBytes;
    const bytes = op.fetches ? Math.min(request.local.bytes - offset, qp.mtuBytes) : 0;
    if (op.opClass !== OpClass.ATOMIC && headers.payloadBytes !== bytes) {
      qp.failSend(
        WcStatus.LOC_LEN_ERR,
        `the peer answered a ${op.noun} with ${headers.payloadBytes} bytes, not ${bytes}`,
      );
      return;
    }
    const failure = op.fetches
      ? (checkScatter(qp, request) ?? copyAnswer(arrival, request, offset))
      : undefined;
    if (failure !== undefined) {
      qp.failSend(failure.status, failure.reason);
      return;
    }
    if (index + 1 === request.packets) this.complete(request);
    this.onProgress((flight.answered + 1) | 0);
    if (headers.kind.bits & Has.AETH && (headers.syndrome & Syndrome.KIND) === Syndrome.ACK) {
      this.takeCredits(headers.syndrome);
    }
  }

  private onNak(syndrome: number, psn: number): void {
    const { qp, flight } = this;
    const { counters } = qp.context;
    const isRnr = (syndrome & Syndrome.KIND) === Syndrome.RNR_NAK;
    const fatal = syndrome > Syndrome.NAK ? FATAL_NAKS.at(syndrome - Syndrome.NAK - 1) : undefined;
    if (!isRnr && !fatal && syndrome !== Syndrome.SEQUENCE_NAK) {
      counters.drop_malformed++;
      return;
    }
    if (fatal) counters.other_naks_received++;
    else if (!isRnr) counters.sequence_naks_received++;
    if (!this.acknowledgeUpTo(psn)) return;
    if (fatal) qp.failSend(fatal.status, qp.peerReason ?? describeRefusal(qp, fatal.meaning));
    else if (flight.paused)
      return; // Linux follows an RNR NAK with a sequence NAK.
    else if (!isRnr) this.retry('the peer keeps missing a packet; is its rq_psn our sq_psn?');
    else if (this.retries.spendRnr()) {
      flight.paused = true;
      flight.goBack();
      flight.credits = Math.min(flight.credits, -1);
      this.timer.start(rnrDelayUs(syndrome & Syndrome.CODE));
    }
  }

  private onImpliedNak(): void {
    const { counters, runtime } = this.qp.context;
    if (this.inGap || this.flight.paused) {
      counters.drop_sequence++;
      // Only the timer asks again for this gap, and the path is losing answers rather than slow.
      if (!this.flight.paused && this.roundTrip.onLaterAnswer()) this.setTimer(runtime.nowUs());
      return;
    }
    this.inGap = true;
    counters.implied_naks++;
    this.retry('the answer to a read or an atomic keeps getting lost');
  }

  private retry(reason: string): void {
    if (!this.retries.spend(() => reason)) return;
    this.flight.window?.onLoss();
    this.roundTrip.onLoss(this.flight.answered, this.qp.context.runtime.nowUs());
    this.missed = true;
    this.flight.goBack();
    this.timer.stop();
  }

  private onTimer(): void {
    const { qp, flight } = this;
    const nowUs = qp.context.runtime.nowUs();
    if (flight.paused) flight.paused = false;
    else if (nowUs < this.deadlineUs) {
      qp.context.counters.early_resends++;
      flight.window?.onSilence();
      this.roundTrip.onOverdue(nowUs);
      if (nowUs - (this.deadlineUs - ackTimeoutUs(qp.timeout)) > LONG_SILENCE_US) this.host.onSilence();
      this.setTimer(nowUs);
    } else if (this.host.peerIsBusy()) {
      this.watch(false);
      return;
    } else {
      qp.context.counters.timeouts++;
      if (!this.retries.spend(() => this.explainTimeout())) return;
      this.host.onSilence();
      flight.window?.onSilence();
    }
    this.resend();
  }

  private explainTimeout(): string {
    const { qp, strangePsn } = this;
    if (strangePsn === undefined) return this.host.explainSilence();
    const ours = this.flight.answered & 0xffffff;
    return `peer QP ${qp.peerQpn} expects PSN ${strangePsn}, but we send ${ours}: its rq_psn has to be our sq_psn`;
  }

  private setTimer(nowUs: number): void {
    const leftUs = this.deadlineUs - nowUs;
    const earlyUs = this.flight.window === undefined ? Infinity : this.roundTrip.resendAfterUs;
    // A resend just ahead of the timeout's own would be wasted.
    if (2 * earlyUs < leftUs) this.timer.startAt(nowUs + earlyUs);
    else this.timer.startAt(this.deadlineUs);
  }
}

function copyAnswer(arrival: Arrival, request: SendRequest, offset: number): Failure | undefined {
  const { first } = request.local;
  let fault: CopyFault;
  if (request.op.opClass === OpClass.READ) fault = arrival.copyPayload(CopyOp.PLAIN, first, offset);
  else {
    scratchWords[0] = arrival.headers.valueLow;
    scratchWords[1] = arrival.headers.valueHigh;
    fault = scatter(CopyOp.PLAIN, first, 0, scratch.memory, 0, 8);
    copies.flush();
  }
  return fault === CopyFault.NONE ? undefined : localFault(request);
}

function describeRefusal(qp: QueuePair, meaning: string): string {
  const { op, local, remote } = qp.sq.at(qp.sq.done);
  const target = op.right === 0 ? '' : ` at ${hex(remote.addr)} with key ${hex(remote.key)}`;
  return `peer QP ${qp.peerQpn} refused the ${op.noun} of ${local.bytes} bytes${target} (${meaning})`;
}
