import type { Grant } from './grant.js';

/** A device in another thread or process that works on our `alloc` memory by itself. */
export interface DirectPeer {
  offer(grant: Grant): void;
  /** False if the peer is stopped in mid-copy (LB-4). */
  revoke(grant: Grant): boolean;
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

  /** When this returns true, no peer touches the memory again. */
  unshare(grant: Grant): boolean {
    if (!this.shared.delete(grant)) return true;
    if ([...this.peers.keys()].every((peer) => peer.revoke(grant))) return true;
    this.share(grant);
    return false;
  }

  admit(peer: DirectPeer): void {
    const queuePairs = this.peers.get(peer) ?? 0;
    this.peers.set(peer, queuePairs + 1);
    if (queuePairs === 0) for (const grant of this.shared) peer.offer(grant);
  }

  /** Returns the grants that the peer has no way to any more. */
  dismiss(peer: DirectPeer): Iterable<Grant> {
    const queuePairs = this.peers.get(peer) ?? 0;
    if (queuePairs > 1) this.peers.set(peer, queuePairs - 1);
    else this.peers.delete(peer);
    return queuePairs > 1 ? [] : this.shared;
  }
}
