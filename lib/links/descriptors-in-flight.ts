import { native } from '../base/native.js';
import { reactor } from '../runtime/reactor.js';

/** Parts of RLIMIT_NOFILE: what one socket may have in flight, and all of a thread's together. */
const ONE_SOCKET = 1 / 32;
const ALL_SOCKETS = 1 / 4;
/** What a new link sends: its own segment, the bell, and an arena of each size. */
const LEAST_FOR_ONE = 5;
const MOST_NAMES = 1024;
const SENTINEL_CHECK_US = 100_000;

function shareOfOne(): number {
  return Math.max(LEAST_FOR_ONE, native.descriptorLimit() * ONE_SOCKET);
}

/**
 * Counts the descriptors that we have sent and nobody has read. Once a user has RLIMIT_NOFILE of them, the kernel
 * lets none of that user's processes send another, so a stopped peer must be left only a share.
 */
class DescriptorsInFlight {
  private readonly bySocket = new Map<number, number>();
  private total = 0;
  /** Closing a socket takes nothing back. These were left unread at listeners, by name. */
  private readonly abandoned = new Map<string, number>();
  /**
   * A closed socket cannot tell whether it has been read. So once a listener has half its share, one socket is kept
   * open as a sentinel. Listeners accept in order: when the sentinel has been read, so have those before it.
   */
  private readonly sentinels = new Map<string, { socket: number; descriptors: number }>();
  private readonly sentinelCheck = reactor.timer(() => this.checkSentinels());

  add(socket: number): void {
    this.bySocket.set(socket, (this.bySocket.get(socket) ?? 0) + 1);
    this.total++;
  }

  /** A peer that reads can always be sent one more, whatever the others hold up. */
  hasRoom(socket: number): boolean {
    const unread = this.recount(socket);
    if (unread === 0) return true;
    if (unread >= shareOfOne()) return false;
    const most = native.descriptorLimit() * ALL_SOCKETS;
    if (this.total >= most) for (const other of this.bySocket.keys()) this.recount(other);
    return this.total < most;
  }

  /** Whether a listener is to be treated as if its backlog were full. */
  isClogged(name: string): boolean {
    const unread = this.knownUnread(name);
    return unread > 0 && unread + (this.abandoned.get(name) ?? 0) >= shareOfOne();
  }

  /** Closes a socket. `name` is that of its listener, if it was we who connected. */
  close(socket: number, name: string | undefined): void {
    const unread = this.recount(socket);
    this.forget(socket);
    if (name === undefined || unread === 0) reactor.close(socket);
    else this.abandon(socket, name, unread);
  }

  private abandon(socket: number, name: string, unread: number): void {
    const descriptors = (this.abandoned.get(name) ?? 0) + unread;
    this.abandoned.delete(name);
    if (descriptors >= shareOfOne() / 2 && this.knownUnread(name) === 0) {
      reactor.unwatch(socket);
      native.channelShutDown(socket);
      this.sentinels.set(name, { socket, descriptors });
      this.sentinelCheck.start(SENTINEL_CHECK_US);
      return;
    }
    reactor.close(socket);
    this.abandoned.set(name, descriptors);
    const [oldest] = this.abandoned.keys();
    if (this.abandoned.size > MOST_NAMES) this.abandoned.delete(oldest);
  }

  /** The descriptors up to a listener's sentinel, while that is unread. */
  private knownUnread(name: string): number {
    const sentinel = this.sentinels.get(name);
    if (sentinel === undefined) return 0;
    if (native.channelHasUnread(sentinel.socket)) return sentinel.descriptors;
    this.sentinels.delete(name);
    native.close(sentinel.socket);
    return 0;
  }

  private checkSentinels(): void {
    for (const name of this.sentinels.keys())
      if (this.knownUnread(name) > 0) this.sentinelCheck.start(SENTINEL_CHECK_US);
  }

  /** The kernel tells only whether all has been read, so this is an upper bound. */
  private recount(socket: number): number {
    if (this.bySocket.has(socket) && !native.channelHasUnread(socket)) this.forget(socket);
    return this.bySocket.get(socket) ?? 0;
  }

  private forget(socket: number): void {
    this.total -= this.bySocket.get(socket) ?? 0;
    this.bySocket.delete(socket);
  }
}

export const descriptorsInFlight = new DescriptorsInFlight();
