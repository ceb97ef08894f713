import { readFileSync } from 'node:fs';
import { descriptorOrThrow, orThrow, VerbsError } from '../../base/errors.js';
import { native } from '../../base/native.js';
import type { Mr } from '../../verbs/objects.js';
import { MMINFO, RingWord } from '../abi/verbs.js';

/** `ulimit -f`, which holds for files in memory too. */
const FILE_LIMIT = Number(
  /^Max file size +(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1] ?? Infinity,
);
/** No place is given out twice, so a program that keeps a stale mapping harms nothing. */
const FILE_BYTES = Math.min(2 ** 52, FILE_LIMIT);
/** A multiple of every page size. */
const ALIGNMENT = 1 << 16;

function log2Above(value: number): number {
  return 32 - Math.clz32(value - 1);
}

/** The file that holds one context's rings. The provider maps them from it as it would from the device node. */
export class RingFile {
  readonly fd = descriptorOrThrow(native.createSparseFile(FILE_BYTES), 'make a file for queues');
  private used = 0;

  /** A ring that holds at least `capacity` entries. */
  makeRing(capacity: number, entryBytes: number): Ring {
    const log2Slots = log2Above(Math.max(capacity, 1) + 1);
    const log2EntryBytes = log2Above(entryBytes);
    const bytes = Math.ceil((RingWord.ENTRIES * 4 + 2 ** (log2Slots + log2EntryBytes)) / 4096) * 4096;
    const offset = this.used;
    if (offset + bytes > FILE_BYTES)
      throw new VerbsError(
        'ENOMEM',
        `the context's queues, past and present, exceed the device's file size limit (ulimit -f) of ${FILE_BYTES} bytes`,
      );
    const buffer = orThrow(native.mapSparseFile(this.fd, offset, bytes), 'map a queue');
    this.used += Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
    return new Ring(this, offset, buffer, 2 ** log2Slots - 1, log2EntryBytes - 2);
  }

  close(): void {
    native.close(this.fd);
  }
}

/**
 * One of the rxe provider's rings. The program can write anything anywhere in it, so its shape and our own index
 * are kept here, and the program's index is masked.
 */
export class Ring {
  readonly words: Int32Array;

  constructor(
    private readonly file: RingFile,
    private readonly offset: number,
    readonly buffer: ArrayBuffer,
    /** Also how many entries it holds. */
    readonly mask: number,
    private readonly log2EntryWords: number,
  ) {
    this.words = new Int32Array(buffer);
    this.words[RingWord.LOG2_ENTRY_BYTES] = log2EntryWords + 2;
    this.words[RingWord.INDEX_MASK] = mask;
  }

  get mminfo(): Buffer {
    return MMINFO.encode({ offset: this.offset, size: this.buffer.byteLength });
  }

  get producer(): number {
    return Atomics.load(this.words, RingWord.PRODUCER) & this.mask;
  }

  set producer(index: number) {
    Atomics.store(this.words, RingWord.PRODUCER, index);
  }

  get consumer(): number {
    return Atomics.load(this.words, RingWord.CONSUMER) & this.mask;
  }

  set consumer(index: number) {
    Atomics.store(this.words, RingWord.CONSUMER, index);
  }

  /** The first word of an entry. */
  at(index: number): number {
    return RingWord.ENTRIES + ((index & this.mask) << this.log2EntryWords);
  }

  /** Fills this new ring with entries of another, and frees that. */
  takeOver(old: Ring, first: number, count: number): void {
    for (let index = 0; index < count; index++) {
      const from = old.at(first + index);
      this.words.set(old.words.subarray(from, from + (1 << this.log2EntryWords)), this.at(index));
    }
    this.producer = count;
    old.free();
  }

  free(): void {
    native.punchSparseFile(this.file.fd, this.offset, this.buffer.byteLength);
  }
}

/** The low 53 bits of the 64-bit number at a word, which is how an `Sge` names an address. */
export function addressAt(words: Int32Array, at: number): number {
  return (words[at + 1] & 0x1fffff) * 2 ** 32 + (words[at] >>> 0);
}

export interface Regions {
  regionWithKey(lkey: number): Mr | undefined;
}

/** As `addressAt`, for an address in a region. If the top 11 bits are not its iova's, the result lies far outside it. */
export function addressIn(region: Mr | undefined, words: Int32Array, at: number): number {
  if (region === undefined || region.grant.startTop === words[at + 1] >>> 21) return addressAt(words, at);
  const { start } = region.grant;
  return start < 2 ** 52 ? start + 2 ** 52 : start - 2 ** 52;
}

/** Immediate data lies in the rings in network order. */
export function swapBytes(word: number): number {
  return (word << 24) | ((word & 0xff00) << 8) | ((word >> 8) & 0xff00) | (word >>> 24);
}
