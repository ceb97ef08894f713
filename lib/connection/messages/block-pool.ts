import { VerbsError } from '../../base/errors.js';
import { native } from '../../base/native.js';
import type { Mr } from '../../verbs/mr.js';
import { alloc } from '../../verbs/alloc.js';
import type { Pd } from '../../verbs/pd.js';

/** Shared memory that one large message at a time lands in. */
export interface Block {
  readonly bytes: Buffer<ArrayBuffer>;
  /** The number of the last sweep before it was taken. */
  takenIn: number;
  /**
   * It stays open while one connection uses the block again and again: to close it would wait for the peer's
   * next copy. That peer is the same user, and has the memory mapped in any case.
   */
  region: Mr | undefined;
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
  /** By ticket. A Map that changes this often makes garbage in the old generation, and so full collections. */
  private readonly lent: (Block | undefined)[] = [];
  private readonly freeTickets: number[] = [];
  /** The domains whose peer was found stopped in mid-copy since the last sweep. */
  private stuck = new WeakSet<Pd>();
  private sweeps = 0;
  private lastTakenIn = 0;
  private sweeper: NodeJS.Timeout | undefined;

  /** A block that suits a message of this length. If it has an open region, that is in `pd`. */
  take(messageBytes: number, pd: Pd): Block {
    const capacity =
      messageBytes > COARSE_STEP_BYTES
        ? Math.ceil(messageBytes / COARSE_STEP_BYTES) * COARSE_STEP_BYTES
        : 2 ** Math.ceil(Math.log2(messageBytes));
    this.collectReturns();
    const block = this.takeFree(capacity, pd) ?? { bytes: alloc(capacity), takenIn: 0, region: undefined };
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
    const ticket = this.freeTickets.pop() ?? this.lent.length;
    const loan = native.lend(new Uint8Array(block.bytes.buffer, 0, length), ticket);
    this.lent[ticket] = block;
    this.keepSweeping();
    return Buffer.from(loan);
  }

  /** What is on loan now will be freed, not used again. */
  writeOffLoans(): void {
    for (const block of this.lent) if (block) this.withdraw(block);
    this.lent.fill(undefined);
  }

  private takeFree(capacity: number, pd: Pd): Block | undefined {
    const blocks = this.free.get(capacity) ?? [];
    const own = blocks.findLastIndex(({ region }) => region?.pd === pd);
    if (own >= 0) return blocks.splice(own, 1)[0];
    const block = blocks.pop();
    return block && this.withdraw(block) ? block : undefined;
  }

  /** Closes a block's region. False if a stopped peer prevents that: the block then goes with its connection. */
  private withdraw(block: Block): boolean {
    const { region } = block;
    block.region = undefined;
    if (region === undefined || region.closed) return true;
    if (this.stuck.has(region.pd)) return false;
    try {
      region.close();
    } catch (error) {
      if (!(error instanceof VerbsError) || error.code !== 'EBUSY') throw error;
      this.stuck.add(region.pd);
    }
    return region.closed;
  }

  private collectReturns(): void {
    for (let ticket = native.takeReturned(); ticket !== undefined; ticket = native.takeReturned()) {
      const block = this.lent[ticket];
      this.lent[ticket] = undefined;
      this.freeTickets.push(ticket);
      if (block) this.giveBack(block);
    }
  }

  private keepSweeping(): void {
    this.sweeper ??= setInterval(() => this.sweep(), SWEEP_MS).unref();
  }

  private sweep(): void {
    this.collectReturns();
    this.stuck = new WeakSet();
    const resting = (block: Block): boolean => block.takenIn < this.sweeps;
    for (const [capacity, blocks] of this.free) {
      for (const block of blocks.filter(resting))
        if (this.withdraw(block)) native.discard(block.bytes.buffer);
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
