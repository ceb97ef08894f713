import type { Memory } from '../../core/memory/memory.js';

const CAPACITY = 1024;

/** Tells how far the peer has read a ring. */
export interface ReadPosition {
  hasConsumed(position: number): boolean;
}

/**
 * Where the messages will go that wait in the ring for their owner to copy them. A later request that touched those
 * bytes directly would overtake them (LB-7).
 */
export class UnreadMessages {
  /** For each message: where its record ends, the slot of its target's memory, and its length. */
  private readonly words = new Int32Array(4 * CAPACITY);
  private readonly offsets = new Float64Array(CAPACITY);
  private oldest = 0;
  private next = 0;
  /** These enclose all their offsets, in whichever memory. */
  private low = Infinity;
  private high = -Infinity;

  constructor(private readonly ring: ReadPosition) {}

  get isEmpty(): boolean {
    return this.next === this.oldest;
  }

  hasRoom(count: number): boolean {
    if (((this.next - this.oldest) | 0) + count <= CAPACITY) return true;
    this.forgetRead();
    return ((this.next - this.oldest) | 0) + count <= CAPACITY;
  }

  /** `end` is the ring's position behind the message's record. */
  add({ slot }: Memory, offset: number, bytes: number, end: number): void {
    const { words, offsets, next } = this;
    const last = (next - 1) & (CAPACITY - 1);
    const at = last << 2;
    // Receives that share a buffer share an entry.
    if (
      offsets[last] === offset &&
      words[at | 2] >= bytes &&
      words[at | 1] === slot &&
      next !== this.oldest
    ) {
      words[at] = end;
      return;
    }
    const index = next & (CAPACITY - 1);
    words[(index << 2) | 2] = bytes;
    words[(index << 2) | 1] = slot;
    words[index << 2] = end;
    offsets[index] = offset;
    this.next = (next + 1) | 0;
    if (offset < this.low) this.low = offset;
    if (offset + bytes > this.high) this.high = offset + bytes;
  }

  overlap(memory: Memory, offset: number, length: number): boolean {
    return offset < this.high && offset + length > this.low && this.overlapExactly(memory, offset, length);
  }

  private overlapExactly(memory: Memory, offset: number, length: number): boolean {
    const { words, offsets } = this;
    this.forgetRead();
    for (let count = this.oldest; count !== this.next; count = (count + 1) | 0) {
      const index = count & (CAPACITY - 1);
      const start = offsets[index];
      if (
        start < offset + length &&
        offset < start + words[(index << 2) + 2] &&
        words[(index << 2) + 1] === memory.slot
      )
        return true;
    }
    return false;
  }

  private isRead(entry: number): boolean {
    return this.ring.hasConsumed(this.words[(entry & (CAPACITY - 1)) << 2]);
  }

  private forgetRead(): void {
    for (let step = CAPACITY >> 1; step > 0; step >>= 1) {
      while (((this.next - this.oldest) | 0) >= step && this.isRead(this.oldest + step - 1))
        this.oldest = (this.oldest + step) | 0;
    }
    if (this.oldest !== this.next) return;
    this.low = Infinity;
    this.high = -Infinity;
  }
}
