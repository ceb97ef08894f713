import { badArgument, invalid } from '../base/errors.js';
import { isGone } from '../core/memory/memory.js';
import { address, bytes, fields, isBytes, object, word } from '../verbs/arguments.js';
import type { RemoteMemory } from '../verbs/work-requests.js';

const NO_OPTIONS = {};

/** A misspelt `offset`, or a bare one, must not come to mean offset 0. */
export function toOptions<Key extends string>(
  options: unknown,
  keys: readonly Key[],
): Partial<Record<Key, unknown>> {
  return options === undefined ? NO_OPTIONS : fields('options', options, keys);
}

export function toBuffer(name: string, value: unknown): Buffer {
  const view = bytes(name, value);
  return Buffer.from(view.buffer, view.byteOffset, view.length);
}

/** A message, whole or as two or more pieces of which none is empty. */
export type Payload = Uint8Array | Uint8Array[];

export function toMessage(value: unknown): Payload {
  if (!Array.isArray(value)) return toPayload('message', value);
  const pieces: Uint8Array[] = [];
  for (let index = 0, { length } = value; index < length; index++) {
    const piece = toPayload('a piece of the message', value[index]);
    if (piece.length > 0) pieces.push(piece);
  }
  // The array's getters could have detached a piece that was checked before.
  if (pieces.some(isGone)) throw invalid('a piece of the message is detached');
  return pieces.length > 1 ? pieces : (pieces[0] ?? new Uint8Array(0));
}

export function lengthOf(payload: Payload): number {
  return Array.isArray(payload) ? payload.reduce((sum, piece) => sum + piece.length, 0) : payload.length;
}

/** Cuts a payload into parts, from its start. */
export class Slicer {
  private readonly pieces: Uint8Array[];
  private place = { index: 0, offset: 0 };
  private peeked = this.place;

  constructor(payload: Payload) {
    this.pieces = Array.isArray(payload) ? payload : [payload];
  }

  /** The next `length` bytes, or all that are left. */
  peek(length: number): Payload {
    const part: Uint8Array[] = [];
    let { index, offset } = this.place;
    for (let left = length; left > 0 && index < this.pieces.length;) {
      const piece = this.pieces[index];
      const take = Math.min(left, piece.length - offset);
      if (take > 0) part.push(piece.subarray(offset, offset + take));
      left -= Math.max(take, 0);
      offset += take;
      if (offset >= piece.length) [index, offset] = [index + 1, 0];
    }
    this.peeked = { index, offset };
    return part.length === 1 ? part[0] : part;
  }

  /** Moves past the last `peek`. */
  advance(): void {
    this.place = this.peeked;
  }
}

/** Bytes to send. An empty array takes the long way, which tells whether it is detached. */
export function toPayload(name: string, value: unknown): Uint8Array {
  if (value instanceof Uint8Array && value.length > 0) return value;
  if (typeof value === 'string') return Buffer.from(value);
  if (!isBytes(value)) throw badArgument(name, value, 'a string, or bytes such as a Buffer or a typed array');
  return bytes(name, value);
}

export function toPrivateData(value: unknown, maxBytes: number): Buffer {
  const data = Buffer.from(toPayload('privateData', value ?? ''));
  if (data.length > maxBytes) throw badArgument("privateData's length", data.length, `at most ${maxBytes}`);
  return data;
}

/** What an atomic returns is a bigint, and is often the next offset. */
function toNumber(name: string, value: unknown): number {
  if (typeof value === 'number' || typeof value === 'bigint') return Number(value);
  throw badArgument(name, value, 'a number or a bigint');
}

/** Part of a peer's memory: by default all from `offset` on. */
export function toRange(remote: unknown, from: unknown = 0, count?: unknown): RemoteMemory {
  const whole = object('remote', remote) as Partial<RemoteMemory>;
  const addr = address('remote.addr', whole.addr);
  const size = address('remote.length', whole.length);
  const rkey = word('remote.rkey', whole.rkey) >>> 0;
  const offset = toNumber('offset', from);
  const length = toNumber('length', count ?? Math.max(0, size - offset));
  if (
    !Number.isInteger(offset) ||
    !Number.isInteger(length) ||
    offset < 0 ||
    length < 0 ||
    offset + length > size
  ) {
    throw new RangeError(
      `${length} bytes at offset ${offset} are not inside the remote memory of ${size} bytes`,
    );
  }
  address('the end of remote', addr + size);
  return { addr: addr + offset, length, rkey };
}

/** The first bytes of a buffer that has that many. One that has been detached meanwhile can make no view, even an empty one. */
export function startOf(buffer: Buffer, length: number): Buffer {
  if (buffer.length === 0) return Buffer.alloc(0);
  return length === buffer.length ? buffer : buffer.subarray(0, length);
}
