import { copies, CopyFault } from '../../core/memory/copy-queue.js';
import { hex, invalid } from '../../base/errors.js';
import { Right, type Grant } from '../../core/memory/grant.js';
import type { KeyTable } from '../../core/memory/keys.js';
import { Range } from '../../core/memory/range.js';
import type { SendQueue, SendRequest } from '../../core/queues/send-queue.js';
import { address, bytes, isBytes, object, word, type Unchecked } from '../arguments.js';
import { slotAt } from '../mr.js';
import { badSgList } from './sg-list.js';
import type { Sge } from '../memory-types.js';
import { gather } from '../../core/memory/copy.js';
import { isGone } from '../../core/memory/memory.js';
import { UNREACHABLE } from '../../core/rules/failure.js';

const range = new Range();

function holdsRange(grant: Grant | undefined): boolean {
  return grant?.permits(range, grant.pd, Right.GATHER) === true;
}

/** Inline data needs no key, but the key is the quickest way from our made-up address to the bytes. */
function placeRange(keys: KeyTable, lkey: unknown): void {
  const named = typeof lkey === 'number' ? keys.find(lkey | 0) : undefined;
  if (holdsRange(named) || holdsRange(keys.at(slotAt(range.addr)))) return;
  // An `iova` may be any address, so several regions can have it. A lone match leaves `range` placed in it.
  const holders = keys.all().filter(holdsRange).length;
  if (holders === 1) return;
  const what = `${range.length} bytes at ${hex(range.addr)}`;
  throw invalid(
    holders === 0
      ? `no live region holds ${what}; inline data can also be given as plain bytes`
      : `${holders} regions hold ${what}, so this inline data needs the lkey of one`,
  );
}

/** Asked first, since telling whether an entry is a view of bytes takes a call into Node. */
function isSge(entry: unknown): boolean {
  return typeof entry === 'object' && entry !== null && 'addr' in entry;
}

function tooLong(sq: SendQueue, length: number): Error {
  return invalid(`inline data of at least ${length} bytes, but max_inline_data is ${sq.maxInline}`);
}

function copyBytes(sq: SendQueue, source: Uint8Array, at: number, room: number): number {
  const { length } = source;
  if (length > room) throw tooLong(sq, sq.maxInline - room + length);
  if (length > 0) sq.inlineMemory().bytes.set(source, at);
  return length;
}

function copySge(
  sq: SendQueue,
  keys: KeyTable,
  { addr, length, lkey }: Unchecked<Sge>,
  at: number,
  room: number,
): number {
  const take = word('length', length) >>> 0;
  if (take > room) throw tooLong(sq, sq.maxInline - room + take);
  if (take === 0) return 0;
  range.addr = address('addr', addr);
  range.length = take;
  placeRange(keys, lkey);
  if (gather(sq.inlineMemory(), at, range, 0, take) !== CopyFault.NONE)
    throw invalid(`inline data in ${UNREACHABLE}`);
  copies.flush();
  return take;
}

/** WR-5: copies the payload now. */
export function readInline(sgList: unknown, request: SendRequest, sq: SendQueue, keys: KeyTable): void {
  const list = sgList ?? [];
  if (!Array.isArray(list) || list.length > sq.maxSge) throw badSgList(list, sq.maxSge, 'max_send_sge');
  let total = 0;
  for (let index = 0; index < list.length && index < sq.maxSge; index++) {
    const entry: unknown = list[index];
    const at = request.inlineOffset + total;
    const room = sq.maxInline - total;
    // An empty array takes the long way, which tells whether it is detached.
    if (entry instanceof Uint8Array && !isGone(entry)) total += copyBytes(sq, entry, at, room);
    else if (isSge(entry) || !isBytes(entry))
      total += copySge(sq, keys, object('an sg_list entry', entry), at, room);
    else total += copyBytes(sq, bytes('an sg_list entry', entry), at, room);
  }
  const { local } = request;
  local.count = total === 0 ? 0 : 1;
  local.bytes = local.first.length = total;
  if (total > 0) local.first.place(sq.inlineMemory(), request.inlineOffset);
}
