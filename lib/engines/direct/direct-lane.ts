import { spinBriefly } from '../../base/barrier.js';
import { CopyOp } from '../../core/memory/copy-queue.js';
import { copyRows } from '../../core/memory/copy-rows.js';
import { Right } from '../../core/memory/grant.js';
import { MOST_ROWS, type Row } from '../../core/memory/rows.js';
import { Lane } from '../../core/queues/lane.js';
import { receiveSummary, type QueuePair } from '../../core/queues/queue-pair.js';
import type { ReceiveRing } from '../../core/queues/receive-ring.js';
import { reportSendRows } from '../../core/queues/report-rows.js';
import { Flag } from '../../core/queues/send-queue.js';
import { OpClass } from '../../core/rules/operations.js';
import type { HostLink } from '../../links/shm/host-link.js';
import type { Imports } from '../../links/shm/imports.js';
import type { PeerQueuePair } from '../../links/shm/peer-queue-pair.js';
import { RingRecord } from '../../links/shm/ring.js';

/** Up to this size, a second copy costs less than the cache misses of a direct one. */
export const SMALL_BYTES = 256;
/** The cache misses of more rows than this overlap, and then one copy is better. */
const FEW_ROWS = 4;

/** A peer that is only just behind is worth a moment, since requests that queue up take the full way. */
function availableSoon(receives: ReceiveRing, wanted: number): number {
  spinBriefly();
  return receives.available(wanted);
}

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

  run(rows: number): number {
    const { link, imports, peer, op } = this;
    const receives = op.usesReceive ? peer.receives : undefined;
    let count = 0;
    try {
      // If the peer has withdrawn a key, that voids the lane.
      if (link.beginVisit(imports, peer) && peer.shownRevision === this.revision)
        count = receives === undefined ? this.access(rows) : this.deliver(receives, rows);
    } finally {
      link.endVisit(imports);
    }
    if (receives !== undefined && count !== 0) link.wakePeer();
    return count;
  }

  private access(count: number): number {
    if (this.isStale || this.wouldOvertake(count)) return 0;
    this.move(count);
    this.complete(count);
    return count;
  }

  private deliver(receives: ReceiveRing, rows: number): number {
    const { link, op, first, target } = this;
    let count = receives.available(rows) || availableSoon(receives, rows);
    if (op.opClass === OpClass.SEND) count = receives.locateRows(receives.taken, target, first, count);
    if (count === 0 || this.isStale) return 0;
    if (this.goesInline(count)) this.addInline(count);
    else if (!link.fits(MOST_ROWS * RingRecord.HEADER_BYTES) || this.wouldOvertake(count)) return 0;
    else this.addReceived(count);
    receives.take(count);
    this.complete(count);
    link.publish();
    return count;
  }

  private goesInline(count: number): boolean {
    if (this.op.opClass !== OpClass.SEND || (this.target.rights & Right.REMOTE) !== 0) return false;
    if (this.longest > SMALL_BYTES) return false;
    return (count <= FEW_ROWS || this.wouldOvertake(count)) && this.link.hasRoomForInline(count);
  }

  /** Makes the place of each payload in the ring its row's target, and copies them there. */
  private addInline(count: number): void {
    const { link, first } = this;
    const { peerQpn } = this.qp;
    const { memory } = this.target;
    for (let row = first, left = count | 0; left > 0; left--, row = row.next)
      row.target = link.addInline(peerQpn, this.summaryOf(row), row.bytes, row.immediate, memory, row.target);
    copyRows(CopyOp.STAGING, first, count, link.memory, this.local.memory);
  }

  private addReceived(count: number): void {
    const { link } = this;
    const { peerQpn } = this.qp;
    this.move(count);
    for (let row = this.first, left = count | 0; left > 0; left--, row = row.next)
      link.addReceived(peerQpn, this.summaryOf(row), row.bytes, row.immediate);
  }

  private summaryOf({ flags }: Row): number {
    return receiveSummary(this.op, (flags & Flag.SOLICITED) !== 0);
  }

  private wouldOvertake(count: number): boolean {
    const { unread } = this.link;
    if (unread === undefined) return false;
    const { memory } = this.target;
    for (let row = this.first, left = count | 0; left > 0; left--, row = row.next)
      if (unread.overlap(memory, row.target, row.bytes)) return true;
    return false;
  }

  private complete(count: number): void {
    const { qp } = this;
    reportSendRows(qp, this, count);
    this.peer.ring.expectedPsn = qp.sendPsn;
  }
}
