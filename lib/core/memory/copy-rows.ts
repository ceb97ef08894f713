import { copies, CopyOp } from './copy-queue.js';
import { copyTiny, mayOverlap } from './copy.js';
import type { Memory } from './memory.js';
import { REACH_BYTES, type Row } from './rows.js';

/** Fewer rows are copied sooner than they are handed to the native core. */
const NATIVE_ROWS = 4;

/** Copies each row from `local` to `target`. All have landed when it returns. */
export function copyRows(op: CopyOp, first: Row, count: number, target: Memory, local: Memory): void {
  if (count !== 1) copySeveral(op, first, count, target, local);
  else if (!copyRow(op, target, first.target, local, first.local, first.bytes))
    runRows(op, first, 1, target, local, false);
}

/** The other way round: copies each row, or the old value of its atomic, from `target` to `local`. */
export function fetchRows(op: CopyOp, first: Row, count: number, target: Memory, local: Memory): void {
  const isLoneRead = count === 1 && op === CopyOp.PLAIN;
  if (!isLoneRead || !copyRow(op, local, first.local, target, first.target, first.bytes))
    runRows(op, first, count, local, target, true);
}

function copySeveral(op: CopyOp, first: Row, count: number, target: Memory, local: Memory): void {
  if (count >= NATIVE_ROWS) runRows(op, first, count, target, local, false);
  else
    for (let row = first, left = count | 0; left > 0; left--, row = row.next)
      copyRows(op, row, 1, target, local);
}

/** Either way, where memory can fail. Returns how many rows landed; the engine finds out what is wrong with the next. */
export function copyFallibleRows(
  op: CopyOp,
  first: Row,
  count: number,
  target: Memory,
  local: Memory,
  fetches: boolean,
): number {
  // An atomic that has half happened cannot be tried again.
  if (op >= CopyOp.FETCH_ADD) return 0;
  runRows(op, first, count, fetches ? local : target, fetches ? target : local, fetches);
  return copies.rowsLanded;
}

function copyRow(op: CopyOp, to: Memory, at: number, from: Memory, source: number, bytes: number): boolean {
  return (
    (op === CopyOp.STAGING || !mayOverlap((to.pageOffset + at - from.pageOffset - source) | 0, bytes)) &&
    copyTiny(op, to, at, from, source, bytes)
  );
}

function runRows(op: CopyOp, first: Row, count: number, to: Memory, from: Memory, fetches: boolean): void {
  copies.begin();
  copies.span(from.slot, 0, Math.min(from.length, REACH_BYTES), false);
  copies.beginTargets();
  copies.span(to.slot, 0, Math.min(to.length, REACH_BYTES), false);
  copies.runRows(op, first, count, fetches);
}
