import { collectGarbage } from '../../base/collector.js';

// V8 answers every 64 MiB of Buffers that it has not yet found dead with a full collection, whose cost grows with the
// heap. Received messages mostly die young, so a minor collection in good time finds them, at a small fixed cost.

const COLLECT_EVERY_BYTES = 6 << 20;

let uncollectedBytes = 0;

export function collectYoungGarbage(): void {
  uncollectedBytes = 0;
  collectGarbage('minor');
}

/** Comes before a Buffer of this size is made for received messages. */
export function countGarbage(bytes: number): void {
  if (uncollectedBytes >= COLLECT_EVERY_BYTES) collectYoungGarbage();
  uncollectedBytes += bytes;
}
