import { Row, type Burst } from '../../core/queues/burst.js';
import { WrOpcode } from '../../base/constants.js';
import { rows as sharedRows } from '../../core/memory/copy-queue.js';
import { OpClass, OPERATIONS } from '../../core/rules/operations.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { Flag, type SendRequest } from '../../core/queues/send-queue.js';
import { isWord } from '../arguments.js';
import type { Sge } from '../work-requests.js';

/** What a request that belongs in a burst looks like. Nothing is taken on trust. */
interface Candidate {
  wr_id?: unknown;
  opcode?: number;
  send_flags?: number;
  sg_list?: (Sge | undefined | null)[];
  remote_addr?: number;
  rkey?: number;
  imm_data?: number;
}

// A module's own constant is compiled into the code that uses it; an imported one is not.
const rows = sharedRows;
const REACH: number = Row.REACH;
const MOST_BYTES: number = Row.MOST_BYTES;
const HIGHEST_BASE = Number.MAX_SAFE_INTEGER - REACH;

/** By `WrOpcode`, those that a burst can hold. */
const BURSTABLE = OPERATIONS.map((op) =>
  op !== undefined && op.opClass <= OpClass.READ && op.opcode !== WrOpcode.SEND_WITH_INV ? op : undefined,
);

function isBase(address: number): boolean {
  return address >= 0 && address <= HIGHEST_BASE && Math.floor(address) === address;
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
  const { ids, local, remote } = burst;
  const { forcedFlags } = qp;
  let opcode: unknown, lkey: unknown, rkey: unknown;
  let flags = 0;
  let isRemote = false;
  let hasImmediate = false;
  let localBase = 0.5;
  let remoteBase = 0.5;
  let localEnd = 0;
  let remoteEnd = 0;
  burst.count = 0;
  for (let count = 0; count < most; burst.count = ++count) {
    const given = list[start + count];
    if (given === undefined || given === null) return;
    const wr: Candidate = given;
    const { opcode: ownOpcode, sg_list: sgList, send_flags: ownFlags = Flag.SIGNALED } = wr;
    if (!Array.isArray(sgList) || sgList.length !== 1 || typeof ownFlags !== 'number') return;
    const sge = sgList[0];
    if (sge === undefined || sge === null) return;
    const { addr, length, lkey: ownLkey } = sge;
    if (typeof addr !== 'number' || typeof length !== 'number') return;
    const bytes = length | 0;
    if (bytes !== length || bytes < 1 || bytes > MOST_BYTES) return;
    const id = wr.wr_id;
    const at = count << Row.SHIFT;

    if (count === 0) {
      const op = typeof ownOpcode === 'number' ? BURSTABLE[ownOpcode] : undefined;
      if (op === undefined || !isWord(ownLkey) || !isBase(addr)) return;
      if (op.opClass === OpClass.READ && qp.maxRdAtomic === 0) return; // which it is on UC too
      if (burst.op !== op) burst.op = op;
      burst.flags = flags = ownFlags & (Flag.FENCE | Flag.SOLICITED);
      burst.sameBytes = bytes;
      burst.allSignaled = true;
      burst.localOrigin = burst.remoteOrigin = 0;
      local.key = (lkey = ownLkey) | 0;
      local.addr = localBase = addr;
      opcode = ownOpcode;
      isRemote = op.opClass !== OpClass.SEND;
      hasImmediate = op.wcFlags !== 0;
    } else if (ownOpcode !== opcode || ownLkey !== lkey) return;
    if (ownFlags !== (flags | Flag.SIGNALED) && ownFlags !== flags) return;
    if (hasImmediate) {
      const immediate = wr.imm_data;
      if (!isWord(immediate)) return;
      burst.immediates[count] = immediate;
    }

    // A range that has grown for a row which is then left out still encloses the others.
    if (isRemote) {
      const { remote_addr: target, rkey: ownRkey } = wr;
      if (typeof target !== 'number') return;
      if (count === 0) {
        if (!isWord(ownRkey) || !isBase(target)) return;
        remote.key = (rkey = ownRkey) | 0;
        remote.addr = remoteBase = target;
      }
      const offset = (target - remoteBase) | 0;
      if (ownRkey !== rkey || remoteBase + offset !== target) return;
      if (offset < burst.remoteOrigin || offset > remoteEnd - bytes) {
        if (target < 0 || offset < -REACH || offset > REACH - bytes) return;
        if (offset < burst.remoteOrigin) remote.addr = remoteBase + (burst.remoteOrigin = offset);
        remoteEnd = Math.max(remoteEnd, offset + bytes);
        remote.length = remoteEnd - burst.remoteOrigin;
      }
      rows[at + Row.REMOTE] = offset;
    }
    const offset = (addr - localBase) | 0;
    if (localBase + offset !== addr) return;
    if (offset < burst.localOrigin || offset > localEnd - bytes) {
      if (addr < 0 || offset < -REACH || offset > REACH - bytes) return;
      if (offset < burst.localOrigin) local.addr = localBase + (burst.localOrigin = offset);
      localEnd = Math.max(localEnd, offset + bytes);
      local.length = localEnd - burst.localOrigin;
    }
    if (bytes !== burst.sameBytes) burst.sameBytes = 0;
    const signaled = (ownFlags | forcedFlags) & Flag.SIGNALED;
    if (signaled === 0) burst.allSignaled = false;
    rows[at + Row.SIGNALED] = signaled;
    rows[at + Row.BYTES] = bytes;
    rows[at + Row.LOCAL] = offset;
    ids[count] = id;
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
  into.immediate = burst.immediates[row];
  into.packets = 0;
  into.local.count = 1;
  into.local.bytes = into.local.first.length = into.remote.length = bytes;
  into.local.first.addr = local.addr + (rows[at + Row.LOCAL] - burst.localOrigin);
  into.local.first.key = local.key;
  into.remote.addr = remote.addr + (rows[at + Row.REMOTE] - burst.remoteOrigin);
  into.remote.key = remote.key;
  into.wideAddress = undefined;
}
