import { native } from '../base/native.js';
import { reactor } from '../runtime/reactor.js';

/** Parts of RLIMIT_NOFILE: what one socket may have in flight, and all of a thread's together. */
const ONE_SOCKET = 1 / 32;
const ALL_SOCKETS = 1 / 4;
/** A link's own segment and an arena of each size. */
const LEAST_FOR_ONE = 4;
const MOST_NAMES = 1024;
const CLOG_CHECK_US = 100_000;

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
  /** The last socket to each listener that has its share. It is kept to see when the listener reads again. */
  private readonly clogged = new Map<string, number>();
  private readonly clogCheck = reactor.timer(() => this.checkClogged());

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
    const socket = this.clogged.get(name);
    if (socket === undefined) return false;
    if (native.channelHasUnread(socket)) return true;
    this.clogged.delete(name);
    native.close(socket);
    return false;
  }

  /** Closes a socket. `name` is that of its listener, if it was we who connected. */
  close(socket: number, name: string | undefined): void {
    const unread = this.recount(socket);
    this.forget(socket);
    if (name === undefined || !this.abandon(name, unread) || this.clogged.has(name)) {
      reactor.close(socket);
      return;
    }
    reactor.unwatch(socket);
    native.channelShutDown(socket);
    this.clogged.set(name, socket);
    this.clogCheck.start(CLOG_CHECK_US);
  }

  /** True when the listener has its share. */
  private abandon(name: string, unread: number): boolean {
    if (unread === 0) return false;
    const count = (this.abandoned.get(name) ?? 0) + unread;
    this.abandoned.delete(name);
    if (count >= shareOfOne()) return true;
    this.abandoned.set(name, count);
    const [oldest] = this.abandoned.keys();
    if (this.abandoned.size > MOST_NAMES) this.abandoned.delete(oldest);
    return false;
  }

  private checkClogged(): void {
    for (const name of this.clogged.keys()) if (this.isClogged(name)) this.clogCheck.start(CLOG_CHECK_US);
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
