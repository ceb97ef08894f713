// How long a cache line takes from one of the two cores to the other, in nanoseconds.
import { startThread } from '../harness/actors.js';

const STOP = -1;
const RALLIES = 2000;
const SAMPLES = 7;

const word = new Int32Array(new SharedArrayBuffer(4));
let peer;

function answer(shared) {
  for (let seen = 0; seen !== STOP; seen = Atomics.load(shared, 0)) {
    if (seen & 1) Atomics.store(shared, 0, seen + 1);
  }
}

/** The leader writes odd numbers and this answers with the next even one. */
export const echo = (shared) => answer(shared);

function rally() {
  const startMs = performance.now();
  for (let i = 0, value = word[0]; i < RALLIES; i++, value += 2) {
    Atomics.store(word, 0, value + 1);
    while (Atomics.load(word, 0) !== value + 2);
  }
  return ((performance.now() - startMs) * 1e6) / RALLIES / 2;
}

/** Takes a few milliseconds, and leaves both cores idle. */
export async function probe() {
  word[0] = 0;
  const echoed = peer.call('echo', word);
  const samples = Array.from({ length: SAMPLES }, rally);
  Atomics.store(word, 0, STOP);
  await echoed;
  return Math.min(...samples);
}

export async function start(cpu) {
  peer = startThread('core-latency', cpu);
  await peer.call('echo', new Int32Array([STOP]));
  // Until both loops are compiled.
  for (let round = 0; round < 10; round++) await probe();
}
