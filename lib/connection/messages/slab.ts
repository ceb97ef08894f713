import { markAsUntransferable } from 'node:worker_threads';

const SLAB_BYTES = 8192;

/** Memory that batches are copied into, and that small messages are views of, like Node's pool of Buffers. */
export class Slab {
  private static current = new Slab(0);

  /** One with room for `length` more bytes. */
  static withRoom(length: number): Slab {
    if (length > SLAB_BYTES / 2) return new Slab(length);
    if (Slab.current.used + length > Slab.current.bytes.length) Slab.current = new Slab(SLAB_BYTES);
    return Slab.current;
  }

  readonly bytes: Buffer;
  readonly buffer: ArrayBufferLike;
  readonly words: Int32Array;
  used = 0;

  private constructor(length: number) {
    this.bytes = Buffer.allocUnsafeSlow(length);
    this.buffer = this.bytes.buffer;
    this.words = new Int32Array(this.buffer);
    // To transfer one message's buffer would take away its neighbours.
    markAsUntransferable(this.buffer);
  }
}
