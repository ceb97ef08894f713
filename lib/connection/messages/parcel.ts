import { reactor } from '../../runtime/reactor.js';
import { type Block, BlockPool, capacityFor } from './blocks.js';
import { loans } from './loans.js';
import { aligned } from './protocol.js';
import { BufferView, slab } from './slab.js';

/** A shorter message is cheaper to copy than to lend. */
export const MIN_LOAN_BYTES = 4096;
/** A message that the caller keeps holds its whole block, which is at most this many times as large. */
export const MAX_BLOCK_RATIO = 16;
const SPOOL_BYTES = MIN_LOAN_BYTES * MAX_BLOCK_RATIO;

/** Blocks that no peer writes to, for all the connections of this thread. */
const privateBlocks = new BlockPool(reactor);
/** The one that shorter messages share. */
let spool: Block | undefined;

/** A message that lies in a block, and holds it. */
export class Parcel {
  constructor(
    private readonly block: Block,
    private readonly offset: number,
    readonly length: number,
  ) {}

  /** One to fill, in memory that no peer writes to. */
  static make(length: number): Parcel {
    const shares = length <= SPOOL_BYTES / 2;
    let block = shares ? spool : undefined;
    if (!block || block.detached || aligned(block.filled) + length > SPOOL_BYTES) {
      block?.release();
      if (shares) spool = undefined;
      loans.collect();
      block = privateBlocks.take(shares ? SPOOL_BYTES : capacityFor(length));
    }
    if (shares) spool = block.hold();
    const offset = aligned(block.filled);
    block.filled = offset + length;
    return new Parcel(block, offset, length);
  }

  get detached(): boolean {
    return this.block.detached;
  }

  /** The bytes, good until `release`. */
  view(): Buffer {
    return new BufferView(this.block.bytes.buffer, this.offset, this.length);
  }

  /** The bytes, for the caller to keep. */
  keep(): Buffer {
    const { block, offset, length } = this;
    if (block.lendable && length >= MIN_LOAN_BYTES) return loans.lend(block, offset, length);
    const copy = length < MIN_LOAN_BYTES ? slab.take(length) : Buffer.allocUnsafeSlow(length);
    copy.set(this.view());
    return copy;
  }

  release(): void {
    this.block.release();
  }
}

/** Holds the message that one loop with `reuse` is looking at. */
export class Lease {
  parcel: Parcel | undefined = undefined;

  /** `leftBehind` has the last messages of the connection's loops that are over. */
  constructor(private readonly leftBehind: Parcel[]) {}

  /** The loop asks for its next message. */
  release(): void {
    this.parcel?.release();
    this.parcel = undefined;
    while (this.leftBehind.length > 0) this.leftBehind.pop()!.release();
  }

  /** The loop is over. Its last message stays good until another loop asks for one. */
  end(): void {
    if (this.parcel) this.leftBehind.push(this.parcel);
    this.parcel = undefined;
  }
}
