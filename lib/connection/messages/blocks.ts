import { VerbsError } from '../../base/errors.js';
import { native } from '../../base/native.js';
import type { Runtime } from '../../core/runtime.js';
import { Alarm } from '../../runtime/alarm.js';
import { alloc } from '../../verbs/alloc.js';
import type { Mr } from '../../verbs/objects.js';

const SWEEP_US = 1e6;
const COARSE_STEP_BYTES = 4 << 20;

/** The size of block that holds this many bytes. */
export function capacityFor(bytes: number): number {
  if (bytes > COARSE_STEP_BYTES) return Math.ceil(bytes / COARSE_STEP_BYTES) * COARSE_STEP_BYTES;
  return bytes <= 1 ? 1 : 1 << (32 - Math.clz32(bytes - 1));
}

/** Memory that is filled from its start, and goes back to its pool when the last holder lets go. */
export class Block {
  filled = 0;
  /** How many loans of it are out. */
  loans = 0;
  /** A peer may have mapped it for good, so it must never hold another message. */
  mayBeMapped = false;
  /** It has been free since the last sweep. */
  idle = false;
  private holders = 0;

  constructor(
    private readonly pool: BlockPool,
    readonly bytes: Buffer<ArrayBuffer>,
    /** Whether it is an `alloc` allocation of its own, which can be lent and outlives its connection. */
    readonly lendable: boolean,
    /** Open for as long as the block exists. */
    readonly mr: Mr | undefined,
    /** Where it lies in a region that it shares with the connection's other memory. */
    readonly offset?: number,
  ) {}

  /** On Node 20, a byte stream can take the memory away from under a message. */
  get detached(): boolean {
    return this.bytes.length === 0;
  }

  hold(): this {
    this.holders++;
    return this;
  }

  release(): void {
    if (--this.holders === 0) this.pool.giveBack(this);
  }
}

/** The first touch of fresh memory costs several times as much as a copy into it, so blocks are used again. */
export class BlockPool {
  private readonly free = new Map<number, Block[]>();
  private sweeper: Alarm | undefined;
  private closed = false;

  /** `register` gives each new block its region. */
  constructor(
    private readonly runtime: Runtime,
    private readonly register?: (bytes: Buffer) => Mr,
  ) {}

  /** A block that the caller holds. */
  take(capacity: number): Block {
    let block: Block;
    do block = this.free.get(capacity)?.pop() ?? this.make(capacity);
    while (block.detached);
    block.filled = 0;
    block.idle = false;
    return block.hold();
  }

  giveBack(block: Block): void {
    if (this.closed || block.mayBeMapped || block.detached) {
      void destroy(block);
      return;
    }
    const blocks = this.free.get(block.bytes.length);
    if (blocks) blocks.push(block);
    else this.free.set(block.bytes.length, [block]);
    if (block.offset === undefined) this.keepSweeping();
  }

  /** Blocks that are held stay good until they are released. */
  close(): void {
    this.closed = true;
    this.sweeper?.stop();
    for (const blocks of this.free.values()) for (const block of blocks) void destroy(block);
    this.free.clear();
  }

  private make(capacity: number): Block {
    let shared: Buffer<ArrayBuffer> | undefined;
    try {
      shared = alloc(capacity);
    } catch (error) {
      // Out of descriptors. Ordinary memory is only slower.
      if (!(error instanceof VerbsError)) throw error;
    }
    const bytes = shared ?? Buffer.alloc(capacity);
    return new Block(this, bytes, shared !== undefined, this.register?.(bytes));
  }

  private keepSweeping(): void {
    this.sweeper ??= new Alarm(this.runtime, () => this.sweep());
    if (!this.sweeper.running) this.sweeper.start(SWEEP_US);
  }

  /** Blocks that have been idle for a whole sweep go back to the system. */
  private sweep(): void {
    for (const [capacity, blocks] of this.free) {
      for (const block of blocks) if (block.idle) void destroy(block);
      const kept = blocks.filter((block) => !block.idle);
      this.free.set(capacity, kept);
      for (const block of kept) if ((block.idle = block.offset === undefined)) this.keepSweeping();
    }
  }
}

async function destroy(block: Block): Promise<void> {
  if (block.offset !== undefined) return;
  if (block.mr && !block.mr.closed) await block.mr.closeSoon();
  if (block.lendable && !block.mayBeMapped && !block.detached) native.discard(block.bytes.buffer);
}
