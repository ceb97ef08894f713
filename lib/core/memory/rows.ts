/** Rows reach no further into a memory, so that their offsets are small integers to V8. */
export const REACH_BYTES = 2 ** 30;
export const MOST_ROWS = 32;

/** The 64-bit operands of an atomic, as 32-bit halves. */
export interface AtomicOperands {
  compareAddLow: number;
  compareAddHigh: number;
  swapLow: number;
  swapHigh: number;
}

/**
 * One of a run of requests or messages that differ only in these fields. A run is its first row and a count. Fields cost
 * V8 a fraction of what the elements of a typed array do.
 */
export class Row implements AtomicOperands {
  id: unknown = undefined;
  /** The offset in the responder's memory. */
  target = 0;
  /** The offset in the requester's memory, or in the ring. */
  local = 0;
  bytes = 0;
  /** `SendFlags`. The rows of receives keep these, and so are signaled. */
  flags = 2;
  immediate = 0;
  compareAddLow = 0;
  compareAddHigh = 0;
  swapLow = 0;
  swapHigh = 0;
  /** The last row that has been made leads to itself. */
  next: Row = this;

  extend(): Row {
    return this.next === this ? (this.next = new Row()) : this.next;
  }
}
