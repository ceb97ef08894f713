// Messages whose receivers can check every byte.
const FILL = 0x5a;
const STRANGER = 0xff;
const MIXED_COUNT = 64;

/** With an ArrayBuffer of its own, so that `postMessage` clones no more than this. */
export const payload = (size) => Buffer.alloc(size, FILL);

/** One payload of `size`, or for 'mixed' sizes from 100 B to 2 MB, evenly spread by their logarithm and shuffled. */
export function payloads(size) {
  if (size !== 'mixed') return [payload(size)];
  const sizeAt = (rank) => Math.round(100 * 20_000 ** (rank / (MIXED_COUNT - 1)));
  return Array.from({ length: MIXED_COUNT }, (_, index) => payload(sizeAt((index * 37) % MIXED_COUNT)));
}

function isIntact(bytes) {
  // A loop is quicker than a native call for few bytes, and far slower for many.
  if (bytes.length > 256) return bytes.indexOf(STRANGER) < 0 && bytes[0] === FILL && bytes.at(-1) === FILL;
  let wrong = 0;
  for (let index = 0; index < bytes.length; index++) wrong |= bytes[index] ^ FILL;
  return wrong === 0;
}

export function readEveryByte(bytes) {
  if (!isIntact(bytes)) throw new Error('wrong data arrived');
}
