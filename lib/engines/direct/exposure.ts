import { afterCall } from '../../core/after-call.js';
import { orThrow } from '../../base/errors.js';
import { LIMITS } from '../../base/limits.js';
import { Right } from '../../core/memory/grant.js';
import { pin } from '../../core/memory/memory.js';
import { native } from '../../base/native.js';
import type { Exposure, QueuePair } from '../../core/queues/queue-pair.js';
import { ReceiveRing } from '../../core/queues/receive-ring.js';
import { receivesIn } from '../../core/rules/responder.js';
import { barrier } from '../../base/barrier.js';
import type { Visit } from '../../core/memory/domain.js';
import type { HostLink } from '../../links/shm/host-link.js';
import { SocketMessage } from '../../links/shm/layout.js';
import { showOpen, showState } from '../../links/shm/peer-queue-pair.js';

/** So that a receive which is posted again does not share a cache line with the one that the peer takes next. */
const SPARE_RECEIVES = 16;

/** Shared memory for a queue pair's receive ring. Made first, since it is the one step that can fail. */
export function sharedRingFor({ ownRq: { ring } }: QueuePair): ReceiveRing {
  const depth = Math.min(ring.depth + SPARE_RECEIVES, LIMITS.max_qp_wr);
  const bytes = ReceiveRing.bytesFor(depth, ring.maxSge);
  return new ReceiveRing(depth, ring.maxSge, orThrow(native.alloc(bytes, false), 'share a receive queue'));
}

/** Lets the peer at the other end of a link fill a queue pair's receives and reach its domain's memory. */
export class HostExposure implements Exposure {
  private readonly afterWithdrawal: (() => void)[] = [];
  /** Kept for the way back, which must not fail for lack of memory. */
  private readonly privateRing: ReceiveRing;

  constructor(
    private readonly qp: QueuePair,
    private readonly link: HostLink,
    private readonly ring: ReceiveRing,
  ) {
    const { slot, segment, segmentOffset } = pin(new Uint8Array(ring.buffer), true);
    native.unpin(slot);
    this.privateRing = qp.ownRq.ring;
    qp.ownRq.moveTo(ring);
    qp.domain.admit(link);
    this.refresh();
    const hasSrq = Number(qp.rq !== qp.ownRq);
    link.announcer.offerSegment(segment);
    link.announcer.send([
      SocketMessage.QUEUE_PAIR,
      qp.qpn,
      qp.type,
      qp.pd,
      hasSrq,
      segment,
      segmentOffset,
      ring.depth,
      ring.maxSge,
      qp.peerQpn,
    ]);
  }

  refresh(): void {
    showState(this.ring.words, this.qp, receivesIn(this.qp.state));
  }

  /** Shows the key of an ordinary buffer that is in steady use, so that messages to it can travel in their records. */
  noteReceive(key: number): void {
    const grant = this.qp.keys.find(key);
    if (grant === undefined || grant.isSteady) return;
    grant.messages++;
    if (!grant.isSteady) return;
    const { kind, memory, rights, startTop } = grant;
    const isPlain = kind === 'region' && memory.segment === 0 && startTop === 0;
    if (isPlain && (rights & Right.REMOTE) === 0) this.qp.domain.share(grant);
  }

  suspend(): boolean {
    showState(this.ring.words, this.qp, false);
    barrier();
    if (this.ownVisit()?.wait() === false) return false;
    this.link.readRing();
    return true;
  }

  withdraw(then: () => void): void {
    this.afterWithdrawal.push(then);
    // ERR is shown later, behind the NAK that explains it: a peer that saw it first would time out.
    showOpen(this.ring.words, false);
    // We may be in the middle of reading the ring, with records for this queue pair still to come.
    if (this.afterWithdrawal.length === 1) afterCall(() => this.awaitPeer());
  }

  /** The peer is out, or dead. It keeps its view of the last state, so that it can say why it gets no answer. */
  close(): void {
    const { qp, link } = this;
    if (qp.exposure !== this) return;
    qp.exposure = undefined;
    qp.domain.dismiss(link);
    // Rebuilt from our own count: a peer that died may have taken a receive and never told us.
    qp.ownRq.moveTo(this.privateRing);
    for (const then of this.afterWithdrawal) then();
  }

  /** A peer that is stuck at another queue pair is nothing to wait for. */
  private ownVisit(): Visit | undefined {
    const visit = this.link.currentVisit();
    return visit?.qpn === this.qp.qpn ? visit : undefined;
  }

  private awaitPeer(): void {
    if (this.qp.exposure !== this) return;
    showState(this.ring.words, this.qp, false);
    barrier();
    const finish = (): void => {
      this.link.readRing();
      this.close();
    };
    const visit = this.ownVisit();
    if (visit === undefined) finish();
    else visit.whenOver(() => afterCall(finish));
  }
}
