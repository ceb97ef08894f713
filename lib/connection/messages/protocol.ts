/**
 * How messages cross a reliable queue pair. All numbers are little-endian.
 *
 * Small messages are packed into a batch, which one WRITE_WITH_IMM puts into the receiver's ring. A record in
 * a batch is a u32 length, four unused bytes and the message, padded to 8 bytes. Each batch spends credit, which
 * comes back in the immediate data of batches going the other way, or in a CREDIT frame.
 *
 * A large message is written straight into the Buffer that the receiver will hand out: ASK, GRANT, the
 * WRITEs, LANDED. In a run of large messages the receiver grants the next Buffers without being asked. Both
 * sides go through the grants in order, and pass over those that do not suit the message.
 */
import { VerbsError } from '../../base/errors.js';
import type { RemoteMemory } from '../../verbs/work-requests.js';

/** The credit that a sender starts with. */
export const WINDOW_BYTES = 256 * 1024;
export const MAX_SMALL_BYTES = 64 * 1024;
export const RECORD_HEADER_BYTES = 8;
export const MAX_BATCH_BYTES = RECORD_HEADER_BYTES + MAX_SMALL_BYTES;
/** A batch never wraps: one that starts inside the window may run past its end. */
export const RING_BYTES = WINDOW_BYTES + MAX_BATCH_BYTES;
/** Every batch uses a receive, so this bounds the receives in use as well. */
export const MIN_BATCH_COST = 4096;
/** How many Buffers a receiver grants at a time. */
export const MAX_GRANTS = 2;
export const MAX_PRIVATE_DATA_BYTES = 512;

export function recordBytes(messageBytes: number): number {
  return RECORD_HEADER_BYTES + ((messageBytes + 7) & ~7);
}

export function batchCost(batchBytes: number): number {
  return Math.max(batchBytes, MIN_BATCH_COST);
}

export function positionAfter(position: number, batchBytes: number): number {
  return position + batchBytes < WINDOW_BYTES ? position + batchBytes : 0;
}

/** Whether a granted Buffer serves for a message. Both sides must agree, since an ASK can cross a GRANT. */
export function suits(capacity: number, messageBytes: number): boolean {
  return messageBytes <= capacity && messageBytes > capacity / 2;
}

/** A frame is a SEND of u32 kind, u32 length, f64 address and u32 rkey. */
export const Frame = {
  /** The first in each direction: the ring, the largest message as `length`, and then the private data. */
  HELLO: 0x31_6d_72_73,
  /** Returns `length` bytes of credit. */
  CREDIT: 1,
  /** Asks for room for a message of `length` bytes. Length 0 only gives back the oldest grant. */
  ASK: 2,
  /** Memory for one large message. */
  GRANT: 3,
  /** The granted memory now holds a message of `length` bytes. */
  LANDED: 4,
  /** No more messages follow. */
  END: 5,
  /**
   * No operation of any kind follows, and `length` deliveries have come in so far. The peer answers with its
   * own, behind what it has already taken on.
   */
  CLOSE: 6,
} as const;

export const FRAME_BYTES = 20;

export function writeFrame(into: DataView, kind: number, length: number, addr: number, rkey: number): void {
  into.setUint32(0, kind, true);
  into.setUint32(4, length, true);
  into.setFloat64(8, addr, true);
  into.setUint32(16, rkey, true);
}

export function readFrame(from: DataView, offset: number): RemoteMemory & { kind: number } {
  const addr = from.getFloat64(offset + 8, true);
  if (!Number.isInteger(addr) || addr < 0 || addr > Number.MAX_SAFE_INTEGER - 2 ** 32) {
    throw violation(`gave the address ${addr}`);
  }
  return {
    kind: from.getUint32(offset, true),
    length: from.getUint32(offset + 4, true),
    addr,
    rkey: from.getUint32(offset + 16, true),
  };
}

export function violation(what: string): VerbsError {
  return new VerbsError('EPROTO', `the peer broke the message protocol: it ${what}`);
}
