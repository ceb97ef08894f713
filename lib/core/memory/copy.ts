// Moves bytes between ranges that have passed their key checks. A tiny copy is made here and now, since a call to
// the native core would cost more than the copy. Any other joins the native queue, which the engine flushes.

import { ORDERED_BY_HARDWARE } from '../../base/shared-words.js';
import { copies, CopyFault, CopyOp, type AtomicOperands } from './copy-queue.js';
import type { Memory } from './memory.js';
import type { Range } from './range.js';

const TINY_BYTES = 256;

/**
 * False if the copy is left to the native core. Words go in ascending order and V8 keeps the order of stores to typed
 * arrays, so on x64 the last 8 bytes land last (CP-1).
 */
function copyTiny(
  op: CopyOp,
  to: Memory,
  toOffset: number,
  from: Memory,
  fromOffset: number,
  bytes: number,
): boolean {
  if (bytes > TINY_BYTES || !copies.isEmpty) return false;
  if (toOffset + bytes > to.viewedBytes || fromOffset + bytes > from.viewedBytes) {
    to.wantTinyCopies();
    from.wantTinyCopies();
    return false;
  }
  const target = (toOffset | 0) + to.skew;
  const source = (fromOffset | 0) + from.skew;
  if (((target | source) & 7) !== 0) return false;
  if (op === CopyOp.ORDERED && ((bytes & 7) !== 0 || !ORDERED_BY_HARDWARE)) return false;
  copyLongs(to.longs, target >> 3, from.longs, source >> 3, bytes >> 3);
  for (let at = bytes & ~7; at < bytes; at++) to.octets[target + at] = from.octets[source + at];
  if (op !== CopyOp.STAGING) copies.tinyBytes += bytes;
  return true;
}

function copyLongs(
  to: BigInt64Array,
  target: number,
  from: BigInt64Array,
  source: number,
  count: number,
): void {
  for (let index = 0; index < count; index++) to[(target + index) | 0] = from[(source + index) | 0];
}

/** Adds `bytes` of a list, from `skip` on, to the open command. */
function appendSpans(first: Range, skip: number, bytes: number): void {
  for (
    let range: Range | undefined = first, before = skip, left = bytes;
    range && left > 0;
    range = range.next
  ) {
    const take = Math.min(left, range.length - before);
    if (take > 0) {
      appendChain(range.memory, range.offset + before, take);
      left -= take;
    }
    before = Math.max(0, before - range.length);
  }
}

/** A fast-registered region is several pieces of memory, joined end to end. */
function appendChain(first: Memory, start: number, bytes: number): void {
  for (
    let memory: Memory | undefined = first, offset = start, left = bytes;
    memory && left > 0;
    memory = memory.next
  ) {
    const take = Math.min(left, memory.length - offset);
    if (take > 0) {
      copies.span(memory.slot, offset, take, memory.fallible);
      left -= take;
    }
    offset = Math.max(0, offset - memory.length);
  }
}

/** Whether the target may begin inside the source. Two memories can hold the same bytes, at the same place in a page. */
function mayOverlap(to: Range, toSkip: number, from: Range, fromSkip: number, bytes: number): boolean {
  const ahead =
    (to.memory.pageOffset + to.offset + toSkip - (from.memory.pageOffset + from.offset + fromSkip)) & 4095;
  return ahead !== 0 && ahead < bytes;
}

/** From one list to another. */
export function copyBetween(
  op: CopyOp,
  to: Range,
  toSkip: number,
  from: Range,
  fromSkip: number,
  bytes: number,
): CopyFault {
  if (bytes === 0) return CopyFault.NONE;
  const simple =
    toSkip + bytes <= to.length &&
    fromSkip + bytes <= from.length &&
    !mayOverlap(to, toSkip, from, fromSkip, bytes);
  if (simple && copyTiny(op, to.memory, to.offset + toSkip, from.memory, from.offset + fromSkip, bytes))
    return CopyFault.NONE;
  return queueBetween(op, to, toSkip, from, fromSkip, bytes);
}

function queueBetween(
  op: CopyOp,
  to: Range,
  toSkip: number,
  from: Range,
  fromSkip: number,
  bytes: number,
): CopyFault {
  copies.begin();
  appendSpans(from, fromSkip, bytes);
  copies.beginTargets();
  appendSpans(to, toSkip, bytes);
  return copies.commit(op, bytes);
}

/** From one of our own buffers into a list. */
export function scatter(
  op: CopyOp,
  list: Range,
  skip: number,
  from: Memory,
  offset: number,
  bytes: number,
): CopyFault {
  if (bytes === 0) return CopyFault.NONE;
  // A UD receive often has an entry for the GRH alone.
  const to = skip === list.length ? list.extend() : list;
  const before = to === list ? skip : 0;
  if (before + bytes <= to.length && copyTiny(op, to.memory, to.offset + before, from, offset, bytes))
    return CopyFault.NONE;
  return queueScatter(op, to, before, from, offset, bytes);
}

function queueScatter(
  op: CopyOp,
  to: Range,
  skip: number,
  from: Memory,
  offset: number,
  bytes: number,
): CopyFault {
  copies.begin();
  copies.span(from.slot, offset, bytes, false);
  copies.beginTargets();
  appendSpans(to, skip, bytes);
  return copies.commit(op, bytes);
}

/** From a list into one of our own buffers. */
export function gather(to: Memory, offset: number, from: Range, skip: number, bytes: number): CopyFault {
  if (bytes === 0) return CopyFault.NONE;
  if (
    skip + bytes <= from.length &&
    copyTiny(CopyOp.STAGING, to, offset, from.memory, from.offset + skip, bytes)
  )
    return CopyFault.NONE;
  return queueGather(to, offset, from, skip, bytes);
}

function queueGather(to: Memory, offset: number, from: Range, skip: number, bytes: number): CopyFault {
  copies.begin();
  appendSpans(from, skip, bytes);
  copies.beginTargets();
  copies.span(to.slot, offset, bytes, false);
  return copies.commit(CopyOp.STAGING, bytes);
}

/** Runs an atomic on `word`, and puts the old value in `result` if there is one. */
export function runAtomic(
  op: CopyOp,
  word: Range,
  result: Range | undefined,
  operands: AtomicOperands,
): CopyFault {
  copies.begin();
  appendChain(word.memory, word.offset, 8);
  copies.beginTargets();
  if (result !== undefined) appendSpans(result, 0, 8);
  return copies.commitAtomic(op, operands);
}
