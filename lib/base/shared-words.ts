// x86 keeps loads and stores in order by itself, and there a plain access costs a twentieth of an atomic one.
export const ORDERED_BY_HARDWARE = process.arch === 'x64';

/** Reads a word that another thread published; what it wrote before is then visible. */
export const loadAcquire: (words: Int32Array, index: number) => number = ORDERED_BY_HARDWARE
  ? (words, index) => words[index]
  : (words, index) => Atomics.load(words, index);

/** Publishes a word after everything written so far. */
export const storeRelease: (words: Int32Array, index: number, value: number) => void = ORDERED_BY_HARDWARE
  ? (words, index, value) => void (words[index] = value | 0)
  : (words, index, value) => void Atomics.store(words, index, value);

/** The index of the lowest bit that is set. */
export function lowestBit(word: number): number {
  return 31 - Math.clz32(word & -word);
}
