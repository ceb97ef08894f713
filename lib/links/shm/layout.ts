// What two devices on one host agree on. Any change here, or to a receive ring's layout, raises the version.

import { Gid } from '../../base/gid.js';
import { KeyLayout } from '../../core/memory/keys.js';
import type { Runtime } from '../../core/runtime.js';

export const LAYOUT_VERSION = 2;

/**
 * Each side of a link makes one segment: these words, its shared keys, and the ring that carries its packets. Only
 * the words from `VISIT` to `MAPPED` are written by the peer. Words that change at different times have a pair of cache lines each.
 */
export const enum LinkWord {
  /** 1 while the owner looks at the peer's ring by itself. Otherwise the peer rings its bell. */
  POLLED = 0,
  /** Messages sent on the socket, other than wake-ups. */
  SOCKET_MESSAGES = 1,
  /** Raised when a key is withdrawn. 0 once the owner has given the link up, and with it every key. */
  KEYS_VERSION = 2,
  /** The owner has packets that did not fit, and wants to be woken when the ring drains. */
  WANTS_ROOM = 3,
  /** The owner has mapped the peer's bell. */
  HAS_BELL = 4,
  /** Odd while the peer works on the owner's memory. It lies here, since the owner may fail to map the peer's. */
  VISIT = 32,
  /** The owner's queue pair that the visit is for. */
  VISITED_QPN = 33,
  /** The peer has rung the bell, and the owner has not looked since. The bell's bit cannot say so: links reuse it. */
  RUNG = 34,
  /** The peer has mapped this segment, so its own greeting waits in the socket. */
  MAPPED = 35,
  /** How far the owner has read the peer's ring. */
  CONSUMED = 64,
  /** How often the owner has found no receive at its peer, each of which stands for an RNR NAK. */
  RNR_NAKS = 96,
}

export const enum Segment {
  KEYS_AT = 4096,
  KEY_BYTES = 40,
  RING_AT = KEYS_AT + KeyLayout.SLOTS * KEY_BYTES,
  RING_BYTES = 1 << 20,
  BYTES = RING_AT + RING_BYTES,
}

/** A wake-up on the socket is known by its length, so that it needs no decoding. */
export const WAKE_BYTES = 1;

/** What else the socket carries: ten words, of which the first is one of these. */
export const enum SocketMessage {
  /** version, GID (4), key disguise, has membarrier; with the link's segment */
  HELLO = 1,
  /** segment; with its descriptor */
  SEGMENT,
  /** segment */
  SEGMENT_GONE,
  /** number, type, protection domain, has an SRQ, segment, offset, depth, max_sge, the peer's number */
  QUEUE_PAIR,
  /** number */
  QUEUE_PAIR_GONE,
  /** the link's bit; with the segment of the thread's bell */
  BELL,
  WORDS = 10,
}

export function kindOf(message: Int32Array | undefined): SocketMessage | undefined {
  // oxlint-disable-next-line typescript/no-unsafe-enum-assignment -- any other number matches no kind
  return message?.[0];
}

/** fd53:5244:VVVV::/48, a unique local prefix. The other 80 bits are random. */
const PREFIX_WORD = 0x445253fd;

/** The version is big-endian in the GID. */
function swapLowBytes(word: number): number {
  return ((word & 0xff) << 8) | ((word >> 8) & 0xff);
}

export function randomHostGid(runtime: Runtime): Gid {
  const versioned = (runtime.random32() & ~0xffff) | swapLowBytes(LAYOUT_VERSION);
  return new Gid(PREFIX_WORD, versioned, runtime.random32() | 0, runtime.random32() | 0);
}

export function isHostGid(gid: Gid): boolean {
  return gid.word0 === PREFIX_WORD;
}

export function layoutVersionOf(gid: Gid): number {
  return swapLowBytes(gid.word1);
}

/** Abstract, so that nothing is left to clean up after a kill. */
export function socketNameOf(gid: Gid): string {
  return `\0soft-rdma/${gid.toString()}`;
}
