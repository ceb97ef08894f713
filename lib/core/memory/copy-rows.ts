import { copies, CopyOp } from './copy-queue.js';
import { copyTiny, mayOverlap } from './copy.js';
import type { Memory } from './memory.js';
import { REACH_BYTES, Row, type Rows } from './rows.js';

/** Fewer rows are copied sooner than they are handed to the native core. */
const NATIVE_ROWS = 4;

/**
 * Copies each row from its `LOCAL` offset in `from` to its `TARGET` offset in `to`, or for a `fetch` the other way round.
 * All have landed when it returns.
 */
export function copyRows(op: CopyOp, rows: Rows, to: Memory, from: Memory, fetch: boolean): void {
  const { words, count } = rows;
  if (count === 1)
    copyRow(
      op,
      to,
      words[fetch ? Row.LOCAL : Row.TARGET],
      from,
      words[fetch ? Row.TARGET : Row.LOCAL],
      words[Row.BYTES],
    );
  else copySeveral(op, rows, to, from, fetch);
  copies.flush();
}

function copySeveral(op: CopyOp, { words, count }: Rows, to: Memory, from: Memory, fetch: boolean): void {
  if (count < NATIVE_ROWS) {
    for (let at = 0; at < count << Row.SHIFT; at += Row.WORDS)
      copyRow(
        op,
        to,
        words[at | (fetch ? Row.LOCAL : Row.TARGET)],
        from,
        words[at | (fetch ? Row.TARGET : Row.LOCAL)],
        words[at | Row.BYTES],
      );
    return;
  }
  copies.begin();
  copies.span(from.slot, 0, Math.min(from.length, REACH_BYTES), false);
  copies.beginTargets();
  copies.span(to.slot, 0, Math.min(to.length, REACH_BYTES), false);
  copies.runRows(op, words, count, fetch);
}

function copyRow(op: CopyOp, to: Memory, target: number, from: Memory, source: number, bytes: number): void {
  const isApart =
    op === CopyOp.STAGING || !mayOverlap(to.pageOffset + target - from.pageOffset - source, bytes);
  if (!isApart || !copyTiny(op, to, target, from, source, bytes))
    queueRow(op, to, target, from, source, bytes);
}

function queueRow(op: CopyOp, to: Memory, target: number, from: Memory, source: number, bytes: number): void {
  beginCommand(to, target, from, source, bytes);
  copies.commit(op, bytes);
}

function beginCommand(to: Memory, target: number, from: Memory, source: number, bytes: number): void {
  copies.begin();
  copies.span(from.slot, source, bytes, false);
  copies.beginTargets();
  copies.span(to.slot, target, bytes, false);
}

const operands = { compareAddLow: 0, compareAddHigh: 0, swapLow: 0, swapHigh: 0 };

/** Runs each row's atomic on its word in `target`, and puts the old value in `local`. */
export function runAtomicRows(op: CopyOp, { words, count }: Rows, target: Memory, local: Memory): void {
  for (let at = 0; at < count << Row.SHIFT; at += Row.WORDS) {
    operands.compareAddLow = words[at + Row.OPERANDS];
    operands.compareAddHigh = words[at + Row.OPERANDS + 1];
    operands.swapLow = words[at + Row.OPERANDS + 2];
    operands.swapHigh = words[at + Row.OPERANDS + 3];
    beginCommand(local, words[at | Row.LOCAL], target, words[at | Row.TARGET], 8);
    copies.commitAtomic(op, operands);
  }
  copies.flush();
}
