// The task of the worker pool row: it reads its payload, and gives it back in an object.
import { readEveryByte } from '../harness/payloads.js';

export function inspect({ id, label, bytes }) {
  readEveryByte(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length));
  return { id, label, length: bytes.length, bytes };
}
