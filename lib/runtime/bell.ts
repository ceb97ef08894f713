// Shared memory in which a thread's peers say that they have news, so that it need not look at each of them. Every
// link has one bit. Bit k of the root word stands for words k, k + 32, k + 64 and so on of those bits. Both sides use
// only atomic operations.

import { lowestBit } from '../base/shared-words.js';

const enum BellWord {
  ROOT = 0,
  /** 1 while the owner may sit in its event loop, where only a socket wakes it. */
  ASLEEP = 1,
  LINKS = 32,
}

export const MAX_LINKS = 0x10000;
export const BELL_BYTES = BellWord.LINKS * 4 + MAX_LINKS / 8;

/** A peer's side. Returns whether the owner also has to be woken. */
export function ringBell(words: Int32Array, link: number): boolean {
  const index = link >> 5;
  Atomics.or(words, BellWord.LINKS + index, 1 << (link & 31));
  Atomics.or(words, BellWord.ROOT, 1 << (index & 31));
  return Atomics.load(words, BellWord.ASLEEP) !== 0;
}

/** The owner's side. */
export class Bell {
  private readonly words: Int32Array;

  constructor(readonly buffer: ArrayBuffer) {
    this.words = new Int32Array(buffer);
    this.showAsleep(true);
  }

  /** A plain load. Its answer may be late, except after `showAsleep`. */
  get hasRung(): boolean {
    return this.words[BellWord.ROOT] !== 0;
  }

  showAsleep(asleep: boolean): void {
    Atomics.store(this.words, BellWord.ASLEEP, asleep ? 1 : 0);
    // The exchange orders that store before `hasRung` on arm64 too.
    Atomics.or(this.words, BellWord.ROOT, 0);
  }

  /** Clears the bits of the first `links` links, and calls back for each that was set. */
  answer(links: number, onRung: (link: number) => void): void {
    const { words } = this;
    for (let groups = Atomics.exchange(words, BellWord.ROOT, 0); groups !== 0; groups &= groups - 1) {
      for (let index = lowestBit(groups); index << 5 < links; index += 32) {
        for (let bits = Atomics.exchange(words, BellWord.LINKS + index, 0); bits !== 0; bits &= bits - 1)
          onRung((index << 5) | lowestBit(bits));
      }
    }
  }
}
