import { spinBriefly } from '../../base/barrier.js';
import { CopyOp } from '../../core/memory/copy-queue.js';
import { copyRows } from '../../core/memory/copy-rows.js';
import { Right } from '../../core/memory/grant.js';
import { Row } from '../../core/memory/rows.js';
import { Lane } from '../../core/queues/lane.js';
import { receiveSummary, type QueuePair } from '../../core/queues/queue-pair.js';
import { reportSendRows } from '../../core/queues/report-rows.js';
import { OpClass } from '../../core/rules/operations.js';
import type { HostLink } from '../../links/shm/host-link.js';
import type { Imports } from '../../links/shm/imports.js';
import type { PeerQueuePair } from '../../links/shm/peer-queue-pair.js';
import { RingRecord } from '../../links/shm/ring.js';
import { countRows } from '../loopback/transfer.js';

/** Up to this size, a second copy costs less than the cache misses of a direct one. */
export const SMALL_BYTES = 256;
/** The cache misses of more rows than this overlap, and then one copy is better. */
const FEW_ROWS = 4;
const ROWS_BYTES = Row.MOST * (RingRecord.HEADER_BYTES + SMALL_BYTES);

/** To a queue pair of another thread or process, with one visit for all its rows. */
export class DirectLane extends Lane {
  /** Of the peer's state, when the engine last checked it. */
  revision = 0;

  constructor(
    private readonly qp: QueuePair,
    private readonly link: HostLink,
    private readonly imports: Imports,
    private readonly peer: PeerQueuePair,
  ) {
    super(qp, peer.responder);
  }

  run(): number {
    const { link, imports, peer, op, rows } = this;
    // A peer that is only just behind is worth a moment, since requests that queue up take the full way.
    if (op.usesReceive && peer.receives?.available(1) === 0) spinBriefly();
    let count = 0;
    try {
      // If the peer has withdrawn a key, that voids the permits.
      if (link.beginVisit(imports, peer) && peer.shownRevision === this.revision)
        count = op.usesReceive ? this.deliver() : this.access();
    } finally {
      link.endVisit(imports);
    }
    if (count === 0) return 0;
    if (op.usesReceive) link.wakePeer();
    reportSendRows(this.qp, op, rows);
    return count;
  }

  private access(): number {
    const { rows } = this;
    if (!this.mayMove || this.link.wouldOvertakeRows(this.target.memory, rows)) return 0;
    this.move();
    this.peer.ring.expectedPsn = countRows(this.qp, rows);
    return rows.count;
  }

  private deliver(): number {
    const { link, op, rows, target } = this;
    const { receives } = this.peer;
    if (receives === undefined || !link.fits(ROWS_BYTES)) return 0;
    rows.count = receives.available(rows.count);
    const longest =
      op.opClass === OpClass.SEND ? receives.locateRows(receives.taken, target, rows) : Infinity;
    const mayGoInline = longest <= SMALL_BYTES && (target.rights & Right.REMOTE) === 0;
    if (mayGoInline && (rows.count <= FEW_ROWS || link.wouldOvertakeRows(target.memory, rows))) {
      if (!this.mayMove || !link.expectInline(target.memory, rows)) return 0;
      link.addRows(this.qp.peerQpn, receiveSummary(op, false) | RingRecord.INLINE, rows);
      copyRows(CopyOp.STAGING, rows, link.memory, this.local.memory, false);
      receives.expectedPsn = countRows(this.qp, rows);
    } else if (this.access() === 0) return 0;
    else link.addRows(this.qp.peerQpn, receiveSummary(op, false) | RingRecord.RECEIVED, rows);
    receives.take(rows.count);
    link.publish();
    return rows.count;
  }
}
