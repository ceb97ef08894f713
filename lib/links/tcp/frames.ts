/**
 * How a TCP link divides its stream. A frame is a byte for its kind, three for the length of its body, and the body.
 * Numbers are big-endian. Each side begins with a HELLO, or the listener with a REFUSAL.
 */
import { BTH_BYTES } from '../format/opcodes.js';

export const FrameKind = {
  /** One RC packet, from the BTH to the padding. */
  PACKET: 1,
  /** The same, from a sender whose kernel gathers. It waits for TCP's acknowledgement to send the rest. */
  GATHERED_PACKET: 2,
  /** `MAGIC`, and the u32 number of the sender's queue pair. */
  HELLO: 3,
  /** Why the listener turns the caller away, as text. */
  REFUSAL: 4,
  /** The last frame of a side that leaves in good order: a u32 of its choice. */
  FAREWELL: 5,
} as const;

export const FRAME_HEADER_BYTES = 4;
/** The payload of a packet. The stream has no MTU; this keeps a packet within the L2 cache. */
export const TCP_MTU_BYTES = 65_536;
export const MAX_BODY_BYTES = TCP_MTU_BYTES + 64;
/** All that a stranger can make us keep. */
const MAX_FIRST_BODY_BYTES = 256;

/** It ends with the version of this layout. */
const MAGIC = Buffer.from('soft-rdma 1\n');

/** Whether a frame can begin so, as the peer's first or as a later one. */
export function isValidHeader(kind: number, length: number, first: boolean): boolean {
  if (first)
    return (kind === FrameKind.HELLO || kind === FrameKind.REFUSAL) && length <= MAX_FIRST_BODY_BYTES;
  if (kind === FrameKind.FAREWELL) return length === 4;
  const isPacket = kind === FrameKind.PACKET || kind === FrameKind.GATHERED_PACKET;
  return isPacket && length >= BTH_BYTES && length <= MAX_BODY_BYTES;
}

function frame(kind: number, ...parts: Uint8Array[]): Buffer {
  const bytes = Buffer.concat([Buffer.alloc(FRAME_HEADER_BYTES), ...parts]);
  bytes.writeUInt32BE(((kind << 24) | (bytes.length - FRAME_HEADER_BYTES)) >>> 0);
  return bytes;
}

function word(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value >>> 0);
  return bytes;
}

export function helloFrame(qpn: number): Buffer {
  return frame(FrameKind.HELLO, MAGIC, word(qpn));
}

export function refusalFrame(why: string): Buffer {
  return frame(FrameKind.REFUSAL, Buffer.from(why).subarray(0, MAX_FIRST_BODY_BYTES));
}

export function farewellFrame(farewell: number): Buffer {
  return frame(FrameKind.FAREWELL, word(farewell));
}

/** The number of the peer's queue pair, or `undefined` if this is no HELLO of our version. */
export function readHello(body: Buffer): number | undefined {
  const fits = body.length === MAGIC.length + 4 && MAGIC.equals(body.subarray(0, MAGIC.length));
  return fits ? body.readUInt32BE(MAGIC.length) & 0xffffff : undefined;
}

/** A peer's words end up in an error's message, and so in logs and terminals. */
export function readRefusal(body: Buffer): string {
  return body.toString('latin1').replaceAll(/[^ -~]/g, '?');
}
