import { barrier } from '../../base/barrier.js';
import type { Grant } from './grant.js';

/** A stretch of a peer's work on our memory. What the peer saw as it began stays valid until it is over. */
export interface Visit {
  /** The queue pair of ours that it works on. */
  readonly qpn: number;
  /** Blocks until it is over. False if the peer is stopped in mid-copy, which only the first call waits to learn. */
  wait(): boolean;
  /** Calls back once it is over, from a timer unless it is over now. */
  whenOver(callback: () => void): void;
}

/** A device in another thread or process that works on our `alloc` memory by itself. */
export interface DirectPeer {
  offer(grant: Grant): void;
  hide(grant: Grant): void;
  /** After a barrier, the only visit that may have missed what we changed before it. */
  currentVisit(): Visit | undefined;
  /** Takes in all that the peer has sent. */
  readRing(): void;
}

/** A protection domain, with the regions that peers connected to it may reach directly. */
export class Domain {
  private readonly shared = new Set<Grant>();
  /** With the number of queue pairs that lead to each. */
  private readonly peers = new Map<DirectPeer, number>();

  constructor(readonly id: number) {}

  share(grant: Grant): void {
    this.shared.add(grant);
    for (const peer of this.peers.keys()) peer.offer(grant);
  }

  /** Hides a region from the peers. Returns the visits that may still have its key. */
  unshare(grant: Grant): Visit[] {
    if (!this.shared.delete(grant) || this.peers.size === 0) return [];
    const peers = [...this.peers.keys()];
    for (const peer of peers) peer.hide(grant);
    barrier();
    return peers.flatMap((peer) => peer.currentVisit() ?? []);
  }

  /** Takes in the messages that peers have sent, which may have yet to be copied into a region. */
  readRing(): void {
    for (const peer of this.peers.keys()) peer.readRing();
  }

  admit(peer: DirectPeer): void {
    const queuePairs = this.peers.get(peer) ?? 0;
    this.peers.set(peer, queuePairs + 1);
    if (queuePairs === 0) for (const grant of this.shared) peer.offer(grant);
  }

  dismiss(peer: DirectPeer): void {
    const queuePairs = this.peers.get(peer) ?? 0;
    if (queuePairs > 1) this.peers.set(peer, queuePairs - 1);
    else if (this.peers.delete(peer)) for (const grant of this.shared) peer.hide(grant);
  }
}
