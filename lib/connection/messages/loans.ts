import { native } from '../../base/native.js';
import { Alarm } from '../../runtime/alarm.js';
import { reactor } from '../../runtime/reactor.js';
import type { Block } from './blocks.js';
import { BufferView } from './slab.js';
import { collectYoungGarbage, countGarbage } from './young-garbage.js';

const SWEEP_US = 1e6;
/** What a peer has written counts in its resident memory too, for as long as we keep it. */
const MAX_PEER_WRITTEN_BYTES = 40 << 20;

interface Loan {
  readonly block: Block;
  /** The count of exposures when it was made. */
  readonly exposures: number;
}

/**
 * Hands out parts of blocks as Buffers for the caller to keep. A loan holds its block until the garbage collector
 * has found it unreachable.
 */
class Loans {
  /** By ticket. A Map that changes this often makes garbage in the old generation, and so full collections. */
  private readonly out: (Loan | undefined)[] = [];
  private readonly freeTickets: number[] = [];
  private readonly sweeper = new Alarm(reactor, () => this.sweep());
  private peerWrittenBytes = 0;
  private exposures = 0;
  /** Sweeps since the last loan. */
  private quietSweeps = 0;
  /** The newest loan, while it covers messages that are yet to be handed out. */
  private buffer: ArrayBuffer | undefined;
  private block: Block | undefined;
  private start = 0;

  /** Whether a message may stay in the block that the peer wrote it to. */
  get hasRoom(): boolean {
    return this.peerWrittenBytes < MAX_PEER_WRITTEN_BYTES;
  }

  lend(block: Block, offset: number, length: number): Buffer {
    let { buffer } = this;
    if (
      !buffer ||
      block !== this.block ||
      offset < this.start ||
      offset + length > this.start + buffer.byteLength
    )
      buffer = this.open(block, offset);
    const at = offset - this.start;
    this.buffer = buffer.byteLength - at - length >= length ? buffer : undefined;
    return new BufferView(buffer, at, length);
  }

  /** What is on loan now may be mapped by a peer. */
  onExposure(): void {
    this.exposures++;
  }

  /** Gives the blocks of ended loans back to their pools. */
  collect(): void {
    if (this.freeTickets.length === this.out.length) return;
    for (let ticket = native.takeReturned(); ticket !== undefined; ticket = native.takeReturned()) {
      const { block, exposures } = this.out[ticket]!;
      this.out[ticket] = undefined;
      this.freeTickets.push(ticket);
      if (--block.loans === 0 && block.mr) this.peerWrittenBytes -= block.bytes.length;
      block.mayBeMapped ||= exposures !== this.exposures;
      block.release();
    }
  }

  /** One loan serves all that has arrived in the block so far, since it costs as much as copying kilobytes. */
  private open(block: Block, offset: number): ArrayBuffer {
    const length = block.filled - offset;
    this.buffer = undefined;
    // What a loan ties up is its whole block.
    if (block.loans === 0) countGarbage(block.bytes.length);
    const ticket = this.freeTickets.at(-1) ?? this.out.length;
    const buffer = native.lend(new Uint8Array(block.bytes.buffer, offset, length), ticket);
    this.freeTickets.pop();
    this.out[ticket] = { block: block.hold(), exposures: this.exposures };
    if (block.loans++ === 0 && block.mr) this.peerWrittenBytes += block.bytes.length;
    this.block = block;
    this.start = offset;
    this.quietSweeps = 0;
    if (!this.sweeper.running) this.sweeper.start(SWEEP_US);
    return buffer;
  }

  private sweep(): void {
    this.buffer = this.block = undefined;
    this.collect();
    if (this.freeTickets.length === this.out.length) return;
    // An idle program makes no garbage, so nothing else would find the last messages dead.
    if (++this.quietSweeps === 2) collectYoungGarbage();
    this.sweeper.start(SWEEP_US * Math.min(8, Math.max(1, this.quietSweeps - 8)));
  }
}

export const loans = new Loans();
