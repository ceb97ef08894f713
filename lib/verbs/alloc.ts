import { constants } from 'node:buffer';
import { setImmediate } from 'node:timers';
import { getHeapStatistics } from 'node:v8';
import { orThrow } from '../base/errors.js';
import { LIMITS } from '../base/limits.js';
import { native } from '../base/native.js';
import { size } from './arguments.js';

/** About what it takes to keep track of a buffer. */
const BOOKKEEPING_BYTES = 512;
const LEAST_BETWEEN_COLLECTIONS = 128 << 20;

/** The weight of the buffers made since the event loop last had a turn, less those that were freed. */
let freshBytes = 0;
let survivingBytes = 0;
let turnAwaited = false;

function onTurn(): void {
  native.releaseFresh();
  freshBytes = survivingBytes = 0;
  turnAwaited = false;
}

/**
 * Node frees a buffer only on the event loop, so a caller that never yields needs collections of its own. They
 * are spaced by what is alive, which keeps their cost in proportion to the bytes allocated.
 */
function collectIfDue(): void {
  const grownBytes = freshBytes - survivingBytes;
  if (grownBytes < Math.max(LEAST_BETWEEN_COLLECTIONS, survivingBytes)) return;
  const heap = getHeapStatistics();
  if (grownBytes < heap.used_heap_size) return;
  // V8 collects at once when external memory has grown by half of what its heap may hold.
  const collect = (): number => native.collectFresh(heap.heap_size_limit);
  const left = collect();
  // A collection that was under way had marked the buffers while they were held.
  freshBytes = survivingBytes = freshBytes - left < grownBytes / 2 ? collect() : left;
}

/** Zeroed memory that peers on this host reach directly, freed by garbage collection. `'1MiB'` is a size too. */
export function alloc(bytes: number | string): Buffer<ArrayBuffer> {
  const length = size('bytes', bytes, 0, Math.min(LIMITS.max_mr_size, constants.MAX_LENGTH));
  const weight = length + BOOKKEEPING_BYTES;
  collectIfDue();
  const buffer = orThrow(native.allocFresh(length, weight), `allocate ${length} bytes`);
  freshBytes += weight;
  if (!turnAwaited) setImmediate(onTurn);
  turnAwaited = true;
  return Buffer.from(buffer);
}
