import { native } from '../core/native.js';
import { alloc } from '../verbs/open-device.js';

/** Shared memory that one large message at a time lands in. */
export interface Block {
  readonly bytes: Buffer<ArrayBuffer>;
  /** The number of the last sweep before it was taken. */
  takenIn: number;
}

const SWEEP_MS = 1000;
const COARSE_STEP_BYTES = 4 << 20;

/**
 * The first touch of fresh memory costs several times as much as a copy into it. So a large message from this
 * host is handed out as a loan of a block, which is used again once the garbage collector has found the message
 * unreachable. Blocks that rest for a sweep go back to the system.
 */
class BlockPool {
  private readonly free = new Map<number, Block[]>();
  private readonly lent = new Map<number, Block>();
  private lastTicket = 0;
  private sweeps = 0;
  private lastTakenIn = 0;
  private sweeper: NodeJS.Timeout | undefined;

  /** A block that suits a message of this length. */
  take(messageBytes: number): Block {
    const capacity =
      messageBytes > COARSE_STEP_BYTES
        ? Math.ceil(messageBytes / COARSE_STEP_BYTES) * COARSE_STEP_BYTES
        : 2 ** Math.ceil(Math.log2(messageBytes));
    this.collectReturns();
    const block = this.free.get(capacity)?.pop() ?? { bytes: alloc(capacity), takenIn: 0 };
    block.takenIn = this.lastTakenIn = this.sweeps;
    return block;
  }

  giveBack(block: Block): void {
    const blocks = this.free.get(block.bytes.length);
    if (blocks) blocks.push(block);
    else this.free.set(block.bytes.length, [block]);
    this.keepSweeping();
  }

  /** The start of a block, as a Buffer for the caller to keep. */
  lend(block: Block, length: number): Buffer {
    // V8 weighs young buffers, and answers with a cheap scavenge, only when it allocates one itself. Without
    // this, loans would come back through full collections alone.
    Buffer.allocUnsafeSlow(128);
    this.lastTicket = (this.lastTicket + 1) | 0;
    const loan = native.lend(block.bytes.subarray(0, length), this.lastTicket);
    this.lent.set(this.lastTicket, block);
    this.keepSweeping();
    return Buffer.from(loan);
  }

  /** What is on loan now will be freed, not used again. */
  writeOffLoans(): void {
    this.lent.clear();
  }

  private collectReturns(): void {
    for (let ticket = native.takeReturned(); ticket !== undefined; ticket = native.takeReturned()) {
      const block = this.lent.get(ticket);
      this.lent.delete(ticket);
      if (block) this.giveBack(block);
    }
  }

  private keepSweeping(): void {
    this.sweeper ??= setInterval(() => this.sweep(), SWEEP_MS).unref();
  }

  private sweep(): void {
    this.collectReturns();
    const resting = (block: Block): boolean => block.takenIn < this.sweeps;
    for (const [capacity, blocks] of this.free) {
      for (const block of blocks.filter(resting)) native.discard(block.bytes.buffer);
      this.free.set(
        capacity,
        blocks.filter((block) => !resting(block)),
      );
    }
    if (this.lastTakenIn < this.sweeps++) {
      this.writeOffLoans();
      clearInterval(this.sweeper);
      this.sweeper = undefined;
    }
  }
}

export const blockPool = new BlockPool();
