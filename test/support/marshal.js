import { VerbsError } from 'soft-rdma';

// Primitives, arrays, plain objects and errors cross between threads as copies. What else crosses, and how, is up to
// each end: `refer` gives a reference for a value that stays behind, and `resolve` looks one up.

export function encode(value, refer) {
  if (Object(value) !== value) return value;
  const reference = refer(value);
  if (reference) return { reference };
  if (Array.isArray(value)) return value.map((item) => encode(item, refer));
  if (ArrayBuffer.isView(value)) return { bytes: new Uint8Array(value) };
  if (value instanceof Error) return { error: { ...value, message: value.message, stack: value.stack } };
  return { fields: mapValues(value, (field) => encode(field, refer)) };
}

export function decode(value, resolve) {
  if (Object(value) !== value) return value;
  if (Array.isArray(value)) return value.map((item) => decode(item, resolve));
  if (value.reference) return resolve(value.reference);
  if (value.bytes) return value.bytes;
  if (value.error)
    return Object.assign(value.error.name === 'VerbsError' ? new VerbsError() : new Error(), value.error);
  return mapValues(value.fields, (field) => decode(field, resolve));
}

function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));
}
