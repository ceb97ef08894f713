import { isAnyArrayBuffer } from 'node:util/types';
import { Access } from '../base/constants.js';
import { badArgument, invalid, type VerbsError } from '../base/errors.js';
import { Gid } from '../base/gid.js';
import { parseSize } from '../base/sizes.js';

/** What a caller has passed as a `T`. */
export type Unchecked<T> = { readonly [Key in keyof T]?: unknown };

const REQUIRED_ACCESS = 2 * Access.ZERO_BASED - 1;
/** The bits that libibverbs lets a device ignore. */
const OPTIONAL_ACCESS = 2 ** 30 - Access.RELAXED_ORDERING;

// The global is a getter.
const Signal = AbortSignal;

function isBetween<T extends number>(value: unknown, min: T, max: T): value is T {
  return typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max;
}

/** `T` may be an enum that has no gaps. */
export function integer<T extends number = number>(
  name: string,
  value: unknown,
  min: NoInfer<T>,
  max: NoInfer<T>,
): T {
  if (isBetween(value, min, max)) return value;
  throw badArgument(name, value, `an integer from ${min} to ${max}`);
}

/** A number of bytes, or text such as `'64KiB'`. */
export function size(name: string, value: unknown, min: number, max: number): number {
  return integer(name, typeof value === 'string' ? (parseSize(value) ?? value) : value, min, max);
}

export function isWord(value: unknown): value is number {
  return typeof value === 'number' && value >>> 0 === value;
}

export function badWord(name: string, value: unknown): VerbsError {
  return badArgument(name, value, 'an integer from 0 to 2^32 - 1');
}

/** An unsigned 32-bit number, as the signed one with the same bits. */
export function word(name: string, value: unknown): number {
  if (isWord(value)) return value | 0;
  throw badWord(name, value);
}

/** An address that a number holds exactly, given as a number or a bigint. */
export function address(name: string, value: unknown): number {
  const exact = typeof value === 'bigint' ? Number(value) : value;
  if (isBetween<number>(exact, 0, Number.MAX_SAFE_INTEGER)) return exact;
  throw badArgument(name, value, 'an integer from 0 to 2^53 - 1');
}

export function flags(name: string, value: unknown, allowed: number, meaning: string): number {
  if (typeof value === 'number' && (value & allowed) === value) return value;
  throw badArgument(name, value, `a combination of ${meaning}`);
}

export function flag(name: string, value: unknown): boolean {
  if (typeof value === 'boolean' || value === 0 || value === 1) return Boolean(value);
  throw badArgument(name, value, 'true or false');
}

export function oneOf<T>(
  name: string,
  value: unknown,
  choices: readonly T[],
  spelled = choices.map((choice) => JSON.stringify(choice)).join(', '),
): T {
  for (const choice of choices) if (choice === value) return choice;
  throw badArgument(name, value, `one of ${spelled}`);
}

export function gid(name: string, value: unknown): Gid {
  const parsed = typeof value === 'string' ? Gid.parse(value) : undefined;
  if (parsed === undefined) throw badArgument(name, value, 'a GID or an IP address, as a string');
  return parsed;
}

export function object(name: string, value: unknown): object {
  if (typeof value === 'object' && value !== null) return value;
  throw badArgument(name, value, 'an object');
}

/** Reads each of an options object's keys once, so that no getter runs later, and refuses a key that is not listed. */
export function fields<Key extends string>(
  name: string,
  value: unknown,
  keys: readonly Key[],
): Partial<Record<Key, unknown>> {
  const source: Partial<Record<string, unknown>> = object(name, value);
  // These have no keys of their own, so they would pass for the defaults.
  if (source instanceof Signal || source instanceof Promise || isBytes(source)) {
    throw badArgument(name, value, `an object with any of ${keys.join(', ')}`);
  }
  const known: readonly string[] = keys;
  const stray = Object.keys(source).find((key) => !known.includes(key) && source[key] !== undefined);
  if (stray !== undefined)
    throw invalid(`${name} has no key ${JSON.stringify(stray)}; its keys are ${keys.join(', ')}`);
  const copy: Partial<Record<Key, unknown>> = {};
  for (const key of keys) {
    const field = source[key];
    if (field !== undefined) copy[key] = field;
  }
  return copy;
}

export function isArray(value: unknown): value is readonly unknown[] {
  return Array.isArray(value);
}

export function isBytes(value: unknown): value is ArrayBufferView | ArrayBufferLike {
  return ArrayBuffer.isView(value) || isAnyArrayBuffer(value);
}

/** A view of our own, of fixed length, on any kind of bytes. */
export function bytes(name: string, value: unknown): Uint8Array {
  if (!isBytes(value))
    throw badArgument(name, value, 'a Buffer, typed array, DataView, ArrayBuffer or SharedArrayBuffer');
  try {
    const [buffer, offset] = ArrayBuffer.isView(value) ? [value.buffer, value.byteOffset] : [value, 0];
    if (isAnyArrayBuffer(buffer)) return new Uint8Array(buffer, offset, value.byteLength);
  } catch {
    // Explained below.
  }
  throw invalid(`${name} is detached, out of its buffer's bounds, or longer than a typed array can be`);
}

/** Throws the reason of one that has aborted already. */
export function abortSignal(signal: unknown): AbortSignal | undefined {
  if (signal !== undefined && !(signal instanceof AbortSignal))
    throw badArgument('signal', signal, 'an AbortSignal');
  signal?.throwIfAborted();
  return signal;
}

export function accessFlags(name: string, value: unknown): number {
  return flags(name, value, REQUIRED_ACCESS | OPTIONAL_ACCESS, 'Access bits') & REQUIRED_ACCESS;
}

/** Where a region starts, if the caller has a say in it (MR-5). */
export function iovaOf(iova: unknown, access: number, length: number): number | undefined {
  const zeroBased = (access & Access.ZERO_BASED) !== 0;
  if (iova === undefined) return zeroBased ? 0 : undefined;
  const start = address('iova', iova);
  if (zeroBased && start !== 0) throw badArgument('iova', iova, '0 or left out, with ZERO_BASED');
  if (!Number.isSafeInteger(start + length))
    throw badArgument('iova', iova, 'low enough for the region to end below 2^53');
  return start;
}
