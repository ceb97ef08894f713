import { constants } from 'node:buffer';
import { orThrow } from '../base/errors.js';
import { LIMITS } from '../base/limits.js';
import { native } from '../base/native.js';
import { size } from './arguments.js';

/** Zeroed memory that peers on this host reach directly, freed by garbage collection. `'1MiB'` is a size too. */
export function alloc(bytes: number | string): Buffer<ArrayBuffer> {
  const length = size('bytes', bytes, 0, Math.min(LIMITS.max_mr_size, constants.MAX_LENGTH));
  return Buffer.from(orThrow(native.alloc(length, false), `allocate ${length} bytes`));
}
