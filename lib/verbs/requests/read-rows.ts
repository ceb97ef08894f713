import { isAlignedWord } from '../../core/memory/grant.js';
import type { Row } from '../../core/memory/rows.js';
import type { Lane } from '../../core/queues/lane.js';
import { Flag } from '../../core/queues/send-queue.js';
import { OpClass } from '../../core/rules/operations.js';
import type { Unchecked } from '../arguments.js';
import type { Sge } from '../memory-types.js';
import { isOperand, readOperands, type UncheckedWr } from './send-fields.js';

/** A longer request gains nothing as a row, and a visit to a peer has to be short. */
const MOST_BYTES = 1 << 19;

/**
 * Reads `head`, and then those of `list` behind `index`, into a lane's rows, and returns how many. It goes on for as long
 * as they have one plain entry, the opcode and keys of the first, and ranges within their permits. It refuses nothing:
 * the request at which it stops is read again in full. This is one function because V8 would box the addresses to pass
 * them on.
 */
export function readRows(lane: Lane, head: any, list: readonly any[], index: number, most: number): number {
  const last = most | 0;
  let count = 0;
  let sizes = 0;
  let wr: UncheckedWr | null | undefined = head;
  try {
    for (
      let row = lane.first;
      wr !== undefined && wr !== null;
      row = row.extend(), wr = list[(index + count) | 0]
    ) {
      const { opcode, sg_list: entries, send_flags: flags = Flag.SIGNALED } = wr;
      if (typeof opcode !== 'number' || (opcode !== lane.opcode && (count !== 0 || !lane.switchTo(opcode))))
        break;
      if (typeof flags !== 'number' || (flags & Flag.ALL) !== flags) break;
      if (!Array.isArray(entries) || entries.length !== 1) break;
      const sge: Unchecked<Sge> | null | undefined = entries[0];
      if (sge === undefined || sge === null) break;
      const { addr, length, lkey } = sge;
      if (typeof addr !== 'number' || typeof length !== 'number' || typeof lkey !== 'number') break;
      const bytes = length | 0;
      if (bytes !== length || bytes <= 0 || bytes > MOST_BYTES) break;

      const { op, local, target } = lane;
      if (lkey !== local.key && (count !== 0 || !local.takes(lkey))) break;
      const at = (addr - local.start) | 0;
      if (local.start + at !== addr || at < 0 || at > ((local.length - bytes) | 0)) break;
      // Inline data has to be copied before the next request is read.
      if ((flags & Flag.INLINE) !== 0 && (op.fetches || bytes > lane.maxInline || most !== 1)) break;
      row.flags = flags | lane.forcedFlags;
      row.bytes = bytes;
      row.local = (at + local.offset) | 0;
      if (op.wcFlags !== 0) {
        const immediate = wr.imm_data;
        if (typeof immediate !== 'number' || immediate >>> 0 !== immediate) break;
        row.immediate = immediate | 0;
      }
      if (op.opClass !== OpClass.SEND) {
        const { remote_addr: remoteAddr, rkey } = wr;
        if (typeof remoteAddr !== 'number' || typeof rkey !== 'number') break;
        if (rkey !== target.key && (count !== 0 || !target.takes(rkey))) break;
        const offset = (remoteAddr - target.start) | 0;
        if (target.start + offset !== remoteAddr || offset < 0 || offset > ((target.length - bytes) | 0))
          break;
        row.target = (offset + target.offset) | 0;
        if (op.opClass === OpClass.ATOMIC && ((remoteAddr & 7) !== 0 || !readAtomic(lane, wr, row))) break;
      }
      row.id = wr.wr_id;
      sizes |= bytes - 1;
      if ((count = (count + 1) | 0) === last) break;
    }
  } catch (error) {
    // The requests before a getter that throws are posted first (WR-1), and then it is asked again.
    if (count === 0) throw error;
  }
  lane.longest = sizes + 1;
  return count;
}

function readAtomic({ op, target }: Lane, { compare_add, swap }: UncheckedWr, row: Row): boolean {
  if (row.bytes !== 8 || !isAlignedWord(target.memory, row.target)) return false;
  if (!isOperand(compare_add) || (op.swaps && !isOperand(swap))) return false;
  readOperands(op, compare_add, swap, row);
  return true;
}
