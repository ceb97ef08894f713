import { bufferOrThrow } from '../../base/errors.js';
import type { Permit } from '../memory/permit.js';
import type { Row } from '../memory/rows.js';
import { RangeList, type Range } from '../memory/range.js';
import { loadAcquire, storeRelease } from '../../base/shared-words.js';

/** Word offsets. Each writer has a pair of cache lines to itself; the first pair is the link's. */
const enum RingWord {
  /** Written by the owner. */
  POSTED = 32,
  /** Written by whoever carries out requests: the owner, or a direct peer. */
  TAKEN = 64,
  EXPECTED_PSN = 65,
  ENTRIES = 96,
}

/** Where a requester finds the receive that its message would take. */
export interface ReceiveSource {
  /** What `peek` has read. */
  readonly oldest: RangeList;
  /** False if there is no receive. */
  peek(): boolean;
}

/** The power of two that holds this many. */
export function slotsFor(depth: number): number {
  return depth <= 1 ? 1 : 1 << (32 - Math.clz32(depth - 1));
}

/**
 * Posted receives in flat memory, which a peer on this host can read. An entry is 16 bytes: f64 address, u32
 * length, i32 key. The first entries of all receives lie together, then all second ones, and so on, so that
 * four plain receives share a cache line. An entry that has a successor stores its address as -1 - address.
 */
export class ReceiveRing implements ReceiveSource {
  readonly oldest = new RangeList();
  readonly words: Int32Array;
  private readonly addresses: Float64Array;
  readonly slots: number;
  /** For a direct peer: called when it learns of more receives, before it reads them. */
  onPosted: (() => void) | undefined = undefined;
  /** Saves a look at the owner's cache line while receives are known to be there. */
  private knownPosted: number;

  static bytesFor(depth: number, maxSge: number): number {
    return RingWord.ENTRIES * 4 + slotsFor(depth) * Math.max(maxSge, 1) * 16;
  }

  constructor(
    readonly depth: number,
    readonly maxSge: number,
    readonly buffer = bufferOrThrow(ReceiveRing.bytesFor(depth, maxSge), 'a receive queue'),
  ) {
    this.words = new Int32Array(buffer);
    this.addresses = new Float64Array(buffer);
    this.slots = slotsFor(depth);
    this.knownPosted = this.words[RingWord.TAKEN];
  }

  get expectedPsn(): number {
    return this.words[RingWord.EXPECTED_PSN];
  }

  set expectedPsn(psn: number) {
    this.words[RingWord.EXPECTED_PSN] = psn & 0xffffff;
  }

  write(index: number, list: RangeList): void {
    const at = RingWord.ENTRIES + ((index & (this.slots - 1)) << 2);
    const { first } = list;
    if (list.count === 1) this.writeEntry(at, first.addr, first.length, first.key);
    else this.writeChain(at, list);
  }

  publish(posted: number): void {
    storeRelease(this.words, RingWord.POSTED, posted);
  }

  read(index: number, into: RangeList): void {
    const { words, addresses } = this;
    let at = RingWord.ENTRIES + ((index & (this.slots - 1)) << 2);
    let count = 0;
    let bytes = 0;
    for (let range: Range = into.first; ; range = range.extend(), at += this.slots << 2) {
      const address = Math.floor(addresses[at >> 1]); // a peer may have written anything
      const length = words[at + 2] >>> 0;
      if (length === 0) break;
      range.addr = address < 0 ? -1 - address : address;
      range.length = length;
      range.key = words[at + 3];
      bytes += length;
      if (++count >= this.maxSge || address >= 0) break;
    }
    into.count = count;
    into.bytes = bytes;
  }

  /**
   * Finds each row's place in the receives from `index` on. Returns how many have one: it stops at a receive that is too
   * short, or is not one entry under the permit.
   */
  locateRows(index: number, permit: Permit, first: Row, rows: number): number {
    const { words, addresses } = this;
    const mask = this.slots - 1;
    let count = 0;
    for (let row = first; count < rows; count++, row = row.next) {
      const at = RingWord.ENTRIES + (((index + count) & mask) << 2);
      const key = words[at + 3];
      const length = words[at + 2];
      const address = addresses[at >> 1];
      if (key !== permit.key && (count !== 0 || !permit.takes(key))) break;
      const offset = (address - permit.start) | 0;
      if (row.bytes > length || permit.start + offset !== address) break;
      if (offset < 0 || offset > ((permit.length - length) | 0)) break;
      row.target = (offset + permit.offset) | 0;
    }
    return count;
  }

  get taken(): number {
    return this.words[RingWord.TAKEN];
  }

  /** How many of `wanted` receives there are, as a direct peer sees it: by the ring's own counts. */
  available(wanted: number): number {
    const known = (this.knownPosted - this.taken) | 0;
    // Packets take receives without coming here, and after 2^31 of those an old count seems to be ahead.
    return known >= wanted && known <= this.slots ? wanted : Math.min(wanted, this.readPosted());
  }

  peek(): boolean {
    if (this.available(1) === 0) return false;
    this.read(this.taken, this.oldest);
    return true;
  }

  /** Takes the oldest receives. */
  take(count = 1): void {
    this.words[RingWord.TAKEN] += count;
  }

  /** Empties the ring, to go on at `index`. */
  restart(index: number): void {
    this.words[RingWord.TAKEN] = this.words[RingWord.POSTED] = this.knownPosted = index;
  }

  private readPosted(): number {
    this.knownPosted = loadAcquire(this.words, RingWord.POSTED);
    this.onPosted?.();
    return Math.max(0, (this.knownPosted - this.taken) | 0);
  }

  private writeEntry(at: number, address: number, length: number, key: number): void {
    const { words } = this;
    words[at + 3] = key | 0;
    words[at + 2] = length | 0;
    this.addresses[at >> 1] = address;
  }

  private writeChain(start: number, list: RangeList): void {
    let range = list.first;
    let at = start;
    for (let left = list.count; left > 1; left--, range = range.extend(), at += this.slots << 2)
      this.writeEntry(at, -1 - range.addr, range.length, range.key);
    this.writeEntry(at, range.addr, list.count === 0 ? 0 : range.length, range.key);
  }
}
