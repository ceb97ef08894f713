import { WrOpcode } from '../../base/constants.js';
import { operation } from '../rules/operations.js';
import { Range } from '../memory/range.js';

/**
 * A run of requests that differ only in address, length, id, immediate data and whether they are signaled: the same
 * opcode and keys, and one entry each. Their checks are made once, on the range that encloses them all, which passes
 * only if each of them would. The rows are kept where the native core reads them (`rows` in copy-queue.ts).
 */
export class Burst {
  op = operation(WrOpcode.SEND);
  /** Without `Flag.SIGNALED`, which each row has for itself. */
  flags = 0;
  count = 0;
  /** The length of every row, or 0 if they differ. */
  sameBytes = 0;
  allSignaled = false;
  readonly local = new Range();
  /** For sends, the engine fills this in from the receives that they meet. */
  readonly remote = new Range();
  /** Where the two ranges start, as the rows count. */
  localOrigin = 0;
  remoteOrigin = 0;
  readonly ids: unknown[] = Array.from({ length: Row.MOST });
  readonly immediates = new Int32Array(Row.MOST);
}

/** How many rows at a time give their receives the same completion: all, or one. */
export function alikeRows(burst: Burst, count: number): number {
  return burst.sameBytes !== 0 && burst.op.wcFlags === 0 ? count : 1;
}

/** The words of a row. Its addresses count from those of the first row. */
export const enum Row {
  LOCAL,
  REMOTE,
  BYTES,
  SIGNALED,
  SHIFT = 2,
  MOST = 256,
  /** So that a whole burst is no more than one visit to a peer's memory may copy. */
  MOST_BYTES = 0x10000,
  /** How far from the first row's address any byte may lie. */
  REACH = 0x3fffffff,
}
