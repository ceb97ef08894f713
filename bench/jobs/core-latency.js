// How long a cache line takes from one of the two cores to the other, in nanoseconds.
import { startThread } from '../harness/actors.js';
import { rateOf } from '../harness/timing.js';

const STOP = -1;
const TIMING = { warmSeconds: 0.02, seconds: 0.02 };

/** The leader writes odd numbers and this answers with the next even one. */
export function echo(word) {
  setImmediate(() => {
    for (let seen = 0; seen !== STOP; seen = Atomics.load(word, 0)) {
      if (seen & 1) Atomics.store(word, 0, seen + 1);
    }
  });
}

export async function measure({ cpus }) {
  const word = new Int32Array(new SharedArrayBuffer(4));
  const peer = startThread('core-latency', cpus[1]);
  await peer.call('echo', word);
  const rally = (count) => {
    for (let i = 0, value = word[0]; i < count; i++, value += 2) {
      Atomics.store(word, 0, value + 1);
      while (Atomics.load(word, 0) !== value + 2);
    }
  };
  const rate = await rateOf(rally, TIMING);
  Atomics.store(word, 0, STOP);
  await peer.stop();
  return 1e9 / rate / 2;
}
