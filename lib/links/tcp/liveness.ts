import { native } from '../../base/native.js';

/** How soon a vanished host is noticed, in milliseconds. 0 is never. */
export interface Timeouts {
  keepAlive: number;
  peerTimeout: number;
}

export const enum TcpState {
  QUEUED_BYTES,
  UNANSWERED_SEGMENTS,
  UNANSWERED_PROBES,
  SINCE_ACK_MS,
  SINCE_SEND_MS,
  LEAST_ROUND_TRIP_US,
  WORDS,
}

/** The kernel's limits. */
const MOST_SECONDS = 32_767;
const MOST_PROBES = 127;
const PAUSE_MS = { least: 1000, most: 120_000 };

const state = new Int32Array(TcpState.WORDS);

/** Good until the next call. */
export function stateOf(fd: number): Int32Array {
  native.tcpState(fd, state);
  return state;
}

function clamp(value: number, least: number, most: number): number {
  return Math.min(Math.max(Math.floor(value), least), most);
}

/** For `tcpDuplicate`: how the kernel watches a connection that has nothing to send. */
export function probing({ keepAlive, peerTimeout }: Timeouts): [number, number, number, number] {
  const idle = keepAlive === 0 ? 0 : clamp(keepAlive / 1000, 1, MOST_SECONDS);
  if (peerTimeout === 0) return [idle, idle, MOST_PROBES, 0];
  const interval = clamp(peerTimeout / 8000, 1, MOST_SECONDS);
  // The kernel's timers fire up to an eighth late.
  const count = clamp(((keepAlive + peerTimeout) / 1125 - idle) / interval, 1, MOST_PROBES);
  return [idle, interval, count, clamp(peerTimeout / 4, PAUSE_MS.least, PAUSE_MS.most)];
}

/**
 * Watches a connection that has bytes to send, where keep-alive does not apply. `TCP_USER_TIMEOUT` will not do: it
 * also ends a connection whose peer lives and keeps its window closed.
 */
export class Liveness {
  /** Since when every look has found the kernel waiting for an answer. */
  private waitingSinceMs = Infinity;

  constructor(private readonly timeouts: Timeouts) {}

  get periodUs(): number {
    return clamp((this.timeouts.peerTimeout || Infinity) / 8, 10, 500) * 1000;
  }

  hasVanished(now: Int32Array, nowMs: number): boolean {
    const { keepAlive, peerTimeout } = this.timeouts;
    const silentMs = now[TcpState.SINCE_ACK_MS];
    const sent = now[TcpState.UNANSWERED_SEGMENTS] > 0 && now[TcpState.SINCE_SEND_MS] <= silentMs;
    if (peerTimeout === 0 || !(sent || now[TcpState.UNANSWERED_PROBES] > 0)) {
      this.waitingSinceMs = Infinity;
      return false;
    }
    // An answer since the last look starts the wait anew.
    this.waitingSinceMs = Math.max(Math.min(this.waitingSinceMs, nowMs), nowMs - silentMs);
    const waitedMs = nowMs - this.waitingSinceMs;
    // Keep-alive has been asking in the silence before we sent.
    const wasProbed = sent && keepAlive > 0 && waitedMs > 0;
    return waitedMs >= peerTimeout || (wasProbed && silentMs >= Math.max(keepAlive, 1000) + peerTimeout);
  }
}
