import Denque from 'denque';
import { startOf } from '../arguments.js';
import { Landing } from './landing.js';
import {
  batchCost,
  Frame,
  MAX_BATCH_BYTES,
  MAX_GRANTS,
  MAX_SMALL_BYTES,
  positionAfter,
  RECORD_HEADER_BYTES,
  recordBytes,
  suits,
  violation,
  WINDOW_BYTES,
} from './protocol.js';
import type { Receiver } from './receivers.js';
import { Slab } from './slab.js';
import { Waiters } from '../waiters.js';
import type { Wire } from './wire.js';

/** What a queued Buffer costs besides its bytes. */
const ENTRY_OVERHEAD_BYTES = 256;
/** Up to this size a round trip for each message matters more than a Buffer held ready, or one more copy. */
const MAX_SPARE_BYTES = 16 << 20;
/** Up to this size the peer gets a second Buffer, so that it writes the next message while we take in the last. */
const MAX_OVERLAP_BYTES = 4 << 20;
/** Up to this size a loop copies faster than a call. */
const MAX_LOOP_BYTES = 256;
const NO_BATCH = Slab.withRoom(0);

/** Node's own subclass, which makes a view without the checks and getters of `subarray`. */
const BufferView: new (buffer: ArrayBufferLike, offset: number, length: number) => Buffer = Reflect.get(
  Buffer,
  Symbol.species,
);

/** A batch in its slab, or one large message. */
interface Arrival {
  readonly place: Slab | Landing;
  readonly start: number;
  readonly length: number;
}

/** Everything that a connection receives, and the back-pressure on its peer. */
export class Inbox {
  /** Batches and large messages taken in. */
  deliveries = 0;
  /** Changes whenever a message arrives or is received. */
  activity = 0;
  private readonly arrivals = new Denque<Arrival>();
  private readonly receivers = new Waiters<Receiver>();
  private bufferedBytes = 0;
  private position = 0;
  private creditOwed = 0;
  /** The batch being handed out, from `cursor` to `batchEnd`. */
  private batch = NO_BATCH;
  private batchEnd = 0;
  private cursor = 0;
  /** In the order of their grants. */
  private landings: Landing[] = [];
  /** The receiver whose `into` the first landing is. */
  private landingFor: Receiver | undefined;
  /** The length of the large message that the peer has asked room for, and of the one that we foresee. */
  private asked = 0;
  private foreseen = 0;
  private lastCapacity = 0;
  private discarding = false;
  private ended = false;
  private failure: unknown;

  constructor(
    private readonly wire: Wire,
    private readonly highWaterMark: number,
    private readonly maxMessageSize: number,
  ) {}

  /** Whether a caller waits for a message. */
  get busy(): boolean {
    return !this.receivers.isEmpty();
  }

  /** Whether the peer is writing a large message. */
  get midMessage(): boolean {
    return this.asked > 0 && this.landings.length > 0;
  }

  get endedCleanly(): boolean {
    return this.ended && this.failure === undefined;
  }

  get full(): boolean {
    return this.bufferedBytes >= this.highWaterMark && !this.discarding;
  }

  /** The next small message of the batch in hand, if there is one. No caller can be waiting then. */
  nextInBatch(): Buffer | undefined {
    const cursor = this.cursor;
    if (cursor === this.batchEnd) return undefined;
    const length = this.batch.words[cursor >> 2];
    const message = new BufferView(this.batch.buffer, cursor + RECORD_HEADER_BYTES, length);
    this.cursor = cursor + recordBytes(length);
    this.activity = (this.activity + 1) | 0;
    return message;
  }

  receive<T>(receiver: Receiver<T>): Promise<T> {
    const message = this.receivers.join(receiver, receiver.signal);
    this.serve();
    return message;
  }

  takeCredit(): number {
    if (this.full) return 0;
    const credit = this.creditOwed;
    this.creditOwed = 0;
    return credit;
  }

  onBatch(length: number): void {
    this.creditOwed += batchCost(length);
    if (this.ended || this.asked > 0) throw violation('sent a batch out of turn');
    if (length === 0 || length % 8 !== 0 || length > MAX_BATCH_BYTES)
      throw violation(`sent a batch of ${length} bytes`);
    if (this.creditOwed > WINDOW_BYTES) throw violation('sent more than its credit');
    const slab = Slab.withRoom(length);
    const start = slab.used;
    this.copyBatch(slab, length);
    this.checkRecords(slab.words, start, start + length);
    if (!this.discarding) this.queue({ place: slab, start, length });
  }

  onAsk(length: number): void {
    if (length === 0 && this.ended) return;
    if (this.ended || this.asked > 0) throw violation('asked for room out of turn');
    if (length === 0) this.dropLanding();
    else this.skipToLandingFor(length);
    this.asked = length;
    this.foreseen = 0;
  }

  onLanded(length: number): void {
    if (this.asked > 0 && length !== this.asked) throw violation('wrote another message than it announced');
    this.skipToLandingFor(length);
    const { landingFor } = this;
    const landing = this.landings.shift();
    if (!landing) throw violation('wrote a message with no room granted');
    landing.seal();
    this.landingFor = undefined;
    this.asked = 0;
    const inRun = !landingFor && length <= MAX_SPARE_BYTES && suits(this.lastCapacity, length);
    this.lastCapacity = landing.mr.length;
    this.foreseen = inRun ? this.lastCapacity : 0;
    if (landingFor) {
      this.countDelivery();
      this.receivers.shift()!.deliver(landing.handOut(length));
    } else if (this.discarding) landing.release();
    else this.queue({ place: landing, start: 0, length });
  }

  /** Hands messages to the callers that wait, and gives the peer the room that this frees. */
  serve(): void {
    while (!this.receivers.isEmpty() && (this.cursor < this.batchEnd || !this.arrivals.isEmpty())) {
      const receiver = this.receivers.shift()!;
      try {
        receiver.deliver(this.take(receiver.into));
      } catch (error) {
        receiver.reject(error);
      }
    }
    if (!this.ended) return;
    for (const receiver of this.receivers.takeAll()) {
      if (this.failure) receiver.reject(this.failure);
      else receiver.deliver(null);
    }
  }

  /** Gives the peer what room there is. */
  reply(): void {
    const wire = this.wire;
    if (this.ended || this.full || !wire.hasRoom) return;
    if (this.creditOwed >= WINDOW_BYTES / 4) wire.postFrame(Frame.CREDIT, this.takeCredit());
    while (this.landings.length < this.landingsWanted() && wire.hasRoom) {
      const landing = this.landingInPlace() ?? new Landing(wire, this.asked || this.foreseen);
      const { length, addr, rkey } = landing.mr;
      this.landings.push(landing);
      wire.postFrame(Frame.GRANT, length, undefined, addr, rkey);
    }
  }

  /** From now on, drops what arrives. */
  discard(): void {
    this.discarding = true;
  }

  /** What has arrived can still be received. After that comes `null`, or `failure`. */
  end(failure?: unknown): void {
    if (this.ended) return;
    this.ended = true;
    this.failure = failure;
    // After a failure the peer may still be writing, so the region goes with its domain and is not reused.
    if (!failure) while (this.landings.length > 0) this.dropLanding();
    this.landings = [];
    this.landingFor = undefined;
    this.serve();
  }

  private landingsWanted(): number {
    if (this.foreseen === 0) return this.asked > 0 ? 1 : 0;
    return this.foreseen <= MAX_OVERLAP_BYTES && this.arrivals.isEmpty() ? MAX_GRANTS : 1;
  }

  /** The peer passes over the same grants. */
  private skipToLandingFor(length: number): void {
    if (length <= MAX_SMALL_BYTES || length > this.maxMessageSize) {
      throw violation(`announced a message of ${length} bytes; maxMessageSize is ${this.maxMessageSize}`);
    }
    while (this.landings.length > 0 && !suits(this.landings[0].mr.length, length)) this.dropLanding();
  }

  private copyBatch(slab: Slab, length: number): void {
    const { position } = this;
    const { used, words } = slab;
    if (length > MAX_LOOP_BYTES) this.wire.ring.copy(slab.bytes, used, position, position + length);
    else {
      const { ringWords } = this.wire;
      for (let at = 0; at < length; at += 4) words[(used + at) >> 2] = ringWords[(position + at) >> 2];
    }
    slab.used += length;
    this.position = positionAfter(position, length);
  }

  private checkRecords(words: Int32Array, cursor: number, end: number): void {
    const longest = Math.min(MAX_SMALL_BYTES, this.maxMessageSize);
    while (cursor < end) {
      const length = words[cursor >> 2];
      if (length < 0 || length > longest) throw violation(`packed a message of ${length >>> 0} bytes`);
      cursor += recordBytes(length);
    }
    if (cursor !== end) throw violation('packed a message that overruns its batch');
  }

  private queue(arrival: Arrival): void {
    this.arrivals.push(arrival);
    this.bufferedBytes += arrival.length + ENTRY_OVERHEAD_BYTES;
    this.countDelivery();
  }

  private countDelivery(): void {
    this.deliveries = (this.deliveries + 1) >>> 0;
    this.activity = (this.activity + 1) | 0;
  }

  private dequeue(): void {
    this.bufferedBytes -= this.arrivals.shift()!.length + ENTRY_OVERHEAD_BYTES;
  }

  /** A message that does not fit `into` stays where it is. */
  private take(into: Buffer | undefined): Buffer {
    if (this.cursor === this.batchEnd) {
      const { place, start, length } = this.arrivals.peekFront()!;
      if (place instanceof Landing) return this.takeLarge(place, length, into);
      this.dequeue();
      this.batch = place;
      this.cursor = start;
      this.batchEnd = start + length;
    }
    if (!into) return this.nextInBatch()!;
    const target = roomIn(into, this.batch.words[this.cursor >> 2]);
    this.nextInBatch()!.copy(target);
    return target;
  }

  private takeLarge(landing: Landing, length: number, into: Buffer | undefined): Buffer {
    const message = into ? roomIn(into, length) : landing.handOut(length);
    if (into) {
      landing.bytes.copy(message, 0, 0, length);
      landing.release();
    }
    this.dequeue();
    this.activity = (this.activity + 1) | 0;
    return message;
  }

  /** The `into` of the caller next in line, unless it may leave while the peer writes, or a copy is quicker. */
  private landingInPlace(): Landing | undefined {
    const receiver = this.receivers.peekFront();
    const length = this.asked;
    if (!receiver?.into || receiver.signal || length === 0 || receiver.into.length < length) return undefined;
    const landing = new Landing(this.wire, length, receiver.into);
    if (this.wire.isLocal && !landing.mr.shared && length <= MAX_SPARE_BYTES) {
      landing.mr.close();
      return undefined;
    }
    this.landingFor = receiver;
    return landing;
  }

  private dropLanding(): void {
    const landing = this.landings.shift();
    landing?.mr.close();
    landing?.release();
  }
}

function roomIn(into: Buffer, length: number): Buffer {
  if (length <= into.length) return startOf(into, length);
  throw new RangeError(`the next message has ${length} bytes, and into has room for ${into.length}`);
}
