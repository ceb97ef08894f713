import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

// V8 answers every 64 MiB of Buffers that it has not yet found dead with a full collection, whose cost grows with the
// heap. Received messages mostly die young, so a minor collection in good time finds them, at a small fixed cost.

const COLLECT_EVERY_BYTES = 8 << 20;

type Collector = (options: { type: 'minor' }) => void;

let collector: Collector | undefined;
let uncollectedBytes = 0;

function collectorOfNewContext(): Collector | undefined {
  // oxlint-disable-next-line typescript/no-unsafe-return -- V8 defines it, or nothing does
  return runInNewContext('globalThis.gc');
}

/** Node has no call for it. The flag affects only contexts that are made while it is set. */
function findCollector(): Collector | undefined {
  const exposed = collectorOfNewContext();
  if (exposed) return exposed;
  try {
    setFlagsFromString('--expose-gc');
  } catch {
    // The permission model can forbid it. V8's own collections then do the work.
    return () => {};
  }
  const found = collectorOfNewContext();
  setFlagsFromString('--no-expose-gc');
  return found;
}

export function collectYoungGarbage(): void {
  uncollectedBytes = 0;
  (collector ??= findCollector())?.({ type: 'minor' });
}

/** Comes before a Buffer of this size is made for received messages. */
export function countGarbage(bytes: number): void {
  if (uncollectedBytes >= COLLECT_EVERY_BYTES) collectYoungGarbage();
  uncollectedBytes += bytes;
}
