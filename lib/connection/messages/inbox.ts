import Denque from 'denque';
import { VerbsError } from '../../base/errors.js';
import { startOf } from '../arguments.js';
import { Waiters } from '../waiters.js';
import type { Block } from './blocks.js';
import { loans } from './loans.js';
import { Lease, MAX_BLOCK_RATIO, MIN_LOAN_BYTES, Parcel } from './parcel.js';
import { MAX_SMALL_BYTES, MAX_SPAN_BYTES, violation } from './protocol.js';
import type { Receiver } from './receivers.js';
import type { ReceiveSlots } from './receives.js';
import { BufferView, slab } from './slab.js';
import { Window } from './window.js';
import type { Wire } from './wire.js';

/** What a waiting message counts for at the least. */
const MIN_COST_BYTES = 16;
/** A longer message is rare enough to get an ordinary Buffer. */
const MAX_POOLED_BYTES = 64 << 20;

/** A Buffer is ready to be handed out. */
type Received = Buffer | Parcel;

/** A long message, of which the first spans have come. */
interface Assembly {
  readonly message: Received;
  readonly bytes: Buffer;
  /** The caller whose `into` the message is. */
  readonly receiver: Receiver | undefined;
  readonly length: number;
  filled: number;
}

/** The messages that a connection has received, and the callers that wait for them. */
export class Inbox {
  readonly window: Window;
  /** Messages that have come in, modulo 2^32. */
  deliveries = 0;
  bufferedBytes = 0;
  private readonly messages = new Denque<Received>();
  private readonly receivers = new Waiters<Receiver>();
  private assembly: Assembly | undefined;
  /** The last caller asked for `reuse`, so the next one probably will. */
  private reusing = false;
  private readonly leftBehind: Parcel[] = [];
  /** The peer has been given less than it could have, for want of room here. */
  private throttled = false;
  private yielding = false;
  private ended = false;
  private failure: unknown;

  /** `askToGrantRoom` has the session call `grantRoom`, and deal with its failure. `fail` ends the connection. */
  constructor(
    private readonly wire: Wire,
    public highWaterMark: number,
    private readonly maxMessageSize: number,
    private readonly askToGrantRoom: () => void,
    private readonly fail: (error: unknown) => void,
  ) {
    this.window = new Window(wire, askToGrantRoom);
  }

  /** Whether a caller waits for a message. */
  get busy(): boolean {
    return !this.receivers.isEmpty();
  }

  get waitingMessages(): number {
    return this.messages.length;
  }

  get midMessage(): boolean {
    return this.assembly !== undefined;
  }

  get endedCleanly(): boolean {
    return this.ended && this.failure === undefined;
  }

  /** Whether the peer is being held back. */
  get full(): boolean {
    return this.bufferedBytes >= this.highWaterMark && !this.ended;
  }

  newLease(): Lease {
    return new Lease(this.leftBehind);
  }

  /** The next message, if the caller need not wait for it, for other callers or for the event loop. */
  takeNow(lease?: Lease): Buffer | undefined {
    if (this.messages.isEmpty() || !this.receivers.isEmpty() || this.wire.runtime.mustYield())
      return undefined;
    if (isDetached(this.messages.peekFront()!)) return undefined;
    const message = this.take(undefined, lease);
    if (this.throttled) this.askToGrantRoom();
    return message;
  }

  receive<T>(receiver: Receiver<T>): Promise<T> {
    const { runtime } = this.wire;
    const message = this.receivers.join(receiver, receiver.signal);
    this.reusing = receiver.lease !== undefined;
    receiver.lease?.release();
    if (this.messages.isEmpty()) {
      this.window.callerWaited = true;
      if (this.ended) this.serve();
      else runtime.expect();
    } else if (runtime.mustYield()) this.serveNextTurn();
    else {
      this.serve();
      if (this.throttled) this.askToGrantRoom();
    }
    return message;
  }

  /** Credit to send along with a message. */
  takeCredit(most: number): number {
    return this.bufferedBytes < this.highWaterMark ? this.window.takeCredit(most) : 0;
  }

  onSmall(slots: ReceiveSlots, offset: number, length: number): void {
    this.window.spend();
    this.checkStart(length, MAX_SMALL_BYTES);
    if (this.reusing) this.queue(copyOf(slots.bytes, offset, length, true));
    else this.queue(slab.copyWords(slots.words, offset >> 2, length));
  }

  onSpan(length: number, skip: number): void {
    if (!this.assembly) this.checkStart(length, MAX_SPAN_BYTES);
    const block = this.window.onSpan(length, skip);
    const offset = block.filled - length;
    if (this.assembly) this.assemble(this.assembly, block.bytes.subarray(offset, block.filled));
    else if (this.mayStayIn(block, length)) this.queue(new Parcel(block.hold(), offset, length));
    else this.queue(copyOf(block.bytes, offset, length, this.reusing || length >= MIN_LOAN_BYTES));
  }

  onBegin(length: number): void {
    this.window.spend();
    this.checkStart(length, Infinity);
    if (length <= MAX_SPAN_BYTES) throw violation(`announced a message of only ${length} bytes`);
    // A caller with a signal may leave while its memory is half written.
    const next = this.messages.isEmpty() ? this.receivers.peekFront() : undefined;
    const receiver = next?.into && next.into.length >= length && !next.signal ? next : undefined;
    const message =
      receiver?.into?.subarray(0, length) ??
      (this.reusing || length <= MAX_POOLED_BYTES ? Parcel.make(length) : Buffer.allocUnsafeSlow(length));
    const bytes = message instanceof Parcel ? message.view() : message;
    this.assembly = { message, bytes, receiver, length, filled: 0 };
  }

  /** Hands messages to the callers that wait. */
  serve(): void {
    const { receivers, messages } = this;
    while (!receivers.isEmpty() && !messages.isEmpty()) {
      if (isDetached(messages.peekFront()!)) {
        this.loseMessages();
        break;
      }
      const receiver = receivers.shift()!;
      try {
        receiver.deliver(this.take(receiver.into, receiver.lease));
      } catch (error) {
        receiver.reject(error);
      }
    }
    if (!this.ended) return;
    for (const receiver of receivers.takeAll()) {
      if (this.failure) receiver.reject(this.failure);
      else receiver.deliver(null);
    }
  }

  /** Gives the peer what room there is. */
  grantRoom(): void {
    const excess = this.bufferedBytes - this.highWaterMark;
    this.throttled = excess >= 0 && !this.ended;
    if (!this.ended) this.window.refill(excess);
  }

  /** What has arrived can still be received. After that comes `null`, or `failure`. */
  end(failure?: unknown): void {
    if (this.ended) return;
    const { assembly } = this;
    if (assembly && !failure) throw violation('ended in the middle of a message');
    this.ended = true;
    this.failure = failure;
    this.throttled = false;
    this.assembly = undefined;
    if (assembly?.message instanceof Parcel) assembly.message.release();
    this.window.close();
    this.serve();
  }

  private checkStart(length: number, longest: number): void {
    if (this.ended || this.assembly) throw violation('sent a message out of turn');
    if (length > longest || length > this.maxMessageSize)
      throw violation(`sent a message of ${length} bytes; maxMessageSize is ${this.maxMessageSize}`);
  }

  /** A peer on the network could change the message under its reader, so only one on this host saves the copy. */
  private mayStayIn(block: Block, length: number): boolean {
    if (!this.wire.isLocal || !block.lendable) return false;
    if (this.reusing) return true;
    return length >= MIN_LOAN_BYTES && length * MAX_BLOCK_RATIO >= block.bytes.length && loans.hasRoom;
  }

  private assemble(assembly: Assembly, span: Buffer): void {
    if (assembly.filled + span.length > assembly.length) throw violation('sent more than it had announced');
    if (assembly.bytes.length !== assembly.length) throw detachedError();
    span.copy(assembly.bytes, assembly.filled);
    assembly.filled += span.length;
    if (assembly.filled < assembly.length) return;
    this.assembly = undefined;
    if (!assembly.receiver) {
      this.queue(assembly.message);
      return;
    }
    this.deliveries = (this.deliveries + 1) | 0;
    this.receivers.shift()!.deliver(assembly.bytes);
  }

  private queue(message: Received): void {
    this.messages.push(message);
    this.bufferedBytes += Math.max(message.length, MIN_COST_BYTES);
    this.deliveries = (this.deliveries + 1) | 0;
  }

  /** A message that does not fit `into` stays where it is. */
  private take(into: Buffer | undefined, lease: Lease | undefined): Buffer {
    const message = this.messages.peekFront()!;
    const { length } = message;
    const bytes = into || lease || message instanceof Parcel ? this.unwrap(message, into, lease) : message;
    this.messages.shift();
    this.bufferedBytes -= Math.max(length, MIN_COST_BYTES);
    this.reusing = lease !== undefined;
    return bytes;
  }

  private unwrap(message: Received, into: Buffer | undefined, lease: Lease | undefined): Buffer {
    lease?.release();
    if (!(message instanceof Parcel)) return into ? copyInto(into, message) : message;
    if (lease) return (lease.parcel = message).view();
    const bytes = into ? copyInto(into, message.view()) : message.keep();
    message.release();
    return bytes;
  }

  /** The next message has lost its bytes. To deliver those behind it would leave a gap. */
  private loseMessages(): void {
    const error = detachedError();
    for (const message of this.messages.toArray()) if (message instanceof Parcel) message.release();
    this.messages.clear();
    this.bufferedBytes = 0;
    this.failure = error;
    this.fail(error);
  }

  private serveNextTurn(): void {
    if (this.yielding) return;
    this.yielding = true;
    this.wire.runtime.nextTurn(() => {
      this.yielding = false;
      this.serve();
      this.askToGrantRoom();
    });
  }
}

/** Even an empty message is a view of a slab that is not. */
function isDetached(message: Received): boolean {
  return message instanceof Parcel
    ? message.detached
    : message.length === 0 && message.buffer.byteLength === 0;
}

function detachedError(): VerbsError {
  return new VerbsError('EFAULT', 'a message was lost, because the ArrayBuffer that held it was detached');
}

function copyOf(source: Buffer, offset: number, length: number, pooled: boolean): Received {
  const message = pooled ? Parcel.make(length) : slab.take(length);
  const target = message instanceof Parcel ? message.view() : message;
  target.set(new BufferView(source.buffer, source.byteOffset + offset, length));
  return message;
}

function copyInto(into: Buffer, message: Buffer): Buffer {
  if (message.length > into.length)
    throw new RangeError(
      `the next message has ${message.length} bytes, and into has room for ${into.length}`,
    );
  const target = startOf(into, message.length);
  message.copy(target);
  return target;
}
