// The keys that a peer may use directly: plain regions in `alloc` memory, and other ones that keep taking its messages.
// Entries are found by the key's slot.

import { Access } from '../../base/constants.js';
import { Grant, Right } from '../../core/memory/grant.js';
import { ALWAYS_THERE, Memory, UNPINNED } from '../../core/memory/memory.js';
import { loadAcquire, storeRelease } from '../../base/shared-words.js';
import { Segment } from './layout.js';

const enum Entry {
  KEY,
  PD,
  RIGHTS,
  SEGMENT,
  // These count in doubles.
  START = 2,
  LENGTH,
  OFFSET,
}

const DIRECT_RIGHTS =
  Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC | Right.GATHER;

/** Stands for the bytes of a peer's ordinary buffer. We can check a receive there, but only the peer can fill it. */
export const AT_OWNER = new Memory(ALWAYS_THERE, 0, UNPINNED);

export class SharedKeys {
  private readonly words: Int32Array;
  private readonly doubles: Float64Array;

  constructor(segment: ArrayBuffer) {
    this.words = new Int32Array(segment);
    this.doubles = new Float64Array(segment);
  }

  show(slot: number, grant: Grant): void {
    const { words, doubles } = this;
    const at = wordOf(slot);
    words[at + Entry.PD] = grant.pd;
    words[at + Entry.RIGHTS] = grant.rights;
    words[at + Entry.SEGMENT] = grant.memory.segment;
    doubles[at / 2 + Entry.START] = grant.start;
    doubles[at / 2 + Entry.LENGTH] = grant.length;
    doubles[at / 2 + Entry.OFFSET] = grant.memory.segmentOffset;
    storeRelease(words, at + Entry.KEY, grant.key);
  }

  hide(slot: number): void {
    storeRelease(this.words, wordOf(slot) + Entry.KEY, 0);
  }

  /** Reads a peer's entry, and believes none that reaches outside its segment. */
  read(slot: number, key: number, segments: Map<number, Memory>): Grant | undefined {
    const { words, doubles } = this;
    const at = wordOf(slot);
    if (key === 0 || loadAcquire(words, at + Entry.KEY) !== key) return undefined;
    const segment = words[at + Entry.SEGMENT];
    const memory = segment === 0 ? AT_OWNER : segments.get(segment);
    const [start, length, offset] = doubles.subarray(at / 2 + Entry.START, at / 2 + Entry.OFFSET + 1);
    const sane = [start, length, offset].every((value) => Number.isSafeInteger(value) && value >= 0);
    if (memory === undefined || !sane || (segment !== 0 && offset + length > memory.length)) return undefined;
    const grant = new Grant('region', words[at + Entry.PD]);
    const rights = words[at + Entry.RIGHTS] & (segment === 0 ? Right.SCATTER : DIRECT_RIGHTS);
    grant.key = key;
    grant.cover(memory, offset, start, length, rights);
    return grant;
  }
}

function wordOf(slot: number): number {
  return (Segment.KEYS_AT + slot * Segment.KEY_BYTES) >> 2;
}
