// A ring with one writer and one reader. Records take multiples of 16 bytes and start with a word that is not
// zero. The writer clears the word behind its last record and then stores the first record's word, so the
// reader polls the very cache line that brings the news.

import { loadAcquire, storeRelease } from '../../base/shared-words.js';
import { Segment } from './layout.js';

/** The low byte of a record's first word. */
export const enum RingRecord {
  /** | bytes << 8; traffic class | hop limit << 8 | `SHIFTED`; the packet */
  PACKET = 1,
  /** The same, with the group's GID before the packet. */
  GROUP_PACKET,
  /** | the completion's summary | repeats; QP number; bytes; immediate data. The sender has filled the receive itself. */
  RECEIVED,
  /** The same without repeats, and then the payload, which the owner copies into the receive. */
  INLINE,
  /** | bytes << 8; QP number; the reason for the NAK that follows, in Latin-1 */
  REASON,
  /** Go on at the start. */
  WRAP,
  KIND = 0xff,
  /** The packet starts 4 bytes later, so that its payload is aligned. */
  SHIFTED = 1 << 16,
  /** Five bits say how many more receives, just like this one, the record stands for. */
  REPEATS_SHIFT = 25,
  /** Of `RECEIVED` and `INLINE`. */
  HEADER_BYTES = 16,
  MOST_INLINE_BYTES = 65_536,
}

export const RING_BYTES: number = Segment.RING_BYTES;
/** Writer and reader hand over this much at a time, so that both copy at once. */
export const STRIDE_BYTES = 32_768;
/** Where a packet lies in its record. */
export const PACKET_AT = 8;
export const GROUP_PACKET_AT = PACKET_AT + 16;
/** Beyond what the reader's core fetches by itself. */
const CLAIM_AHEAD = 8192;
const CLAIM_BYTES = 4096;
const MASK = Segment.RING_BYTES - 1;

export function recordBytes(contentBytes: number): number {
  return (contentBytes + 15) & ~15;
}

function wordAt(position: number): number {
  return (Segment.RING_AT + (position & MASK)) >> 2;
}

export class RingWriter {
  /** In bytes since the start, on 32 bits. */
  position = 0;
  private published = 0;
  private firstWord = 0;
  private claimedAt = 0;
  /** The reader's position when we last looked. */
  consumed = 0;

  constructor(private readonly words: Int32Array) {}

  get unpublishedBytes(): number {
    return (this.position - this.published) | 0;
  }

  /** Allows for a wrap, and for the cleared word. */
  fits(bytes: number): boolean {
    const used = (this.position - this.consumed) | 0;
    return used >= 0 && used + 2 * bytes + 16 <= RING_BYTES;
  }

  /** Returns the index of the record's first word. */
  add(firstWord: number, bytes: number): number {
    const toEnd = Segment.RING_BYTES - (this.position & MASK);
    if (bytes > toEnd) this.append(RingRecord.WRAP, toEnd);
    return this.append(firstWord, bytes);
  }

  private append(firstWord: number, bytes: number): number {
    const at = wordAt(this.position);
    if (this.position === this.published) this.firstWord = firstWord;
    else this.words[at] = firstWord;
    this.position = (this.position + bytes) | 0;
    return at;
  }

  /** Adds a `RECEIVED` or an `INLINE` record. Returns the offset of its payload. */
  addCompletion(firstWord: number, size: number, qpn: number, bytes: number, immediate: number): number {
    const { words } = this;
    const at = this.add(firstWord, size);
    words[at + 3] = immediate | 0;
    words[at + 2] = bytes | 0;
    words[at + 1] = qpn | 0;
    return (at << 2) + RingRecord.HEADER_BYTES;
  }

  /**
   * Takes the cache lines that a stream will reach soon from the reader, all at once. One by one, each would stall the
   * writer. The caller has seen to it that half of the ring is free.
   */
  claimAhead(): void {
    const { words, position } = this;
    if (((position - this.claimedAt) | 0) < CLAIM_BYTES) return;
    this.claimedAt = position;
    const at = wordAt((position + CLAIM_AHEAD) | 0);
    words.fill(0, at, at + (CLAIM_BYTES >> 2));
  }

  /** False if there was nothing to publish. */
  publish(): boolean {
    if (this.position === this.published) return false;
    this.words[wordAt(this.position)] = 0;
    storeRelease(this.words, wordAt(this.published), this.firstWord);
    this.published = this.position;
    return true;
  }
}

export class RingReader {
  position = 0;

  constructor(readonly words: Int32Array) {}

  /** The index of the next record's first word. */
  get at(): number {
    return wordAt(this.position);
  }

  get bytesToEnd(): number {
    return Segment.RING_BYTES - (this.position & MASK);
  }

  /** The next record's first word, or 0. */
  peek(): number {
    return loadAcquire(this.words, this.at);
  }

  skip(bytes: number): void {
    this.position = (this.position + bytes) | 0;
  }
}
