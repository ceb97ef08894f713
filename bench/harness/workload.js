// What every contender shares: sizes, queue depths and contents.
import { createHash } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import bytes from 'bytes';

export const KiB = 2 ** 10;
export const MiB = 2 ** 20;
export const GiB = 2 ** 30;

/** A prime, so that bytes which land a packet or a page away from their place do not match. */
const PATTERN_BYTES = 65_521;

export function sizeName(size) {
  if (size % KiB !== 0) return `${size.toLocaleString('en-US')} B`;
  return bytes(size, { unitSeparator: ' ' }).replace(/([KMG])B/, '$1iB');
}

export const cacheShareName = (share) => (share < 1 ? `1/${1 / share}` : String(share));

/** How many sends may be in flight, and how many receives are posted. */
export function depthFor(size) {
  if (size <= 4 * KiB) return 256;
  return size < 4 * MiB ? 32 : 4;
}

/** How many requests go in one call. */
export function listFor(size) {
  return Math.min(32, depthFor(size) / 4);
}

/** Gives `use` a name for a socket file, and removes the file afterwards. */
export async function withSocketPath(use) {
  const folder = mkdtempSync(join(tmpdir(), 'soft-rdma-'));
  try {
    return await use(join(folder, 'bench.sock'));
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** The pattern lacks this byte, so a search for it reads all of a message. */
export const ABSENT_BYTE = 0xff;

const pattern = () =>
  createHash('shake128', { outputLength: PATTERN_BYTES })
    .digest()
    .map((byte) => byte % ABSENT_BYTE);

export function fillPattern(buffer) {
  return buffer.fill(pattern());
}

/** One small `source` that holds every piece of an endless pattern. Piece `index` starts at `offsetOf(index)`. */
export function patternPieces(size) {
  const source = fillPattern(Buffer.alloc(size + PATTERN_BYTES));
  return { source, offsetOf: (index) => (index * size) % PATTERN_BYTES };
}

export function checkPattern(buffer) {
  const expected = pattern();
  for (let offset = 0; offset < buffer.length; offset += PATTERN_BYTES) {
    const piece = buffer.subarray(offset, offset + PATTERN_BYTES);
    if (!piece.equals(expected.subarray(0, piece.length))) throw new Error('wrong data arrived');
  }
}
