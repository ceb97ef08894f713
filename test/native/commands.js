import { native } from '../../dist/base/native.js';

export const [COPY, ORDERED, STAGING, FETCH_ADD, COMPARE_SWAP] = [0, 1, 2, 3, 4];
export const KiB = 1024;
export const MiB = 1024 * KiB;

export const words = new Int32Array(native.copyQueue);
const doubles = new Float64Array(native.copyQueue);
const longs = new BigUint64Array(native.copyQueue);
let cells = 1;

/** Queues a command. A span is `[slot, offset, length]`. */
export function queue(operation, sources, targets, bytes, operands) {
  words.set([operation, sources.length, targets.length, bytes], 4 * cells++);
  for (const [slot, offset, length] of [...sources, ...targets]) {
    words.set([slot, length], 4 * cells);
    doubles[2 * cells++ + 1] = offset;
  }
  if (operands) longs.set(operands, 2 * cells++);
}

/** Runs what is queued and returns how many commands were refused. */
export function ring(policy = -1, cellsInUse = cells) {
  words.set([cellsInUse, policy, 0]);
  cells = 1;
  native.doorbell();
  return words[2];
}

export function pinned(bytes, stable = false) {
  const place = new Float64Array(3);
  const slot = native.pin(bytes, stable, place);
  const [segment, segmentOffset, pageOffset] = place;
  return { bytes, slot, segment, segmentOffset, pageOffset };
}

export function allocated(length, alone = false) {
  return pinned(new Uint8Array(native.alloc(length, alone)));
}

export function createPolicy(mode, { threshold = 80, period = 256, kernel, llcBytes = 0 } = {}) {
  return native.createPolicy(mode, threshold, period, kernel ?? native.cpuInfo().kernels[0], llcBytes);
}

/** Fills `bytes` with noise that depends only on `seed`. */
export function scramble(bytes, seed) {
  let state = seed;
  for (let i = 0; i < bytes.length; i++) {
    state = (Math.imul(state, 1664525) + 1013904223) | 0;
    bytes[i] = state >>> 24;
  }
  return bytes;
}

/** Where two arrays first differ, or -1. */
export function firstDifference(actual, expected) {
  return Buffer.compare(actual, expected) === 0 ? -1 : actual.findIndex((byte, i) => byte !== expected[i]);
}
