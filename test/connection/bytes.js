import { createHash } from 'node:crypto';

/** Of prime length, so that a piece in the wrong place shows. */
const NOISE = createHash('shake128', { outputLength: 1_000_003 }).update('').digest();

/** Bytes that differ with `seed`. */
export function pattern(length, seed) {
  const turn = (seed * 7919) % NOISE.length;
  const unit = Buffer.concat([NOISE.subarray(turn, turn + length), NOISE], Math.min(length, NOISE.length));
  return length === unit.length ? unit : Buffer.allocUnsafe(length).fill(unit);
}

export function blockFor(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}
