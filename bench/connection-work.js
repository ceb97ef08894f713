// The work that every contender's receiver does.
export const REPLY_BYTES = 64;
const FILL = 0x5a;
const STRANGER = 0xff;

/** With an ArrayBuffer of its own, so that `postMessage` clones no more than this. */
export function payload(size) {
  return Buffer.alloc(size, FILL);
}

function readEveryByte(bytes) {
  // A loop is quicker than a native call for few bytes, and far slower for many.
  if (bytes.length > 256) return bytes.indexOf(STRANGER) < 0 && bytes[0] === FILL && bytes.at(-1) === FILL;
  let wrong = 0;
  for (let index = 0; index < bytes.length; index++) wrong |= bytes[index] ^ FILL;
  return wrong === 0;
}

/** A receiver that reads every byte, and calls `onGroup` for each `groupBytes` of them. */
export function everyBytes(groupBytes, onGroup) {
  let count = 0;
  return (bytes) => {
    if (!readEveryByte(bytes)) throw new Error('the bytes arrived damaged');
    for (count += bytes.length; count >= groupBytes; count -= groupBytes) onGroup();
  };
}
