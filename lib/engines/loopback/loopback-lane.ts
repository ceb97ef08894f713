import { copyFallibleRows } from '../../core/memory/copy-rows.js';
import { isGone } from '../../core/memory/memory.js';
import { Lane } from '../../core/queues/lane.js';
import { receiveSummary, type QueuePair } from '../../core/queues/queue-pair.js';
import { admitRows, reportSendRows } from '../../core/queues/report-rows.js';
import { Flag } from '../../core/queues/send-queue.js';
import { OpClass } from '../../core/rules/operations.js';

/** To a queue pair of this thread. */
export class LoopbackLane extends Lane {
  constructor(
    private readonly qp: QueuePair,
    private readonly peer: QueuePair,
  ) {
    super(qp, peer);
  }

  run(rows: number): number {
    const { qp, peer, op, first, target } = this;
    const { rq } = peer;
    if (op.usesReceive && rq.held < rows) rq.refill?.(rows);
    // An overrun has to find the requests behind it undone.
    let count = op.usesReceive
      ? Math.min(rows, rq.held, peer.recvCq.free >> (peer.recvCq === qp.sendCq ? 1 : 0))
      : rows;
    if (op.opClass === OpClass.SEND) count = rq.ring.locateRows(rq.claimed, target, first, count);
    if (count === 0 || this.isStale || isGone(target.memory.bytes)) return 0;
    const { memory } = this.local;
    if (target.memory.fallible || memory.fallible) {
      count = copyFallibleRows(op.copy, first, count, target.memory, memory, op.fetches);
      if (count === 0) return 0;
    } else this.move(count);
    admitRows(qp, this, count);
    if (op.usesReceive) this.completeBoth(count);
    else reportSendRows(qp, this, count);
    peer.ownRq.ring.expectedPsn = qp.sendPsn;
    return count;
  }

  /** In the engine's order, which shows if the two share a completion queue. */
  private completeBoth(count: number): void {
    const { qp, peer, op, first } = this;
    for (let row = first, left = count | 0; left > 0; left--, row = row.next) {
      const { flags, bytes } = row;
      peer.completeReceive(receiveSummary(op, (flags & Flag.SOLICITED) !== 0), bytes, row.immediate, 0, 0);
      qp.reportSuccess(op, flags, row.id, bytes);
      row.id = undefined;
    }
  }
}
