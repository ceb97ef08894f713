// Buffers through which bytes pass on their way between a header and a user's memory. Each use ends with a flush.

import { MAX_MTU_BYTES } from '../../base/limits.js';
import { Memory } from '../../core/memory/memory.js';
import { Range } from '../../core/memory/range.js';

const buffer = new ArrayBuffer(MAX_MTU_BYTES);

export const scratch = Range.over(Memory.own(buffer));
/** The low and the high half of an atomic's old value. */
export const scratchWords = new Int32Array(buffer, 0, 2);
