import { Row, type Burst } from '../core/burst.js';
import { rows as sharedRows } from '../core/copy-queue.js';
import { Motion, OPERATIONS } from '../core/operations.js';
import type { QueuePair } from '../core/queue-pair.js';
import { Flag, type SendRequest } from '../core/send-queue.js';
import type { Sge } from './work-requests.js';

/** What a request that belongs in a burst looks like. Nothing is taken on trust. */
interface Candidate {
  wr_id?: unknown;
  opcode?: number;
  send_flags?: number;
  sg_list?: (Sge | undefined)[];
  remote_addr?: number;
  rkey?: number;
}

// A module's own constant is compiled into the code that uses it; an imported one is not.
const rows = sharedRows;
const { MAX_SAFE_INTEGER } = Number;
const REACH: number = Row.REACH;

function isKey(value: unknown): value is number {
  return typeof value === 'number' && value >>> 0 === value;
}

/**
 * Reads requests from `list[start]` on for as long as they belong together, `most` at most. It refuses nothing: it
 * just stops at a request that is different or wrong, and leaves that to the general path. If a getter throws,
 * `burst` holds the requests before it.
 */
export function readBurst(
  burst: Burst,
  list: readonly unknown[],
  start: number,
  most: number,
  qp: QueuePair,
): void {
  const { ids } = burst;
  const { mtuBytes, forcedFlags } = qp;
  let count = 0;
  let opcode: unknown, lkey: unknown, rkey: unknown;
  let flags = 0;
  let isRemote = false;
  let localStart = Infinity;
  let localEnd = 0;
  let remoteStart = Infinity;
  let remoteEnd = 0;
  try {
    for (; count < most; count++) {
      const given = list[start + count];
      if (given === undefined || given === null) break;
      const wr: Candidate = given;
      const { opcode: ownOpcode, sg_list: sgList, send_flags: ownFlags = Flag.SIGNALED } = wr;
      if (!Array.isArray(sgList) || sgList.length !== 1 || typeof ownFlags !== 'number') break;
      const sge = sgList[0] as Sge | undefined | null;
      if (sge === undefined || sge === null) break;
      const { addr, length, lkey: ownLkey } = sge;
      if (count === 0) {
        const op = typeof ownOpcode === 'number' ? OPERATIONS[ownOpcode] : undefined;
        if (op === undefined || op.motion > Motion.READ || op.wcFlags !== 0 || !isKey(ownLkey)) break;
        if (op.motion === Motion.READ && qp.maxRdAtomic === 0) break; // which it is on UC too
        burst.op = op;
        burst.flags = flags = ownFlags & (Flag.FENCE | Flag.SOLICITED);
        burst.local.key = (lkey = ownLkey) | 0;
        opcode = ownOpcode;
        isRemote = op.motion !== Motion.SEND;
        rkey = isRemote ? wr.rkey : 0;
        if (!isKey(rkey)) break;
        burst.remote.key = rkey | 0;
      }
      if (
        ownOpcode !== opcode ||
        ownLkey !== lkey ||
        (ownFlags !== flags && ownFlags !== (flags | Flag.SIGNALED))
      )
        break;
      if (typeof length !== 'number' || (length | 0) !== length || length < 1 || length > mtuBytes) break;
      if (typeof addr !== 'number' || Math.floor(addr) !== addr) break;
      const at = count << Row.SHIFT;

      if (addr < localStart || addr + length > localEnd) {
        const low = Math.min(localStart, addr);
        const high = Math.max(localEnd, addr + length);
        if (low < 0 || high > MAX_SAFE_INTEGER || high - low > REACH) break;
        localStart = low;
        localEnd = high;
      }
      if (isRemote) {
        const target = wr.remote_addr;
        if (wr.rkey !== rkey || typeof target !== 'number' || Math.floor(target) !== target) break;
        if (target < remoteStart || target + length > remoteEnd) {
          const low = Math.min(remoteStart, target);
          const high = Math.max(remoteEnd, target + length);
          if (low < 0 || high > MAX_SAFE_INTEGER || high - low > REACH) break;
          remoteStart = low;
          remoteEnd = high;
        }
        rows[at + Row.REMOTE] = target;
      }
      rows[at + Row.SIGNALED] = (ownFlags | forcedFlags) & Flag.SIGNALED;
      rows[at + Row.BYTES] = length;
      rows[at + Row.LOCAL] = addr;
      ids[count] = wr.wr_id;
    }
  } finally {
    burst.count = count;
    burst.local.addr = localStart;
    burst.local.length = (localEnd - localStart) | 0;
    if (isRemote) {
      burst.remote.addr = remoteStart;
      burst.remote.length = (remoteEnd - remoteStart) | 0;
    }
  }
}

/** Makes an ordinary request of a row that its engine could not run as part of the burst. */
export function unpackRow(burst: Burst, row: number, into: SendRequest): void {
  const { local, remote } = burst;
  const at = row << Row.SHIFT;
  const bytes = rows[at + Row.BYTES];
  into.id = burst.ids[row];
  burst.ids[row] = undefined;
  into.op = burst.op;
  into.flags = burst.flags | rows[at + Row.SIGNALED];
  into.packets = 0;
  into.local.count = 1;
  into.local.bytes = into.local.first.length = into.remote.length = bytes;
  into.local.first.addr = local.addr + ((rows[at + Row.LOCAL] - (local.addr | 0)) | 0);
  into.local.first.key = local.key;
  into.remote.addr = remote.addr + ((rows[at + Row.REMOTE] - (remote.addr | 0)) | 0);
  into.remote.key = remote.key;
  into.wideAddress = undefined;
}
