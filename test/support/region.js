import { createHash } from 'node:crypto';
import { Access } from 'soft-rdma';
import { expect } from 'vitest';

export const REMOTE_RIGHTS = Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC;
export const ALL_RIGHTS = Access.LOCAL_WRITE | REMOTE_RIGHTS | Access.MW_BIND;

/** Bytes with no period, so that a misplaced copy shows. */
export const noise = (length, seed) =>
  createHash('shake128', { outputLength: length }).update(`${seed}`).digest();

/** Memory in some place that remembers what the test put there, for `toHold` and `toBeUntouched`. */
export class Memory {
  #place;
  #original;

  constructor(place, kind, contents) {
    this.#place = place;
    this.#original = contents;
    this.buffer = place.allocate(kind, contents.length);
    this.buffer.set(contents);
  }

  /** What it holds now. */
  read(offset = 0, length = this.#original.length - offset) {
    return Buffer.from(this.#place.copyOf(this.buffer)).subarray(offset, offset + length);
  }

  /** What the test put there. */
  original(offset = 0, length = this.#original.length - offset) {
    return Buffer.from(this.#original.subarray(offset, offset + length));
  }

  write(offset, bytes) {
    this.#original.set(bytes, offset);
    this.buffer.set(bytes, offset);
  }

  /** Sets the 64-bit word at an offset. */
  store(offset, value) {
    this.write(offset, word(value));
  }

  load(offset = 0) {
    return this.read(offset, 8).readBigUInt64LE();
  }

  transfer() {
    this.#place.transfer(this.buffer);
  }

  detach() {
    return this.#place.detach(this.buffer);
  }

  shrink(bytes) {
    this.#place.shrink(this.buffer, bytes);
  }
}

/** Registered memory. Unlike the MR's own, its `sge` and `target` go out of bounds when asked to. */
export class Region extends Memory {
  register(pd, access, options) {
    this.mr = pd.reg_mr(this.buffer, access, options);
    const { addr, length, rkey } = this.mr.remote();
    return Object.assign(this, { addr, length, rkey, lkey: this.mr.lkey });
  }

  sge(offset = 0, length = this.length - offset) {
    return { addr: this.addr + offset, length, lkey: this.lkey };
  }

  /** The fields that aim a work request at an offset. */
  target(offset = 0) {
    return { remote_addr: this.addr + offset, rkey: this.rkey };
  }
}

/** The bytes of a 64-bit word in host order. */
export const word = (value) => Buffer.from(BigUint64Array.of(value).buffer);

/** The same index with another tag. */
export const wrongTag = (key) => (key ^ 0x55) >>> 0;

function toHold(memory, ...changes) {
  const expected = memory.original();
  for (const [offset, bytes] of changes) expected.set(bytes, offset);
  const actual = memory.read();
  const message = () => {
    const at = expected.findIndex((byte, index) => byte !== actual[index]);
    return at < 0 ? 'the memory holds just that' : `byte ${at} is ${actual[at]}, not ${expected[at]}`;
  };
  return { pass: actual.equals(expected), message };
}

expect.extend({
  /** The memory has these `[offset, bytes]` changes, and no other. */
  toHold,
  toBeUntouched: (memory) => toHold(memory),
});
