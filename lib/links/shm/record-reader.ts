import { Gid } from '../../base/gid.js';
import { ROCE_PORT } from '../../base/limits.js';
import { loadAcquire } from '../../base/shared-words.js';
import type { Context } from '../../core/context.js';
import type { Memory } from '../../core/memory/memory.js';
import { MOST_ROWS, Row } from '../../core/memory/rows.js';
import type { Link } from '../../core/path.js';
import { Summary } from '../../core/queues/completion-queue.js';
import type { Demand } from '../../core/runtime.js';
import { Arrival, type Deliver } from '../format/arrival.js';
import type { Imports } from './imports.js';
import {
  GROUP_PACKET_AT,
  PACKET_AT,
  recordBytes,
  RingRecord,
  STRIDE_BYTES,
  type RingReader,
} from './ring.js';

const PACKET: number = RingRecord.PACKET;
const GROUP_PACKET: number = RingRecord.GROUP_PACKET;
const INLINE: number = RingRecord.INLINE;
const MOST_INLINE_BYTES: number = RingRecord.MOST_INLINE_BYTES;
/** What a record may say of a completion: one of the two receive opcodes, immediate data, solicited. */
const SUMMARY_BITS = (0x81 << Summary.OPCODE_SHIFT) | (2 << Summary.FLAGS_SHIFT) | Summary.SOLICITED;

/** The records in hand. No user code runs while they are. */
const arrived = new Row();

function isPacket(firstWord: number): boolean {
  const kind = firstWord & RingRecord.KIND;
  return kind === PACKET || kind === GROUP_PACKET;
}

function packetOffset(firstWord: number, details: number): number {
  const headerBytes = (firstWord & RingRecord.KIND) === PACKET ? PACKET_AT : GROUP_PACKET_AT;
  return details & RingRecord.SHIFTED ? headerBytes + 4 : headerBytes;
}

/**
 * The bytes of all that has been written, if that is only a few packets, or else 0. A reader that looked for the end
 * packet by packet would follow the writer for ever.
 */
function packetsWritten({ words, at: start, bytesToEnd }: RingReader): number {
  for (let bytes = 0, count = 0; count < MOST_ROWS && bytes < Math.min(bytesToEnd, STRIDE_BYTES); count++) {
    const at = start + (bytes >> 2);
    const first = loadAcquire(words, at);
    if (!isPacket(first)) return first === 0 ? bytes : 0;
    bytes += recordBytes(packetOffset(first, words[at + 1]) + (first >>> 8));
  }
  return 0;
}

export function isMet(demand: Demand | undefined, enough: number): boolean {
  return demand !== undefined && ((demand.tail - enough) | 0) >= 0;
}

export interface RecordReceiver {
  /** How many receives its queue can hold. */
  readonly depth: number;
  /**
   * The peer has taken a receive for each row, and has either filled it or left its message in `payload`. Returns how
   * many rows have been dealt with, which is at least one.
   */
  receive(summary: number, first: Row, rows: number, payload: Memory | undefined): number;
}

/** A queue pair that is connected over a link. */
export interface LinkUser {
  readonly receiver: RecordReceiver;
  /** The peer's queue pair has become ready. */
  onPeerReady(): void;
  onLinkLost(reason: string): void;
  /** Looks for a receive again. False once it no longer waits for one. */
  retryStalled(): boolean;
}

/** Checks the records in a peer's ring, and hands each to whom it concerns. */
export class RecordReader {
  /** By their own queue pair number. */
  readonly users = new Map<number, LinkUser>();
  /** The last stride has seen the end of what was written. */
  hasCaughtUp = false;
  /** Counts the receives that records have completed. */
  completions = 0;
  private lastQpn = 0;
  private lastUser: LinkUser | undefined = undefined;
  private arrival: Arrival | undefined = undefined;
  private readonly group = new Gid();

  constructor(
    private readonly link: Link,
    private readonly context: Context,
    private readonly deliver: Deliver,
  ) {}

  attach({ buffer, memory }: Imports, peerGid: Gid): void {
    this.arrival = new Arrival(this.link, new DataView(buffer), memory);
    this.arrival.envelope.source = peerGid;
    this.arrival.envelope.destinationPort = ROCE_PORT;
  }

  /** Of the queue pair that had the last record. */
  get receiveDepth(): number {
    return this.lastUser?.receiver.depth ?? 0;
  }

  addUser(qpn: number, user: LinkUser): void {
    this.users.set(qpn, user);
    this.lastUser = undefined;
  }

  removeUser(qpn: number): void {
    this.users.delete(qpn);
    this.lastUser = undefined;
  }

  /** False if the ring holds nonsense. */
  readStride(imports: Imports, demand: Demand | undefined, enough: number): boolean {
    const { ring } = imports;
    this.hasCaughtUp = false;
    for (let read = 0, writtenBytes = 0, first = ring.peek(); first !== 0; first = ring.peek()) {
      // oxlint-disable-next-line typescript/no-unsafe-enum-assignment -- any other number is nonsense
      const kind: RingRecord = first & RingRecord.KIND;
      const most =
        demand === undefined ? MOST_ROWS : Math.max(1, Math.min(MOST_ROWS, (enough - demand.tail) | 0));
      let size: number;
      if (kind === RingRecord.INLINE || kind === RingRecord.RECEIVED)
        size = this.readCompletions(imports, first, most);
      else if (isPacket(first)) {
        if (read === 0) writtenBytes = packetsWritten(ring);
        size = this.readPacket(ring, first);
        this.hasCaughtUp = read + size === writtenBytes;
      } else if (kind === RingRecord.REASON) size = this.readReason(ring, first >>> 8);
      else size = kind === RingRecord.WRAP ? ring.bytesToEnd : 0;
      if (size === 0) return false;
      ring.skip(size);
      if ((read += size) >= STRIDE_BYTES || this.hasCaughtUp || isMet(demand, enough)) break;
    }
    return true;
  }

  /** Reads up to `most` records that begin alike and are for one queue pair. Returns their size, or 0 if the first is none. */
  private readCompletions({ ring, memory }: Imports, first: number, most: number): number {
    const { words, at: start, bytesToEnd } = ring;
    const qpn = words[start + 1];
    const isInline = (first & RingRecord.KIND) === INLINE;
    const end = start + (bytesToEnd >> 2);
    const copies = isInline ? 1 : ((first >> RingRecord.REPEATS_SHIFT) & (MOST_ROWS - 1)) + 1;
    let count = 0;
    let at = start | 0;
    let word = first | 0;
    for (let row = arrived; word === first && words[at + 1] === qpn;) {
      const bytes = words[at + 2];
      const immediate = words[at + 3];
      const next = (at + (recordBytes(RingRecord.HEADER_BYTES + (isInline ? bytes : 0)) >> 2)) | 0;
      if (isInline && (bytes <= 0 || bytes > MOST_INLINE_BYTES || next > end)) break;
      row.local = (at << 2) + RingRecord.HEADER_BYTES;
      for (let left = copies; left > 0; left--, row = row.extend()) {
        row.immediate = immediate;
        row.bytes = bytes;
      }
      at = next;
      if ((count += copies) + copies > most || at === end) break;
      word = loadAcquire(words, at);
    }
    this.hasCaughtUp = word === 0;
    this.completions = (this.completions + count) | 0;
    this.hand(qpn, first & SUMMARY_BITS, count, isInline ? memory : undefined);
    return (at - start) << 2;
  }

  private hand(qpn: number, summary: number, count: number, payload: Memory | undefined): void {
    if (qpn !== this.lastQpn || this.lastUser === undefined)
      this.lastUser = this.users.get((this.lastQpn = qpn));
    const receiver = this.lastUser?.receiver;
    if (receiver === undefined) this.context.counters.drop_no_qp += count;
    else
      for (let row = arrived, left = count; left > 0;) {
        let done = receiver.receive(summary, row, left, payload);
        if ((left -= done) > 0) for (; done > 0; done--) row = row.next;
      }
  }

  /** Returns the size of the record, or 0 if it is none. */
  private readReason({ at, words, bytesToEnd }: RingReader, bytes: number): number {
    const size = recordBytes(PACKET_AT + bytes);
    if (size > bytesToEnd) return 0;
    const qp = this.context.queuePairs.get(words[at + 1]);
    if (qp?.path?.link === this.link)
      qp.peerReason = Buffer.from(words.buffer, (at << 2) + PACKET_AT, bytes).toString('latin1');
    return size;
  }

  /** Returns the size of the record, or 0 if it is none. */
  private readPacket({ at, words, bytesToEnd }: RingReader, first: number): number {
    const { arrival } = this;
    const details = words[at + 1];
    const packetAt = packetOffset(first, details);
    const size = recordBytes(packetAt + (first >>> 8));
    if (arrival === undefined || size > bytesToEnd) return 0;
    const { envelope } = arrival;
    const toGroup = packetAt >= GROUP_PACKET_AT;
    if (toGroup) this.group.read(words, at + 2);
    envelope.destination = toGroup ? this.group : this.context.hostGid;
    envelope.trafficClass = details & 0xff;
    envelope.hopLimit = (details >> 8) & 0xff;
    this.deliver(arrival, (at << 2) + packetAt, first >>> 8);
    return size;
  }
}
