import { markAsUntransferable } from 'node:worker_threads';
import { countGarbage } from './young-garbage.js';

const MIN_SLAB_BYTES = 8 << 10;
const MAX_SLAB_BYTES = 32 << 10;

/** Node's own subclass, which makes a view without the checks and getters of `subarray`. */
export const BufferView: new (buffer: ArrayBufferLike, offset: number, length: number) => Buffer =
  Reflect.get(Buffer, Symbol.species);

/** Memory that short messages are copied into and are views of, like Node's pool of Buffers. */
class Slab {
  private buffer: ArrayBufferLike = new ArrayBuffer(0);
  private words: Int32Array = new Int32Array(0);
  private used = 0;

  /** A Buffer to fill. */
  take(length: number): Buffer {
    // A slab that has been detached has no words.
    if (this.used + length >= this.words.length * 4) this.renew(length);
    const { used } = this;
    this.used = used + ((length + 7) & ~7);
    return new BufferView(this.buffer, used, length);
  }

  /** For a few words a loop is faster than a call. */
  copyWords(source: Int32Array, from: number, length: number): Buffer {
    const message = this.take(length);
    const { words } = this;
    const count = ((length + 7) & ~7) >> 2;
    const to = (this.used >> 2) - count;
    for (let index = 0; index < count; index++) words[to + index] = source[from + index];
    return message;
  }

  private renew(length: number): void {
    const size = Math.max(MIN_SLAB_BYTES, Math.min(MAX_SLAB_BYTES, 16 * length), length + 7) & ~7;
    countGarbage(size);
    this.buffer = Buffer.allocUnsafeSlow(size).buffer;
    this.words = new Int32Array(this.buffer);
    this.used = 0;
    // To transfer one message's buffer would take away its neighbours.
    markAsUntransferable(this.buffer);
  }
}

export const slab = new Slab();
