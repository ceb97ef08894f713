import { isAlignedWord } from '../../core/memory/grant.js';
import { Row } from '../../core/memory/rows.js';
import type { Lane } from '../../core/queues/lane.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { Flag } from '../../core/queues/send-queue.js';
import { OpClass } from '../../core/rules/operations.js';
import type { Unchecked } from '../arguments.js';
import type { Sge } from '../memory-types.js';
import { isOperand, readOperands, type UncheckedWr } from './send-fields.js';

/** A longer request gains nothing as a row, and a visit to a peer has to be short. */
const MOST_BYTES = 1 << 19;

/**
 * Reads requests into a lane's rows for as long as they have one plain entry, the opcode and keys of the first, and
 * ranges within their permits. It refuses nothing: the request at which it stops is read again in full. This is one
 * function because V8 would box the addresses to pass them on.
 */
export function readRows(qp: QueuePair, lane: Lane, list: readonly any[], first: number, most: number): void {
  const { rows } = lane;
  const { words, ids } = rows;
  rows.count = 0;
  for (let count = 0; count < most; rows.count = ++count) {
    const wr: UncheckedWr | null | undefined = list[first + count];
    if (wr === undefined || wr === null) break;
    const { opcode, sg_list: entries, send_flags: flags = Flag.SIGNALED } = wr;
    if (typeof opcode !== 'number' || (opcode !== lane.opcode && (count !== 0 || !lane.switchTo(opcode))))
      break;
    if (
      typeof flags !== 'number' ||
      (flags & Flag.ALL) !== flags ||
      !Array.isArray(entries) ||
      entries.length !== 1
    )
      break;
    const sge: Unchecked<Sge> | null | undefined = entries[0];
    if (sge === undefined || sge === null) break;
    const { addr, length, lkey } = sge;
    if (typeof addr !== 'number' || typeof length !== 'number' || typeof lkey !== 'number') break;
    const bytes = length | 0;
    if (bytes !== length || bytes <= 0 || bytes > MOST_BYTES) break;

    const { op, local, target } = lane;
    const at = count << Row.SHIFT;
    if (lkey !== local.key && (count !== 0 || !local.takes(lkey))) break;
    const localOffset = (addr - local.start) | 0;
    if (local.start + localOffset !== addr || localOffset < 0 || localOffset > ((local.length - bytes) | 0))
      break;
    // Inline data has to be copied before the next request is read.
    if ((flags & Flag.INLINE) !== 0 && (op.fetches || bytes > qp.sq.maxInline || most !== 1)) break;
    words[at | Row.FLAGS] = flags | qp.forcedFlags;
    words[at | Row.BYTES] = bytes;
    words[at | Row.LOCAL] = (localOffset + local.offset) | 0;
    if (op.wcFlags !== 0) {
      const immediate = wr.imm_data;
      if (typeof immediate !== 'number' || immediate >>> 0 !== immediate) break;
      words[at | Row.IMMEDIATE] = immediate | 0;
    }
    if (op.opClass !== OpClass.SEND) {
      const { remote_addr: remoteAddr, rkey } = wr;
      if (typeof remoteAddr !== 'number' || typeof rkey !== 'number') break;
      if (rkey !== target.key && (count !== 0 || !target.takes(rkey))) break;
      const offset = (remoteAddr - target.start) | 0;
      if (target.start + offset !== remoteAddr || offset < 0 || offset > ((target.length - bytes) | 0)) break;
      words[at | Row.TARGET] = (offset + target.offset) | 0;
      if (op.opClass === OpClass.ATOMIC && ((remoteAddr & 7) !== 0 || !readAtomic(lane, wr, at))) break;
    }
    ids[count] = wr.wr_id;
  }
}

const operands = { compareAddLow: 0, compareAddHigh: 0, swapLow: 0, swapHigh: 0 };

function readAtomic(
  { op, target, rows: { words } }: Lane,
  { compare_add, swap }: UncheckedWr,
  at: number,
): boolean {
  if (words[at | Row.BYTES] !== 8 || !isAlignedWord(target.memory, words[at | Row.TARGET])) return false;
  if (!isOperand(compare_add) || (op.swaps && !isOperand(swap))) return false;
  readOperands(op, compare_add, swap, operands);
  words[at + Row.OPERANDS] = operands.compareAddLow;
  words[at + Row.OPERANDS + 1] = operands.compareAddHigh;
  words[at + Row.OPERANDS + 2] = operands.swapLow;
  words[at + Row.OPERANDS + 3] = operands.swapHigh;
  return true;
}
