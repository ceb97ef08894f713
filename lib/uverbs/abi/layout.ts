import { invalid } from '../../base/errors.js';

/** A number stands for so many bytes. */
type Field = keyof typeof WIDTHS | number | { readonly fields: Fields; readonly bytes: number };
type Fields = Readonly<Record<string, Field>>;

type Value<F> = F extends 'u64'
  ? bigint
  : F extends string
    ? number
    : F extends { fields: infer Inner }
      ? Values<Inner>
      : Buffer;
export type Values<F> = { -readonly [Name in keyof F]: Value<F[Name]> };
export type Given<F> = {
  [Name in keyof F]?: F[Name] extends { fields: infer Inner }
    ? Given<Inner>
    : F[Name] extends number
      ? Uint8Array
      : Value<F[Name]> | number | boolean;
};

const WIDTHS = { u8: 1, u16: 2, u32: 4, i32: 4, u64: 8 };

function widthOf(field: Field): number {
  return typeof field === 'object' ? field.bytes : typeof field === 'number' ? field : WIDTHS[field];
}

function readFields(fields: Fields, bytes: Buffer, start: number): Record<string, unknown> {
  const values: Record<string, unknown> = {};
  let at = start;
  for (const [name, field] of Object.entries(fields)) {
    if (typeof field === 'object') values[name] = readFields(field.fields, bytes, at);
    else if (typeof field === 'number') values[name] = Buffer.from(bytes.subarray(at, at + field));
    else if (field === 'u64') values[name] = bytes.readBigUInt64LE(at);
    else values[name] = field === 'i32' ? bytes.readInt32LE(at) : bytes.readUIntLE(at, WIDTHS[field]);
    at += widthOf(field);
  }
  return values;
}

function writeFields(fields: Fields, values: object, bytes: Buffer, start: number): void {
  let at = start;
  for (const [name, field] of Object.entries(fields)) {
    const value: unknown = Reflect.get(values, name);
    const width = widthOf(field);
    if (value instanceof Uint8Array) bytes.set(value.subarray(0, width), at);
    else if (typeof field === 'object') writeFields(field.fields, value ?? {}, bytes, at);
    else if (typeof value === 'bigint') bytes.writeBigUInt64LE(value, at);
    else if (value && field === 'u64') bytes.writeBigUInt64LE(BigInt(Number(value)), at);
    else if (value) bytes.writeUIntLE((Number(value) >>> 0) % 256 ** width, at, width);
    at += width;
  }
}

/** A little-endian C struct. The kernel's have no padding but what they name, so none is added. */
export class Layout<const F extends Fields> {
  readonly bytes: number;

  constructor(readonly fields: F) {
    this.bytes = Object.values(fields).reduce((sum: number, field) => sum + widthOf(field), 0);
  }

  read(bytes: Buffer): Values<F> {
    if (bytes.length < this.bytes) throw invalid(`the command has ${bytes.length} bytes of ${this.bytes}`);
    // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- each field is read by its declared type
    return readFields(this.fields, bytes, 0) as Values<F>;
  }

  /** What is left out is 0. */
  encode(values: Given<F>): Buffer {
    const bytes = Buffer.alloc(this.bytes);
    writeFields(this.fields, values, bytes, 0);
    return bytes;
  }
}

/** Fields of one type. */
export function all<const Type extends Field, const Name extends string>(
  type: Type,
  ...names: Name[]
): Record<Name, Type> {
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- it has exactly these keys
  return Object.fromEntries(names.map((name) => [name, type])) as Record<Name, Type>;
}

/** A program's number for a member of an enum. Whoever takes it has to expect any other number too. */
// oxlint-disable-next-line typescript/no-unnecessary-type-parameters
export function claimed<Enum extends number>(value: number): Enum {
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion
  return value as Enum;
}

export function words(...values: number[]): Buffer {
  return Buffer.from(Uint32Array.from(values).buffer);
}
