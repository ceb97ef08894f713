import { WrOpcode } from '../../base/constants.js';
import type { Failure } from '../../core/rules/failure.js';
import { LIMITS } from '../../base/limits.js';
import { operation } from '../../core/rules/operations.js';
import type { Acknowledger, Link, Path, Sender } from '../../core/path.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { Range } from '../../core/memory/range.js';
import { packetsFor } from '../../core/rules/requester.js';
import { checkRemote, responderFault } from '../../core/rules/responder.js';
import { creditCode, nakFor, psnDistance, Syndrome } from './aeth.js';
import { LossGauge } from './congestion.js';
import { compose, emit, emitPayload, MAX_HEADER_BYTES } from './emit.js';
import type { Headers } from '../../links/format/headers.js';
import {
  ACKNOWLEDGE,
  ATOMIC_ACKNOWLEDGE,
  place,
  READ_RESPONSES,
  type PacketKind,
} from '../../links/format/opcodes.js';

const READ = operation(WrOpcode.RDMA_READ);
const NO_NAK = -1;
/** After this many packets of a long read, other work gets a turn. */
const BURST_PACKETS = 512;

/** A read or an atomic that has been accepted, kept so that a duplicate can be answered again (PK-5). */
class Fetch {
  isAtomic = false;
  psn = 0;
  packets = 0;
  msn = 0;
  oldLow = 0;
  oldHigh = 0;
  /** What is being answered now: all of it, or what a duplicate asked for. */
  readonly remote = new Range();
  answerPsn = 0;
  sent = 0;
  repeated = false;
}

/** Everything that an RC responder sends, in PSN order (PK-6): read responses, atomic results, ACKs and NAKs. */
export class Answers implements Acknowledger, Sender {
  /** Messages completed. */
  msn = 0;
  /** A fault that waits for the answers ahead of it (E-18). Nothing more is accepted meanwhile. */
  refusal: Failure | undefined = undefined;
  /** The owner tends to reply at once, so an ACK can travel with the reply. */
  delaysAcks = false;
  private readonly history: Fetch[] = [];
  private remembered = 0;
  private readonly pending: Fetch[] = [];
  private ackDue = false;
  /** The ACK that is due answers a duplicate. */
  private ackRepeats = false;
  private nak = NO_NAK;
  private nakPsn = 0;
  private readonly losses = new LossGauge();
  private ackQueued = false;
  private queuedInIdlePeriod = 0;
  /** Fetches accepted in the link's present batch, whose answers the requester cannot have seen. */
  private unseen = 0;
  private unseenBatch = 0;

  constructor(private readonly qp: QueuePair) {}

  /** For E-11. */
  outstanding(link: Link): number {
    let waiting = 0;
    for (const fetch of this.pending) if (!fetch.repeated) waiting++;
    return Math.max(waiting, this.unseenBatch === link.batches ? this.unseen : 0);
  }

  /** A record for a new fetch, to fill in and pass to `answer`. */
  remember(link: Link, psn: number, packets: number, isAtomic: boolean): Fetch {
    const fetch = (this.history[this.remembered] ??= new Fetch());
    this.remembered = (this.remembered + 1) % LIMITS.max_qp_rd_atom;
    if (this.pending[0] === fetch) this.pending.shift(); // a replay so old that nobody can want it
    fetch.psn = psn;
    fetch.packets = packets;
    fetch.isAtomic = isAtomic;
    fetch.msn = this.msn;
    this.unseen = this.unseenBatch === link.batches ? this.unseen + 1 : 1;
    this.unseenBatch = link.batches;
    return fetch;
  }

  /** Newest first: once PSNs have gone full circle, an old fetch can have the same one. */
  recall(psn: number): Fetch | undefined {
    const { history } = this;
    for (let age = 1; age <= history.length; age++) {
      const fetch = history[(this.remembered - age + history.length) % history.length];
      if (((psn - fetch.psn) & 0xffffff) < fetch.packets) return fetch;
    }
    return undefined;
  }

  answer(fetch: Fetch, request: Headers, repeated: boolean): void {
    const { pending } = this;
    // A requester that goes back will ask for everything from there on again.
    if (repeated)
      while (pending.length > 0 && psnDistance(pending[pending.length - 1].psn, fetch.psn) >= 0)
        pending.pop();
    else this.ackDue = false;
    fetch.remote.set(request.remote);
    // An atomic write is answered as a read of no bytes is.
    if (!request.kind.op.fetches) fetch.remote.length = 0;
    fetch.answerPsn = request.psn;
    fetch.sent = 0;
    fetch.repeated = repeated;
    if (pending.push(fetch) === 1) this.sendPending();
  }

  acknowledge(repeats: boolean): void {
    this.ackDue = true;
    this.ackRepeats = repeats;
    this.queueAck(this.delaysAcks);
  }

  /** A sequence or RNR NAK for the expected PSN. */
  refuseForNow(syndrome: number): void {
    if (syndrome === Syndrome.SEQUENCE_NAK) this.losses.onGap();
    this.nak = syndrome;
    this.nakPsn = this.qp.ownRq.ring.expectedPsn;
    this.queueAck(false);
  }

  refuse(failure: Failure): void {
    this.refusal = failure;
    this.nakPsn = this.qp.ownRq.ring.expectedPsn;
    if (this.pending.length === 0) this.sendPending();
    // While the fault waits, another queue pair of the SRQ could take the receive that it is to be reported through.
    else if (failure.usesReceive && !this.qp.holdsReceive) this.qp.holdReceive();
  }

  /** The queue pair has stopped receiving. What it has accepted is still acknowledged. */
  halt(): void {
    this.pending.length = 0;
    this.refusal = undefined;
  }

  /** The queue pair is about to forget its peer. */
  close(): void {
    this.sendAcknowledgement();
    this.ackDue = false;
    this.nak = NO_NAK;
    this.qp.path?.link?.send();
  }

  resume(): void {
    this.sendPending();
    this.qp.path?.link?.send();
  }

  sendAcknowledgement(): void {
    const { qp } = this;
    const { path } = qp;
    this.ackQueued = false;
    if (
      path?.link === undefined ||
      path.link.closed ||
      this.pending.length > 0 ||
      (!this.ackDue && this.nak === NO_NAK)
    )
      return;
    if (!path.link.hasRoom(MAX_HEADER_BYTES)) {
      path.link.waitForRoom(this);
      return;
    }
    if (path.link.idlePeriod !== this.queuedInIdlePeriod) this.delaysAcks = false; // no reply came for the ACK to travel with
    const { expectedPsn } = qp.ownRq.ring;
    const { counters } = qp.context;
    // A NAK is out of date once its packet has come after all.
    const isFatal = this.nak > Syndrome.SEQUENCE_NAK;
    const isNak = isFatal || (this.nak !== NO_NAK && this.nakPsn === expectedPsn);
    const headers = this.compose(ACKNOWLEDGE, isNak ? this.nakPsn : expectedPsn - 1, 0, this.msn);
    if (isNak) {
      headers.syndrome = this.nak;
      if (isFatal) counters.other_naks_sent++;
      else if (this.nak === Syndrome.SEQUENCE_NAK) counters.sequence_naks_sent++;
      else counters.rnr_naks_sent++;
    }
    this.ackDue = false;
    this.nak = NO_NAK;
    emit(qp, path.link, path, !isNak && this.ackRepeats);
    if (!isNak && this.losses.onAck() && path.link.hasRoom(MAX_HEADER_BYTES)) emit(qp, path.link, path, true);
  }

  private queueAck(delaysAcks: boolean): void {
    const link = this.qp.path?.link;
    if (link === undefined) return;
    if (!this.ackQueued) link.queueAck(this);
    if (!delaysAcks) link.flushAfterBatch();
    this.ackQueued = true;
    this.queuedInIdlePeriod = link.idlePeriod;
  }

  private compose(kind: PacketKind, psn: number, payloadBytes: number, msn: number): Headers {
    const { qp } = this;
    const headers = compose(qp, kind, psn, payloadBytes);
    const counts = qp.rq === qp.ownRq && qp.path?.link?.isStream !== true;
    headers.syndrome = counts ? creditCode(qp.rq.held) : Syndrome.NO_CREDIT_COUNT;
    headers.msn = msn;
    return headers;
  }

  private sendPending(): void {
    const { qp, pending } = this;
    const { path } = qp;
    if (path?.link === undefined) return;
    for (let burst = BURST_PACKETS; pending.length > 0; burst--) {
      if (burst === 0 || !path.link.hasRoom(MAX_HEADER_BYTES + qp.mtuBytes)) {
        path.link.waitForRoom(this);
        return;
      }
      this.sendNext(pending[0], path.link, path);
    }
    const { refusal } = this;
    if (refusal !== undefined) {
      this.nak = nakFor(refusal.status) ?? NO_NAK;
      if (this.nak !== NO_NAK) path.link.explainRefusal?.(qp.peerQpn, refusal.reason);
      qp.refuse(refusal);
    }
    if (this.ackDue || this.nak !== NO_NAK) this.queueAck(false);
  }

  private sendNext(fetch: Fetch, link: Link, path: Path): void {
    const { qp, pending } = this;
    const { remote, sent } = fetch;
    const psn = fetch.answerPsn + sent;
    const last = fetch.isAtomic || sent + 1 === packetsFor(remote.length, qp.mtuBytes);
    if (fetch.isAtomic) {
      const headers = this.compose(ATOMIC_ACKNOWLEDGE, psn, 0, fetch.msn);
      headers.valueLow = fetch.oldLow;
      headers.valueHigh = fetch.oldHigh;
      emit(qp, link, path, fetch.repeated);
    } else {
      const skip = sent * qp.mtuBytes;
      this.compose(
        READ_RESPONSES[place(sent === 0, last)],
        psn,
        Math.min(remote.length - skip, qp.mtuBytes),
        fetch.msn,
      );
      const failure =
        checkRemote(qp, READ, remote) ??
        (emitPayload(qp, link, path, fetch.repeated, remote, skip) ? undefined : responderFault(READ));
      if (failure !== undefined) {
        // The region has gone in mid-answer (MR-6). That is no fault in a duplicate (PK-5).
        if (fetch.repeated) {
          pending.shift();
          return;
        }
        pending.length = 0;
        this.refusal = failure;
        this.nakPsn = psn;
        return;
      }
    }
    link.flushAfterBatch();
    fetch.sent++;
    if (last) pending.shift();
  }
}
