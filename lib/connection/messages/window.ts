import Denque from 'denque';
import { Alarm } from '../../runtime/alarm.js';
import { Block, capacityFor } from './blocks.js';
import { loans } from './loans.js';
import {
  aligned,
  FIRST_BLOCK_BYTES,
  FIRST_CREDIT,
  Frame,
  MAX_OFFERS,
  MAX_SPAN_BYTES,
  violation,
} from './protocol.js';
import type { Wire } from './wire.js';

const FIRST_WINDOW_BYTES = 2 * FIRST_BLOCK_BYTES;
/** Enough for 400 MB/s at a round trip of 20 ms, when blocks are only half filled. */
const MAX_NETWORK_WINDOW_BYTES = 16 << 20;
/** On this host a larger window only drives the messages out of the cache. */
const MIN_HOST_LIMIT_BYTES = 512 << 10;
const MAX_HOST_LIMIT_BYTES = 2 << 20;
const BLOCKS_IN_WINDOW = 8;
/** The size of blocks follows the longest span in about this many. */
const MEMORY_BLOCKS = 32;
const IDLE_US = 1e6;

/**
 * What the peer may send: its credit, and the blocks on offer. Both start small, and grow when the peer and our
 * caller have each had to wait, since only then are they what holds the traffic back.
 */
export class Window {
  /** Our caller has waited for a message since the window last grew. */
  callerWaited = false;
  private credit = FIRST_CREDIT;
  /** Spent by the peer, and not yet given back. */
  private creditToReturn = 0;
  private peerStarved = false;
  private readonly offered = new Denque<Block>();
  private offeredBytes = 0;
  private targetBytes = FIRST_WINDOW_BYTES;
  private bytesSinceGrowth = 0;
  private longestSpan = 0;
  private longestSpanBefore = 0;
  private blocksPassed = 0;
  private idleTimer: Alarm | undefined;
  private used = false;
  private recall: 'none' | 'due' | 'sent' = 'none';

  constructor(
    private readonly wire: Wire,
    private readonly onIdle: () => void,
  ) {
    for (const offset of [0, FIRST_BLOCK_BYTES]) {
      const bytes = wire.memory.subarray(offset, offset + FIRST_BLOCK_BYTES);
      this.offered.push(new Block(wire.blocks, bytes, false, wire.firstBlocks, offset).hold());
      this.offeredBytes += FIRST_BLOCK_BYTES;
    }
  }

  /** The peer has used a receive that needs credit. */
  spend(): void {
    if (++this.creditToReturn > this.credit) throw violation('sent more than its credit');
  }

  /** Credit for the caller to send along with a message. */
  takeCredit(most: number): number {
    const credit = Math.min(this.creditToReturn, most);
    this.creditToReturn -= credit;
    return credit;
  }

  /** Returns the block, of which the span is now the last bytes filled. */
  onSpan(length: number, skip: number): Block {
    this.spend();
    this.passOver(skip);
    const block = this.offered.peekFront();
    if (!block || aligned(block.filled) + length > block.bytes.length)
      throw violation('wrote a message that it had no room for');
    block.filled = aligned(block.filled) + length;
    this.bytesSinceGrowth += length;
    this.longestSpan = Math.max(this.longestSpan, length);
    this.used = true;
    return block;
  }

  onWant(length: number, skip: number): void {
    this.spend();
    if (length > MAX_SPAN_BYTES) throw violation(`asked for a block of ${length} bytes`);
    this.passOver(skip);
    if (length === 0) {
      this.recall = 'none';
      this.targetBytes = FIRST_WINDOW_BYTES;
      this.longestSpan = this.longestSpanBefore = this.bytesSinceGrowth = 0;
      return;
    }
    this.used = true;
    this.longestSpan = Math.max(this.longestSpan, length);
    this.targetBytes = Math.max(this.targetBytes, capacityFor(length));
    if (this.callerWaited && this.bytesSinceGrowth >= this.targetBytes / 2) {
      this.targetBytes = Math.min(4 * this.targetBytes, this.limitBytes);
      this.bytesSinceGrowth = 0;
      this.callerWaited = false;
    }
  }

  onStarved(): void {
    if (this.peerStarved) throw violation('asked twice for more credit');
    this.peerStarved = true;
  }

  /** Gives the peer what it may have. `excess` is by how much the messages that wait exceed their limit. */
  refill(excess: number): void {
    const { wire } = this;
    if (excess < 0) this.giveCredit();
    if (this.recall === 'due' && wire.hasRoom) {
      this.recall = 'sent';
      wire.postFrame(Frame.RECALL, 0);
    }
    while (this.offeredBytes < this.targetBytes && this.offered.length < MAX_OFFERS) {
      const capacity = Math.max(this.unitBytes, capacityFor(this.targetBytes / BLOCKS_IN_WINDOW));
      const room = Math.max(this.targetBytes, capacity) - this.offeredBytes - capacity;
      if (room < 0 || excess >= room || !wire.hasRoom) return;
      this.offer(capacity);
    }
  }

  /** The peer writes no more, or its blocks go with the connection. */
  close(): void {
    this.idleTimer?.stop();
    this.passOver(this.offered.length);
  }

  /** The smallest block that holds any recent span. */
  private get unitBytes(): number {
    return capacityFor(Math.max(FIRST_BLOCK_BYTES, this.longestSpan, this.longestSpanBefore));
  }

  private get limitBytes(): number {
    if (!this.wire.isLocal) return MAX_NETWORK_WINDOW_BYTES;
    const unit = capacityFor(Math.max(this.longestSpan, this.longestSpanBefore));
    return Math.max(MIN_HOST_LIMIT_BYTES, Math.min(32 * unit, MAX_HOST_LIMIT_BYTES), 4 * unit);
  }

  private giveCredit(): void {
    const { wire } = this;
    const grows = this.peerStarved && this.callerWaited && this.credit === FIRST_CREDIT;
    if ((this.creditToReturn < this.credit >> 2 && !grows) || !wire.hasRoom) return;
    const added = grows ? wire.addReceives() : 0;
    this.credit += added;
    wire.postFrame(Frame.CREDIT, this.takeCredit(this.creditToReturn) + added);
  }

  private offer(capacity: number): void {
    loans.collect();
    const block = this.wire.blocks.take(capacity);
    const { addr, rkey } = block.mr!;
    this.offered.push(block);
    this.offeredBytes += capacity;
    this.wire.postFrame(Frame.OFFER, capacity, addr + (block.offset ?? 0), rkey);
    if (this.offeredBytes <= FIRST_WINDOW_BYTES) return;
    this.idleTimer ??= new Alarm(this.wire.runtime, () => this.checkIdle());
    if (!this.idleTimer.running) this.idleTimer.start(IDLE_US);
  }

  private passOver(count: number): void {
    if (count > this.offered.length) throw violation('passed over a block that was not on offer');
    for (let left = count; left > 0; left--) {
      const block = this.offered.shift()!;
      this.offeredBytes -= block.bytes.length;
      block.release();
      if (++this.blocksPassed % MEMORY_BLOCKS === 0 && this.longestSpan > 0) this.forgetOldSpans();
    }
  }

  private forgetOldSpans(): void {
    this.longestSpanBefore = this.longestSpan;
    this.longestSpan = 0;
    this.targetBytes = Math.min(this.targetBytes, this.limitBytes);
  }

  /** An idle connection should tie up no more than a new one. */
  private checkIdle(): void {
    if (this.offeredBytes <= FIRST_WINDOW_BYTES) return;
    this.idleTimer!.start(IDLE_US);
    if (!this.used && this.recall === 'none') {
      this.recall = 'due';
      this.onIdle();
    }
    this.used = false;
  }
}
