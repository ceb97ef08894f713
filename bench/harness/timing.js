// Times `run(count)`, which does `count` operations and leaves none in flight. No measuring loop reads a clock.
import { readFileSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { GCProfiler } from 'node:v8';

/** Many short calls, so that the compiler has seen the loop end before it is timed. */
const WARM_SLICE_SECONDS = 0.002;
const SLICE_SECONDS = 0.025;

const QUIET_SECONDS = 0.1;
const QUIET_SHARE = 0.03;
const MOST_QUIET_CHECKS = 12;

/** How long this thread has been ready to run while another had its core. */
const secondsQueued = () => readFileSync('/proc/thread-self/schedstat', 'utf8').split(' ')[1] / 1e9;

/** Gives a function that stops counting garbage collections, and says how many there were. */
export function countCollections() {
  // With the young generation empty, a collection can only come from garbage made from now on.
  globalThis.gc({ type: 'minor' });
  const profiler = new GCProfiler();
  profiler.start();
  return () => profiler.stop().statistics.length;
}

export class Stopwatch {
  /** Operations so far, warm-up included. */
  total = 0;
  #run;
  #unit;
  #count;

  /** Every count is a multiple of `unit`. */
  constructor(run, unit = 1) {
    this.#run = run;
    this.#unit = this.#count = unit;
  }

  async warm(seconds) {
    await this.#runFor(seconds, WARM_SLICE_SECONDS);
    // The compiler's threads share the pinned core, and are done once this thread no longer queues for it.
    for (let check = 0; check < MOST_QUIET_CHECKS; check++) {
      const before = secondsQueued();
      const window = await this.#runFor(QUIET_SECONDS, WARM_SLICE_SECONDS);
      if (secondsQueued() - before < QUIET_SHARE * window.seconds || window.seconds > 4 * QUIET_SECONDS)
        return;
    }
  }

  /** Refills the caches after a pause. */
  async resume(seconds) {
    await this.#runFor(seconds, WARM_SLICE_SECONDS);
  }

  async time(seconds) {
    const collections = countCollections();
    const result = await this.#runFor(seconds, SLICE_SECONDS);
    return { ...result, collections: collections() };
  }

  async #runFor(limit, sliceSeconds) {
    let count = 0;
    let seconds = 0;
    while (seconds < limit) {
      await setImmediate();
      const start = performance.now();
      await this.#run(this.#count);
      const elapsed = (performance.now() - start) / 1000;
      count += this.#count;
      seconds += elapsed;
      const growth = Math.min(sliceSeconds / elapsed, 16);
      this.#count = (Math.ceil((this.#count * growth) / this.#unit) * this.#unit) | 0;
    }
    this.total += count;
    return { count, seconds };
  }
}

/** Operations a second, after a warm-up. */
export async function rateOf(run, timing, unit) {
  const stopwatch = new Stopwatch(run, unit);
  await stopwatch.warm(timing.warmSeconds);
  const { count, seconds } = await stopwatch.time(timing.seconds);
  return count / seconds;
}
