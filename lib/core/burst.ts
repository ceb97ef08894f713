import { WrOpcode } from './constants.js';
import { operation } from './operations.js';
import { Range } from './range.js';

/**
 * A run of small requests that differ only in address, length, id and whether they are signaled: the same opcode
 * and keys, and one entry each. Their checks are made once, on the range that encloses them all, which passes only
 * if each of them would. The rows are kept where the native core reads them (`rows` in copy-queue.ts).
 */
export class Burst {
  op = operation(WrOpcode.SEND);
  /** Without `Flag.SIGNALED`, which each row has for itself. */
  flags = 0;
  count = 0;
  readonly local = new Range();
  /** For sends, the engine fills this in from the receives that they meet. */
  readonly remote = new Range();
  readonly ids: unknown[] = Array.from({ length: Row.MOST });
}

/** The words of a row. Of each address it holds the low 32 bits, since the enclosing ranges are short. */
export const enum Row {
  LOCAL,
  REMOTE,
  BYTES,
  SIGNALED,
  SHIFT = 2,
  MOST = 256,
  /** The longest that an enclosing range may be. */
  REACH = 0x7fffffff,
}
