import Denque from 'denque';
import type { Mr } from '../../verbs/objects.js';
import { type Block, type BlockPool, capacityFor } from './blocks.js';

const CHUNK_BYTES = 64 << 10;

/** How far a send queue has got, in requests. */
export interface Progress {
  readonly posted: number;
  /** How many will never read their bytes again. */
  readonly finished: number;
  /** Has the next request report its completion. */
  signalNext(): void;
}

/** Where outgoing bytes are copied to, and stay until the transport is done with them. */
export class Staging {
  private used = 0;
  private chunk: Block | undefined;
  private readonly filled = new Denque<{ chunk: Block; posted: number }>();

  /** It begins in the first `size` bytes after `start`. */
  constructor(
    private readonly progress: Progress,
    private readonly pool: BlockPool,
    public bytes: Buffer,
    public mr: Mr,
    private start: number,
    private size: number,
  ) {}

  /** An offset in `bytes` and `mr`, for the next request. */
  take(length: number): number {
    if (this.used + length > this.size) this.makeRoom(length);
    const { used } = this;
    this.used = used + ((length + 15) & ~15);
    return this.start + used;
  }

  /** All that was taken is done with. To begin again keeps the bytes in cache. */
  rewind(): void {
    this.used = 0;
  }

  /** Lets go of the chunks that are done with. */
  reclaim(): void {
    const { filled, progress } = this;
    if (this.size > CHUNK_BYTES) this.retire();
    while (!filled.isEmpty() && ((progress.finished - filled.peekFront()!.posted) | 0) >= 0)
      filled.shift()!.chunk.release();
  }

  close(): void {
    this.retire();
    while (!this.filled.isEmpty()) this.filled.shift()!.chunk.release();
  }

  private makeRoom(length: number): void {
    const { progress } = this;
    this.used = 0;
    if (length <= this.size && progress.finished === progress.posted) return;
    this.retire();
    this.reclaim();
    const chunk = this.pool.take(capacityFor(Math.max(length, CHUNK_BYTES)));
    this.chunk = chunk;
    this.bytes = chunk.bytes;
    this.mr = chunk.mr!;
    this.start = 0;
    this.size = chunk.bytes.length;
    // Its completion is the occasion to reclaim.
    progress.signalNext();
  }

  private retire(): void {
    if (this.chunk) this.filled.push({ chunk: this.chunk, posted: this.progress.posted });
    this.chunk = undefined;
    this.size = this.used = 0;
  }
}
