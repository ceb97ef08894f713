import { badArgument, invalid, type VerbsError } from '../../base/errors.js';
import type { Range, RangeList } from '../../core/memory/range.js';
import { address, badWord, isWord, type Unchecked } from '../arguments.js';
import type { Sge } from '../memory-types.js';

const NO_ENTRIES: unknown[] = [];

export function badSgList(sgList: unknown, maxSge: number, capName: string): VerbsError {
  if (!Array.isArray(sgList)) return badArgument('sg_list', sgList, 'an array');
  return invalid(`sg_list has ${sgList.length} entries, but ${capName} is ${maxSge}`);
}

function badSge(sge: unknown): VerbsError {
  return badArgument(
    'an sg_list entry',
    sge,
    '{ addr, length, lkey }, as mr.sge() gives it; plain bytes need SendFlags.INLINE',
  );
}

/** Copies one entry, reading each of its fields once. */
function readSge(sge: Unchecked<Sge> | null | undefined, into: Range): number {
  if (sge === undefined || sge === null) throw badSge(sge);
  const { addr, length, lkey } = sge;
  if (typeof addr === 'number' && Number.isSafeInteger(addr) && addr >= 0) into.addr = addr;
  else if (addr === undefined) throw badSge(sge);
  else into.addr = address('addr', addr);
  // Not `word`, which V8 stops inlining here once set-up code has called it often.
  if (!isWord(lkey)) throw badWord('lkey', lkey);
  if (!isWord(length)) throw badWord('length', length);
  into.key = lkey | 0;
  return (into.length = length >>> 0);
}

/** Copies the caller's list (WR-4). */
export function readSgList(sgList: unknown, into: RangeList, maxSge: number, capName: string): void {
  // Kept small, so that V8 inlines it.
  if (!Array.isArray(sgList) || sgList.length !== 1 || maxSge === 0)
    readEntries(sgList, into, maxSge, capName);
  else into.count = (into.bytes = readSge(sgList[0], into.first)) === 0 ? 0 : 1;
}

function readEntries(given: unknown, into: RangeList, maxSge: number, capName: string): void {
  const sgList = given === undefined ? NO_ENTRIES : given;
  if (!Array.isArray(sgList)) throw badSgList(sgList, maxSge, capName);
  const entries = sgList.length;
  if (!(entries <= maxSge)) throw badSgList(sgList, maxSge, capName);
  let count = 0;
  let bytes = 0;
  for (let index = 0, range = into.first; index < entries;) {
    const length = readSge(sgList[index++], range);
    if (length === 0) continue;
    count++;
    bytes += length;
    if (index < entries) range = range.extend();
  }
  into.count = count;
  into.bytes = bytes;
}
