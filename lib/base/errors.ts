import { getSystemErrorMap, inspect } from 'node:util';

/** A refused call. */
export class VerbsError extends Error {
  /** Tells it from other errors. */
  override readonly name = 'VerbsError';
  /** The errno's name, such as `'EINVAL'`. */
  readonly code: string;
  /** In a list of work requests, the index of the one refused. Those before it stay posted. */
  declare bad_wr?: number;
  /** With `ECONNREFUSED` from `connectQp`: what the listener sent with its rejection, padded with zeros. */
  declare privateData?: Buffer;

  /** `code` is an errno's name. */
  constructor(code: string, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export function invalid(message: string): VerbsError {
  return new VerbsError('EINVAL', message);
}

function show(value: unknown): string {
  try {
    return inspect(value, { depth: 0, maxArrayLength: 4, maxStringLength: 80, customInspect: false });
  } catch {
    return 'an object that cannot be read, such as a detached view';
  }
}

/** Names the argument, its value and what is allowed. */
export function badArgument(name: string, value: unknown, allowed: string): VerbsError {
  return invalid(`${name} is ${show(value)}; it must be ${allowed}`);
}

export function errnoName(negativeErrno: number): string {
  return getSystemErrorMap().get(negativeErrno)?.[0] ?? `errno ${-negativeErrno}`;
}

export function systemError(negativeErrno: number, attempt: string): VerbsError {
  const text = getSystemErrorMap().get(negativeErrno)?.[1] ?? errnoName(negativeErrno);
  return new VerbsError(errnoName(negativeErrno), `cannot ${attempt}: ${text}`);
}

/** The result of a native call, or its errno as an exception. */
export function orThrow<T extends object>(result: T | number, attempt: string): T {
  if (typeof result === 'number') throw systemError(result, attempt);
  return result;
}

export function descriptorOrThrow(result: number, attempt: string): number {
  if (result < 0) throw systemError(result, attempt);
  return result;
}

/** For memory whose size the caller chose: running out is then a refusal like any other. */
export function bufferOrThrow(bytes: number, purpose: string): ArrayBuffer {
  try {
    return new ArrayBuffer(bytes);
  } catch (cause) {
    throw new VerbsError('ENOMEM', `cannot allocate ${bytes} bytes for ${purpose}`, { cause });
  }
}

export function hex(value: number): string {
  return `0x${(value < 0 ? value >>> 0 : value).toString(16)}`;
}
