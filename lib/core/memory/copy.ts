// Moves bytes between ranges that have passed their key checks. A tiny copy is made here and now, since a call to
// the native core would cost more than the copy. Any other joins the native queue, which the engine flushes.

import { ORDERED_BY_HARDWARE } from '../../base/shared-words.js';
import { copies, CopyFault, CopyOp } from './copy-queue.js';
import type { Memory } from './memory.js';
import type { Range } from './range.js';
import type { AtomicOperands } from './rows.js';

const TINY_BYTES = 256;

/**
 * False if the copy is left to the native core. Words go in ascending order and V8 keeps the order of stores to typed
 * arrays, so on x64 the last 8 bytes land last (CP-1).
 */
export function copyTiny(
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
  if ((bytes & 7) !== 0) copyTail(to.octets, target, from.octets, source, bytes);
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
  const end = (source + count) | 0;
  let at = target;
  let next = source;
  // Each round of a loop costs as much as three of these copies.
  for (; ((next + 8) | 0) <= end; next = (next + 8) | 0, at = (at + 8) | 0) {
    to[at] = from[next];
    to[(at + 1) | 0] = from[(next + 1) | 0];
    to[(at + 2) | 0] = from[(next + 2) | 0];
    to[(at + 3) | 0] = from[(next + 3) | 0];
    to[(at + 4) | 0] = from[(next + 4) | 0];
    to[(at + 5) | 0] = from[(next + 5) | 0];
    to[(at + 6) | 0] = from[(next + 6) | 0];
    to[(at + 7) | 0] = from[(next + 7) | 0];
  }
  for (; next < end; next = (next + 1) | 0, at = (at + 1) | 0) to[at] = from[next];
}

function copyTail(to: Uint8Array, target: number, from: Uint8Array, source: number, bytes: number): void {
  for (let at = bytes & ~7; at < bytes; at++) to[target + at] = from[source + at];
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

/**
 * Whether a target that lies `ahead` of its source, counted within a page, may begin inside it. Two memories can hold the
 * same bytes, at the same place in a page.
 */
export function mayOverlap(ahead: number, bytes: number): boolean {
  return (ahead & 4095) !== 0 && (ahead & 4095) < bytes;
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
    !mayOverlap(
      to.memory.pageOffset + to.offset + toSkip - (from.memory.pageOffset + from.offset + fromSkip),
      bytes,
    );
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
