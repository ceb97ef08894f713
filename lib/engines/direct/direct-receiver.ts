import { CopyOp } from '../../core/memory/copy-queue.js';
import { copyRows } from '../../core/memory/copy-rows.js';
import { scatter } from '../../core/memory/copy.js';
import { Right } from '../../core/memory/grant.js';
import { isGone, type Memory } from '../../core/memory/memory.js';
import { Permit } from '../../core/memory/permit.js';
import type { Row } from '../../core/memory/rows.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { reportReceiveRows } from '../../core/queues/report-rows.js';
import { checkReceive } from '../../core/rules/responder.js';
import type { RecordReceiver } from '../../links/shm/record-reader.js';

/** The owner's side of the direct way: completes the receives that the peer has taken. */
export class DirectReceiver implements RecordReceiver {
  readonly depth: number;
  private readonly permit: Permit;
  /** A message could not be put into its receive, so none behind it may succeed (QP-4). */
  private hasRefused = false;

  constructor(private readonly qp: QueuePair) {
    this.depth = qp.ownRq.slots.capacity;
    this.permit = new Permit(qp.keys, qp.receivePd, Right.SCATTER);
  }

  receive(summary: number, first: Row, rows: number, payload: Memory | undefined): number {
    const { qp } = this;
    const { ownRq } = qp;
    const { held } = ownRq;
    if (qp.exposure === undefined || this.hasRefused || held === 0) {
      qp.context.counters.drop_no_qp++;
      return 1;
    }
    const { free } = qp.recvCq;
    let count = Math.min(rows | 0, held, Math.max(free, 1));
    if (payload !== undefined && (count = this.copyOut(payload, first, count)) === 0) return 1;
    // A lone one may also overrun the completion queue.
    if (count === 1) qp.reportReceive(ownRq.claim(), summary, first.bytes, first.immediate, 0, 0);
    else reportReceiveRows(qp, summary, first, count);
    return count;
  }

  /**
   * Puts messages that came in their records into the oldest receives, and returns how many: none if the first cannot be
   * put there. Their sender has made these checks, but may lie.
   */
  private copyOut(payload: Memory, first: Row, rows: number): number {
    const { qp, permit } = this;
    const { ownRq } = qp;
    const count = ownRq.ring.locateRows(ownRq.claimed, permit, first, rows);
    if (count === 0 || isGone(permit.memory.bytes)) return this.copyOutOne(payload, first);
    copyRows(CopyOp.PLAIN, first, count, permit.memory, payload);
    return count;
  }

  private copyOutOne(payload: Memory, { local, bytes }: Row): number {
    const { qp } = this;
    const { ownRq } = qp;
    ownRq.peek();
    const failure = checkReceive(qp, ownRq.oldest, bytes);
    if (failure === undefined) scatter(CopyOp.PLAIN, ownRq.oldest.first, 0, payload, local, bytes);
    else qp.refuseTaken(failure);
    this.hasRefused = failure !== undefined;
    return this.hasRefused ? 0 : 1;
  }
}
