import { setImmediate } from 'node:timers/promises';
import { Failure } from './errors.js';
import type { Loop } from './driven-loops.js';

/** How long the loops hold the thread before the event loop gets a turn, to bring news of the peer. */
const SLICE_MS = 5;

/** Longer than a queue pair takes to run out of retries, since its error says more. */
const STALL_MS = 15_000;

export interface DriveOptions {
  /** Winds the loop down after this long. */
  seconds?: number;
  /** Asked between slices; true stops the loop where it is. It may throw. */
  until?: () => boolean;
  /** The loop may go any time without progress. */
  waitsForever?: boolean;
  /** Sleep on the completion queue when there is nothing to do. */
  events?: boolean;
}

/** One loop under way, and its clock. */
class Run {
  private startedAt = NaN;
  private progressAt = NaN;
  private count = 0;

  constructor(
    readonly loop: Loop,
    readonly options: DriveOptions,
    readonly resolve: (seconds: number) => void,
    readonly reject: (error: unknown) => void,
  ) {}

  /** From its first step to its last progress. */
  get seconds(): number {
    return (this.progressAt - this.startedAt) / 1000;
  }

  tick(now: number): void {
    const { loop } = this;
    const { seconds = Infinity, waitsForever } = this.options;
    if (Number.isNaN(this.startedAt)) this.startedAt = this.progressAt = now;
    if (loop.count !== this.count) {
      this.count = loop.count;
      this.progressAt = now;
    }
    if (now - this.startedAt >= seconds * 1000) loop.windDown();
    // A long message gets a further millisecond for each kilobyte.
    if (!waitsForever && now - this.progressAt > STALL_MS + loop.size / 1000) {
      throw new Failure(
        `no progress for ${STALL_MS / 1000} s after ${loop.count} messages; check that both sides have ` +
          'the same options and that UDP passes between them (UC and UD do not resend what is lost)',
      );
    }
  }
}

/** Runs traffic loops by busy polling. Loops given to one driver take turns, so one thread can play both ends. */
export class Driver {
  private runs: Run[] = [];
  private spinning = false;

  /** Runs the loop to its end, and gives the seconds that it took. */
  run(loop: Loop, options: DriveOptions = {}): Promise<number> {
    return new Promise((resolve, reject) => {
      this.runs.push(new Run(loop, options, resolve, reject));
      if (!this.spinning) void this.spin();
    });
  }

  private async spin(): Promise<void> {
    this.spinning = true;
    try {
      while (this.runs.length > 0) {
        const [first] = this.runs;
        if (first.options.events) await sleepySlice(first);
        else busySlice(this.runs);
        const ended = this.runs.filter((run) => run.loop.finished || run.options.until?.());
        this.runs = this.runs.filter((run) => !ended.includes(run));
        for (const run of ended) run.resolve(run.seconds);
        await setImmediate();
      }
    } catch (error) {
      for (const run of this.runs.splice(0)) run.reject(error);
    }
    this.spinning = false;
  }
}

function busySlice(runs: Run[]): void {
  const loops = runs.map((run) => run.loop);
  // The clock costs more than an idle step or a small message, so it is read only now and then.
  const steps = Math.min(256, Math.ceil(2 ** 16 / loops[0].size));
  const end = performance.now() + SLICE_MS;
  for (let finished = false; ; finished = takeSteps(loops, steps)) {
    const now = performance.now();
    for (let i = 0; i < runs.length; i++) runs[i].tick(now);
    if (finished || now >= end) return;
  }
}

function takeSteps(loops: Loop[], steps: number): boolean {
  for (let step = 0; step < steps; step++) {
    for (let i = 0; i < loops.length; i++) {
      loops[i].step();
      if (loops[i].finished) return true;
    }
  }
  return false;
}

async function sleepySlice(run: Run): Promise<void> {
  const { loop } = run;
  const signal = AbortSignal.timeout(4 * SLICE_MS);
  const end = performance.now() + 4 * SLICE_MS;
  for (;;) {
    const now = performance.now();
    run.tick(now);
    if (loop.finished || signal.aborted || now >= end) return;
    if (loop.step()) continue;
    await loop.side.cq.ready({ signal }).catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
  }
}
