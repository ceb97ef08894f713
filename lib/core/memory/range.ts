import { NO_MEMORY, type Memory } from './memory.js';

/** A range under a key, local or remote. Lists are chained and reused, so their count is kept apart. */
export class Range {
  // A fraction makes V8 keep the field as a double from the start, which it then updates in place.
  addr = 0.5;
  /** The bits of a remote address from 2^53 up, which `addr` cannot hold. */
  addrTop = 0;
  length = 0;
  /** As a signed 32-bit number. */
  key = 0;
  /** Where the bytes lie. The key check fills these in, and they hold until user code runs again. */
  memory: Memory = NO_MEMORY;
  offset = 0.5;
  next: Range | undefined = undefined;

  /** All of a buffer of our own, which needs no key. */
  static over(memory: Memory): Range {
    const range = new Range();
    range.place(memory, 0);
    range.length = memory.length;
    return range;
  }

  /** The next link, made on first use. */
  extend(): Range {
    return (this.next ??= new Range());
  }

  place(memory: Memory, offset: number): void {
    // Most often it is the same, and a store would go through the collector's barrier.
    if (this.memory !== memory) this.memory = memory;
    this.offset = offset;
  }

  set(other: Range): void {
    this.addr = other.addr;
    this.addrTop = other.addrTop;
    this.length = other.length;
    this.key = other.key;
  }
}

/** A gather or scatter list without its empty entries, which are never checked (WR-12). */
export class RangeList {
  readonly first = new Range();
  count = 0;
  bytes = 0;
}

/** A 64-bit address, as a `Range` holds it. */
export function splitAddress(address: bigint): { addr: number; addrTop: number } {
  return { addr: Number(BigInt.asUintN(53, address)), addrTop: Number(address >> 53n) };
}
