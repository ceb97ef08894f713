import { spinBriefly } from '../../base/barrier.js';
import { CopyOp } from '../../core/memory/copy-queue.js';
import { copyRows } from '../../core/memory/copy-rows.js';
import { Right } from '../../core/memory/grant.js';
import { MOST_ROWS, type Row } from '../../core/memory/rows.js';
import { Lane } from '../../core/queues/lane.js';
import { receiveSummary, type QueuePair } from '../../core/queues/queue-pair.js';
import type { ReceiveRing } from '../../core/queues/receive-ring.js';
import { admitRows, reportSendRows } from '../../core/queues/report-rows.js';
import { Flag } from '../../core/queues/send-queue.js';
import { OpClass } from '../../core/rules/operations.js';
import type { HostLink } from '../../links/shm/host-link.js';
import type { Imports } from '../../links/shm/imports.js';
import type { PeerQueuePair } from '../../links/shm/peer-queue-pair.js';
import { RingRecord } from '../../links/shm/ring.js';
import { AT_OWNER } from '../../links/shm/shared-keys.js';

/** Up to this size, a second copy costs less than the cache misses of a direct one. */
export const SMALL_BYTES = 256;
/** The cache misses of more rows than this overlap, and then one copy is better. */
export const FEW_ROWS = 4;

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
    if (count === 0) return 0;
    if (receives !== undefined) link.wakePeer();
    reportSendRows(this.qp, this, count);
    return count;
  }

  private access(count: number): number {
    if (this.isStale || this.needsOwner(count)) return 0;
    this.move(count);
    this.admit(count);
    return count;
  }

  private deliver(receives: ReceiveRing, rows: number): number {
    const { link, op, first, target } = this;
    let count = receives.available(rows) || availableSoon(receives, rows);
    if (op.opClass === OpClass.SEND) count = receives.locateRows(receives.taken, target, first, count);
    if (count === 0 || this.isStale) return 0;
    const isInline = this.goesInline(count);
    if (!isInline && (!link.fits(MOST_ROWS * RingRecord.HEADER_BYTES) || this.needsOwner(count))) return 0;
    receives.take(count);
    this.admit(count);
    // Nothing comes between a record's first store and its last, or a polling peer takes the cache line away meanwhile.
    if (isInline) this.addInline(count);
    else this.addReceived(count);
    link.publish();
    return count;
  }

  private goesInline(count: number): boolean {
    if (this.op.opClass !== OpClass.SEND || (this.target.rights & Right.REMOTE) !== 0) return false;
    if (this.longest > SMALL_BYTES) return false;
    return (this.listLength <= FEW_ROWS || this.needsOwner(count)) && this.link.hasRoomForInline(count);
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
    for (let row = this.first, left = count | 0, repeats = 0; left > 0; left--, row = row.next) {
      const { next, bytes, immediate, flags } = row;
      if (left > 1 && next.bytes === bytes && next.immediate === immediate && next.flags === flags) repeats++;
      else {
        link.addReceived(peerQpn, this.summaryOf(row), bytes, immediate, repeats);
        repeats = 0;
      }
    }
  }

  private summaryOf({ flags }: Row): number {
    return receiveSummary(this.op, (flags & Flag.SOLICITED) !== 0);
  }

  private needsOwner(count: number): boolean {
    const { link } = this;
    const { memory } = this.target;
    if (link.unread?.isEmpty !== false && memory !== AT_OWNER) return false;
    for (let row = this.first, left = count | 0; left > 0; left--, row = row.next)
      if (link.needsOwnerAt(memory, row.target, row.bytes)) return true;
    return false;
  }

  private admit(count: number): void {
    const { qp } = this;
    admitRows(qp, this, count);
    this.peer.ring.expectedPsn = qp.sendPsn;
  }
}
