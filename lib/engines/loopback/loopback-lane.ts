import { Row } from '../../core/memory/rows.js';
import { Lane } from '../../core/queues/lane.js';
import { receiveSummary, type QueuePair } from '../../core/queues/queue-pair.js';
import { admitRows, reportSendRows } from '../../core/queues/report-rows.js';
import { Flag } from '../../core/queues/send-queue.js';
import { OpClass } from '../../core/rules/operations.js';
import { countRows } from './transfer.js';

/** To a queue pair of this thread. */
export class LoopbackLane extends Lane {
  constructor(
    private readonly qp: QueuePair,
    private readonly peer: QueuePair,
  ) {
    super(qp, peer);
  }

  run(): number {
    const { qp, peer, op, rows, target } = this;
    const { rq } = peer;
    // An overrun has to find the requests behind it undone.
    if (op.usesReceive) rows.count = Math.min(rows.count, rq.held, peer.recvCq.free >> 1);
    if (op.opClass === OpClass.SEND) rq.ring.locateRows(rq.claimed, target, rows);
    if (!this.mayMove) return 0;
    this.move();
    peer.ownRq.ring.expectedPsn = countRows(qp, rows);
    if (op.usesReceive) this.completeBoth();
    else reportSendRows(qp, op, rows);
    return rows.count;
  }

  /** In the engine's order, which shows if the two share a completion queue. */
  private completeBoth(): void {
    const { qp, peer, op } = this;
    const { words, ids, count } = this.rows;
    admitRows(qp, op, this.rows);
    for (let index = 0, at = 0; index < count; index++, at += Row.WORDS) {
      const flags = words[at | Row.FLAGS];
      const bytes = words[at | Row.BYTES];
      peer.completeReceive(
        receiveSummary(op, (flags & Flag.SOLICITED) !== 0),
        bytes,
        words[at | Row.IMMEDIATE],
        0,
        0,
      );
      qp.reportSuccess(op, flags, ids[index], bytes);
      ids[index] = undefined;
    }
  }
}
