import { type NetworkSource, reactor } from '../../runtime/reactor.js';
import { IdleQueue } from '../idle-queue.js';

/** Stands for all the TCP links of a thread, so that what a waiter spends on them does not grow with their number. */
class TcpPoller implements NetworkSource {
  private readonly links = new Set<NetworkSource>();
  /** Those with an acknowledgement that waits for a reply, or in a run of sends. */
  private readonly active = new IdleQueue();

  /** Has a spinning waiter read the link. */
  add(link: NetworkSource): void {
    if (this.links.add(link).size === 1) reactor.addNetworkSource(this);
  }

  remove(link: NetworkSource): void {
    if (this.links.delete(link) && this.links.size === 0) reactor.removeSource(this);
  }

  /** Calls the link's `onIdle` once its owner has nothing more to do. */
  awaitIdle(link: NetworkSource): void {
    this.active.add(link);
  }

  progress(): void {
    // For a lone socket, a hit takes one system call less without epoll.
    if (this.links.size > 1) reactor.serve('network');
    else for (const link of this.links) link.progress();
  }

  onIdle(): void {
    this.active.run();
  }
}

export const tcpPoller = new TcpPoller();
