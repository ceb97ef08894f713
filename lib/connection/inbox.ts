import Denque from 'denque';
import { Deferred } from './deferred.js';
import { Landing } from './landing.js';
import {
  batchCost,
  Frame,
  MAX_BATCH_BYTES,
  MAX_SMALL_BYTES,
  positionAfter,
  RECORD_HEADER_BYTES,
  recordBytes,
  suits,
  violation,
  WINDOW_BYTES,
} from './protocol.js';
import { Waiters } from './waiters.js';
import type { Wire } from './wire.js';

/** What a queued Buffer costs besides its bytes. */
const ENTRY_OVERHEAD_BYTES = 256;
/** Up to this size a round trip for each message matters more than a Buffer held ready, or one more copy. */
const MAX_SPARE_BYTES = 16 << 20;
const NO_BATCH = new DataView(new ArrayBuffer(0));

/** Node's own subclass, which makes a view without the checks and getters of `subarray`. */
const BufferView: new (buffer: ArrayBufferLike, offset: number, length: number) => Buffer = Reflect.get(
  Buffer,
  Symbol.species,
);

/** A batch, or one large message. */
interface Arrival {
  readonly bytes: Buffer;
  readonly length: number;
  readonly landing: Landing | undefined;
}

class Receiver extends Deferred<Buffer | null> {
  into: Buffer | undefined;
  abortable = false;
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
  private batch: DataView = NO_BATCH;
  private batchBuffer: ArrayBufferLike = NO_BATCH.buffer;
  private batchStart = 0;
  private batchEnd = 0;
  private cursor = 0;
  private landing: Landing | undefined;
  /** The receiver whose `into` the landing is. */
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
    return this.asked > 0 && this.landing !== undefined;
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
    const length = this.batch.getUint32(cursor, true);
    const message = new BufferView(this.batchBuffer, this.batchStart + cursor + RECORD_HEADER_BYTES, length);
    this.cursor = cursor + recordBytes(length);
    this.activity = (this.activity + 1) | 0;
    return message;
  }

  receive(into: Buffer | undefined, signal: AbortSignal | undefined): Promise<Buffer | null> {
    const receiver = new Receiver();
    receiver.into = into;
    receiver.abortable = signal !== undefined;
    const message = this.receivers.join(receiver, signal);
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
    if (length === 0 || length > MAX_BATCH_BYTES) throw violation(`sent a batch of ${length} bytes`);
    if (this.creditOwed > WINDOW_BYTES) throw violation('sent more than its credit');
    const bytes = Buffer.allocUnsafe(length);
    this.wire.ring.copy(bytes, 0, this.position, this.position + length);
    this.position = positionAfter(this.position, length);
    this.checkRecords(bytes);
    if (!this.discarding) this.queue({ bytes, length, landing: undefined });
  }

  onAsk(length: number): void {
    if (length === 0 && this.ended) return;
    if (this.ended || this.asked > 0) throw violation('asked for room out of turn');
    if (length !== 0) this.checkLarge(length);
    this.asked = length;
    this.foreseen = 0;
    if (this.landing && !suits(this.landing.bytes.length, length)) this.dropLanding();
  }

  onLanded(length: number): void {
    const { landing, landingFor } = this;
    this.checkLarge(length);
    if (!landing || !suits(landing.mr.length, length))
      throw violation('wrote a message with no room granted');
    landing.mr.close();
    this.landing = this.landingFor = undefined;
    this.asked = 0;
    const inRun = !landingFor && length <= MAX_SPARE_BYTES && suits(this.lastCapacity, length);
    this.lastCapacity = landing.mr.length;
    this.foreseen = inRun ? this.lastCapacity : 0;
    if (landingFor) {
      this.countDelivery();
      this.receivers.shift()!.resolve(landing.handOut(length));
    } else if (this.discarding) landing.release();
    else this.queue({ bytes: landing.bytes, length, landing });
  }

  /** Hands messages to the callers that wait, and gives the peer the room that this frees. */
  serve(): void {
    while (!this.receivers.isEmpty() && (this.cursor < this.batchEnd || !this.arrivals.isEmpty())) {
      const receiver = this.receivers.shift()!;
      try {
        receiver.resolve(this.take(receiver.into));
      } catch (error) {
        receiver.reject(error);
      }
    }
    if (!this.ended) return;
    for (const receiver of this.receivers.takeAll()) {
      if (this.failure) receiver.reject(this.failure);
      else receiver.resolve(null);
    }
  }

  /** Gives the peer what room there is. */
  reply(): void {
    const wire = this.wire;
    if (this.ended || this.full || !wire.hasRoom) return;
    if (this.creditOwed >= WINDOW_BYTES / 4) wire.postFrame(Frame.CREDIT, this.takeCredit());
    if (this.landing || (this.asked === 0 && this.foreseen === 0) || !wire.hasRoom) return;
    this.landing = this.landingInPlace() ?? new Landing(wire, this.asked || this.foreseen);
    const { length, addr, rkey } = this.landing.mr;
    wire.postFrame(Frame.GRANT, length, undefined, addr, rkey);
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
    if (!failure) this.dropLanding();
    this.landing = this.landingFor = undefined;
    this.serve();
  }

  private checkLarge(length: number): void {
    if (length <= MAX_SMALL_BYTES || length > this.maxMessageSize) {
      throw violation(`announced a message of ${length} bytes; maxMessageSize is ${this.maxMessageSize}`);
    }
  }

  private checkRecords(batch: Buffer): void {
    const longest = Math.min(MAX_SMALL_BYTES, this.maxMessageSize);
    let cursor = 0;
    while (cursor + RECORD_HEADER_BYTES <= batch.length) {
      const length = batch.readUInt32LE(cursor);
      if (length > longest) throw violation(`packed a message of ${length} bytes`);
      cursor += recordBytes(length);
    }
    if (cursor !== batch.length) throw violation('packed a message that overruns its batch');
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
      const { bytes, length, landing } = this.arrivals.peekFront()!;
      if (landing) return this.takeLarge(landing, length, into);
      this.dequeue();
      this.batchBuffer = bytes.buffer;
      this.batchStart = bytes.byteOffset;
      this.batch = new DataView(this.batchBuffer, this.batchStart, length);
      this.cursor = 0;
      this.batchEnd = length;
    }
    if (!into) return this.nextInBatch()!;
    const target = roomIn(into, this.batch.getUint32(this.cursor, true));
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
    if (!receiver?.into || receiver.abortable || length === 0 || receiver.into.length < length)
      return undefined;
    const landing = new Landing(this.wire, length, receiver.into);
    if (this.wire.isLocal && !landing.mr.shared && length <= MAX_SPARE_BYTES) {
      landing.mr.close();
      return undefined;
    }
    this.landingFor = receiver;
    return landing;
  }

  private dropLanding(): void {
    this.landing?.mr.close();
    this.landing?.release();
    this.landing = this.landingFor = undefined;
  }
}

function roomIn(into: Buffer, length: number): Buffer {
  if (length <= into.length) return into.subarray(0, length);
  throw new RangeError(`the next message has ${length} bytes, and into has room for ${into.length}`);
}
