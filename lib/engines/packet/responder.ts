import { QpType, WrOpcode } from '../../base/constants.js';
import { copies, CopyFault, CopyOp } from '../../core/memory/copy-queue.js';
import type { AtomicOperands } from '../../core/memory/rows.js';
import { hex } from '../../base/errors.js';
import { FAULTS, NO_RECEIVE, refusal, type Failure } from '../../core/rules/failure.js';
import { MAX_MESSAGE_BYTES } from '../../base/limits.js';
import { OpClass, operation } from '../../core/rules/operations.js';
import { receiveSummary, type QueuePair } from '../../core/queues/queue-pair.js';
import { Range, RangeList } from '../../core/memory/range.js';
import { invalidateForPeer } from '../../core/rules/rebinding.js';
import { packetsFor } from '../../core/rules/requester.js';
import {
  checkReceive,
  checkRemote,
  responderFault,
  checkAllowed,
  checkFetch,
  throughReceive,
} from '../../core/rules/responder.js';
import { psnDistance, Syndrome } from './aeth.js';
import type { Answers } from './answers.js';
import type { Arrival } from '../../links/format/arrival.js';
import type { Headers } from '../../links/format/headers.js';
import { Has, UNKNOWN_RC } from '../../links/format/opcodes.js';
import { scratch, scratchWords } from './scratch.js';
import { runAtomic } from '../../core/memory/copy.js';

const SEND_WITH_INV = operation(WrOpcode.SEND_WITH_INV);
const operands: AtomicOperands = { compareAddLow: 0, compareAddHigh: 0, swapLow: 0, swapHigh: 0 };

/** Carries out RC and UC requests: sequence, opcode order, size, rights, receive, key, copy. */
export class PacketResponder {
  private readonly reliable: boolean;
  /** The message that is arriving, and how much of it has. */
  private arriving: OpClass | undefined = undefined;
  private offset = 0;
  private readonly target = new Range();
  private readonly receive = new RangeList();
  /** A NAK has named the expected PSN; until that comes, later packets are dropped in silence (PK-4). */
  private hasNaked = false;
  /** On UC, the last packet did not end its message, so a drop of that message has been counted already. */
  private midMessage = false;

  constructor(
    private readonly qp: QueuePair,
    private readonly answers: Answers,
  ) {
    this.reliable = qp.type === QpType.RC;
  }

  onRequest(arrival: Arrival): void {
    const { qp, answers } = this;
    const { headers } = arrival;
    if (!(this.reliable ? this.isInSequence(headers) : this.fitsUnreliably(headers))) return;
    const failure =
      this.checkOrder(headers) ??
      (headers.kind.op.opClass > OpClass.WRITE ? this.fetch(arrival) : this.place(arrival));
    if (failure === undefined) qp.noteRequest();
    else if (!this.reliable) {
      this.arriving = undefined;
      if (failure === NO_RECEIVE) qp.context.counters.drop_no_receive++;
      else qp.refuse(failure);
    } else if (failure === NO_RECEIVE) {
      this.hasNaked = true;
      answers.refuseForNow(Syndrome.RNR_NAK | qp.minRnrTimer);
    } else answers.refuse(failure);
  }

  private isInSequence(headers: Headers): boolean {
    const { qp, answers } = this;
    const { counters } = qp.context;
    const ahead = psnDistance(headers.psn, qp.ownRq.ring.expectedPsn);
    if (answers.refusal !== undefined) counters.drop_wrong_state++;
    else if (ahead === 0) {
      this.hasNaked = false;
      return true;
    } else if (ahead < 0) this.onDuplicate(headers);
    else {
      counters.out_of_sequence_requests++;
      if (this.hasNaked) counters.drop_sequence++;
      else answers.refuseForNow(Syndrome.SEQUENCE_NAK);
      this.hasNaked = true;
    }
    return false;
  }

  /** PK-5 */
  private onDuplicate(headers: Headers): void {
    const { qp, answers } = this;
    const { op } = headers.kind;
    qp.context.counters.duplicate_requests++;
    if (op.opClass <= OpClass.WRITE) {
      answers.acknowledge(true);
      return;
    }
    const fetch = answers.recall(headers.psn);
    const fits =
      fetch?.isAtomic === (op.opClass === OpClass.ATOMIC) &&
      headers.remote.length <= (fetch.packets - ((headers.psn - fetch.psn) & 0xffffff)) * qp.mtuBytes &&
      (op.isWordSized || (checkAllowed(qp, op) ?? checkRemote(qp, op, headers.remote)) === undefined);
    if (fits) answers.answer(fetch, headers, true);
    else qp.context.counters.drop_sequence++;
  }

  /** U-6. The receive of an abandoned message was never taken, so the next message finds it again. */
  private fitsUnreliably({ kind, psn }: Headers): boolean {
    const { counters } = this.qp.context;
    const continues = (kind.bits & Has.FIRST) === 0;
    const { midMessage } = this;
    this.midMessage = (kind.bits & Has.LAST) === 0;
    if (continues && this.arriving !== undefined && psn === this.qp.ownRq.ring.expectedPsn) return true;
    if (this.arriving !== undefined || (continues && !midMessage)) counters.drop_sequence++;
    this.arriving = undefined;
    return !continues;
  }

  /** E-10, E-12 */
  private checkOrder({ kind, payloadBytes }: Headers): Failure | undefined {
    const { mtuBytes } = this.qp;
    const first = (kind.bits & Has.FIRST) !== 0;
    if (kind === UNKNOWN_RC) return refusal(FAULTS.badOpcode, 'a packet came with an unknown opcode');
    if (this.arriving !== (first ? undefined : kind.op.opClass)) {
      return refusal(
        FAULTS.badOpcode,
        `a packet with opcode ${hex(kind.opcode)} came out of place in its message`,
      );
    }
    const fewest = (kind.bits & Has.LAST) === 0 ? mtuBytes : first ? 0 : 1;
    if (payloadBytes >= fewest && payloadBytes <= mtuBytes) return undefined;
    const what = `a packet with opcode ${hex(kind.opcode)} carried ${payloadBytes} bytes`;
    return refusal(FAULTS.badSize, `${what}, but path_mtu is ${mtuBytes}`);
  }

  /** One packet of a send or a write. */
  private place(arrival: Arrival): Failure | undefined {
    const { qp, answers } = this;
    const { headers } = arrival;
    const { bits, op } = headers.kind;
    const last = (bits & Has.LAST) !== 0;
    if (bits & Has.FIRST) this.offset = 0;
    const failure = op.opClass === OpClass.SEND ? this.placeSend(arrival) : this.placeWrite(arrival, last);
    if (failure !== undefined) return failure;

    this.offset += headers.payloadBytes;
    this.arriving = last ? undefined : op.opClass;
    qp.ownRq.ring.expectedPsn = headers.psn + 1;
    if (last) {
      answers.msn = (answers.msn + 1) & 0xffffff;
      if (op.usesReceive)
        qp.completeReceive(receiveSummary(op, headers.solicited), this.offset, headers.immediate, 0, 0);
    }
    if (this.reliable && headers.ackRequest) answers.acknowledge(false);
    return undefined;
  }

  private placeSend(arrival: Arrival): Failure | undefined {
    const { kind, payloadBytes, immediate } = arrival.headers;
    const { qp, receive, offset } = this;
    if (kind.bits & Has.FIRST) {
      if (!qp.rq.peek(receive)) return NO_RECEIVE;
      if (this.reliable && (kind.bits & Has.LAST) === 0) qp.holdReceive();
    }
    const failure = checkReceive(qp, receive, offset + payloadBytes);
    if (failure !== undefined) return failure;
    if (arrival.copyPayload(CopyOp.PLAIN, receive.first, offset) !== CopyFault.NONE)
      return responderFault(kind.op);
    if (offset === 0 && payloadBytes !== 0 && qp.rq === qp.ownRq) qp.exposure?.noteReceive(receive.first.key);
    return kind.op === SEND_WITH_INV ? invalidateForPeer(qp, immediate) : undefined;
  }

  private placeWrite(arrival: Arrival, last: boolean): Failure | undefined {
    const { kind, payloadBytes, remote } = arrival.headers;
    const { qp, target, offset } = this;
    const { op } = kind;
    const first = (kind.bits & Has.FIRST) !== 0;
    if (first) target.set(remote);
    const forbidden = checkAllowed(qp, op);
    if (forbidden !== undefined) return forbidden;
    if (op.usesReceive && !qp.rq.peek()) return NO_RECEIVE;
    const left = target.length - offset - payloadBytes;
    if ((last ? left !== 0 : left <= 0) || target.length > MAX_MESSAGE_BYTES) {
      return refusal(
        FAULTS.badSize,
        `the data of a write differs from its declared length of ${target.length} bytes`,
      );
    }
    const failure = checkRemote(qp, op, target);
    if (failure !== undefined) return first && op.usesReceive ? throughReceive(failure) : failure;
    const fault = arrival.copyPayload(left < 8 ? CopyOp.ORDERED : CopyOp.PLAIN, target, offset);
    return fault === CopyFault.NONE ? undefined : responderFault(op);
  }

  /** A request that has an answer of its own. */
  private fetch(arrival: Arrival): Failure | undefined {
    const { qp, answers } = this;
    const { headers, link } = arrival;
    const { remote, psn, payloadBytes } = headers;
    const { op } = headers.kind;
    const isAtomic = op.opClass === OpClass.ATOMIC;
    if (op.fetches ? remote.length > MAX_MESSAGE_BYTES : remote.length !== 8 || payloadBytes !== 8)
      return refusal(FAULTS.badSize, `${op.noun} of ${remote.length} bytes`);
    const failure =
      checkAllowed(qp, op) ??
      checkFetch(qp, op, remote, answers.outstanding(link)) ??
      checkRemote(qp, op, remote);
    if (failure !== undefined) return failure;
    const fault = isAtomic ? applyAtomic(headers) : arrival.copyPayload(CopyOp.ORDERED, remote, 0);
    if (fault !== CopyFault.NONE) return responderFault(op);

    answers.msn = (answers.msn + 1) & 0xffffff;
    const fetch = answers.remember(link, psn, packetsFor(remote.length, qp.mtuBytes), isAtomic);
    fetch.oldLow = scratchWords[0];
    fetch.oldHigh = scratchWords[1];
    qp.ownRq.ring.expectedPsn = psn + fetch.packets;
    answers.answer(fetch, headers, false);
    return undefined;
  }
}

/** Leaves the old value in the scratch words. */
function applyAtomic(headers: Headers): CopyFault {
  const { op } = headers.kind;
  const { swaps } = op;
  operands.compareAddLow = swaps ? headers.compareLow : headers.valueLow;
  operands.compareAddHigh = swaps ? headers.compareHigh : headers.valueHigh;
  operands.swapLow = headers.valueLow;
  operands.swapHigh = headers.valueHigh;
  const fault = runAtomic(op.copy, headers.remote, scratch, operands);
  copies.flush();
  return fault;
}
