/**
 * How messages cross a reliable queue pair. All numbers are little-endian.
 *
 * A small message is one SEND_WITH_IMM. Any other is a span: WRITEs into a block that the receiver has offered, of
 * which the last has immediate data. Spans fill the offered blocks in order, and never cross from one to the next. A
 * message that is too long for a span is announced, and then sent as several. All else is a frame, a plain SEND.
 *
 * Nothing is sent that the peer has no receive for. Small messages, spans, BEGIN and WANT each spend a credit, which
 * comes back in immediate data or in a CREDIT frame. So few of the other frames can be on their way that a reserve of
 * receives covers them.
 */
import { VerbsError } from '../../base/errors.js';

export const MAX_SMALL_BYTES = 256;
export const MAX_SPAN_BYTES = 4 << 20;
export const MAX_PRIVATE_DATA_BYTES = 512;
/** How many blocks may be on offer. */
export const MAX_OFFERS = 16;
export const FIRST_CREDIT = 64;
export const MAX_CREDIT = 4096;
/** Receives for the frames that need no credit: the OFFERs, the CREDITs under way, STARVED, RECALL, END and CLOSE. */
export const RESERVED_RECEIVES = 32;
/** The greeting offers two blocks of this size. */
export const FIRST_BLOCK_BYTES = 16 << 10;
/** Behind those blocks lies a word that the peer sets before it leaves without an answer to its CLOSE. */
export const LEAVING_AT = 2 * FIRST_BLOCK_BYTES;

/** Where the span after one that ends at `offset` begins. */
export function aligned(offset: number): number {
  return (offset + 63) & ~63;
}

/** A span's immediate data: its length less one, how many blocks it passes over, and credit. */
export const enum SpanBits {
  LENGTH = 0x3fffff,
  SKIP_SHIFT = 22,
  CREDIT_SHIFT = 27,
  /** The mask of either of the last two. */
  FIELD = 31,
}

/** A frame is u32 kind, u32 length, f64 address and u32 rkey. */
export const Frame = {
  /** The first in each direction: the first blocks, the largest message as `length`, and then the private data. */
  HELLO: 0x32_6d_72_73,
  /** Gives `length` credits. */
  CREDIT: 1,
  /** Gives the next block. */
  OFFER: 2,
  /** Gives back `rkey` blocks, and asks for one with room for `length` bytes. Length 0 answers RECALL. */
  WANT: 3,
  /** The next spans make up one message of `length` bytes. */
  BEGIN: 4,
  /** No more messages follow. */
  END: 5,
  /**
   * No operation of any kind follows, and `length` messages have come in so far. The peer answers with its own,
   * behind what it has already taken on.
   */
  CLOSE: 6,
  /** The first credit has run out. */
  STARVED: 7,
  /** Asks for the blocks back, since they have lain unused. */
  RECALL: 8,
} as const;

export const FRAME_BYTES = 20;

export interface FrameFields {
  kind: number;
  length: number;
  addr: number;
  rkey: number;
}

export function writeFrame(into: Buffer, offset: number, { kind, length, addr, rkey }: FrameFields): void {
  into.writeUInt32LE(kind, offset);
  into.writeUInt32LE(length, offset + 4);
  into.writeDoubleLE(addr, offset + 8);
  into.writeUInt32LE(rkey >>> 0, offset + 16);
}

export function readFrame(from: Buffer, offset: number): FrameFields {
  const addr = from.readDoubleLE(offset + 8);
  if (!Number.isInteger(addr) || addr < 0 || addr > Number.MAX_SAFE_INTEGER - 2 ** 32) {
    throw violation(`gave the address ${addr}`);
  }
  return {
    kind: from.readUInt32LE(offset),
    length: from.readUInt32LE(offset + 4),
    addr,
    rkey: from.readUInt32LE(offset + 16),
  };
}

export function violation(what: string): VerbsError {
  return new VerbsError('EPROTO', `the peer broke the message protocol: it ${what}`);
}
