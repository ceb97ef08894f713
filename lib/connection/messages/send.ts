import { WrOpcode } from '../../base/constants.js';
import { type Payload, Slicer } from '../arguments.js';
import { checkIntact, Operation, Step } from './operation.js';
import { MAX_SPAN_BYTES } from './protocol.js';
import type { Transmitter } from './transmitter.js';
import type { Wire } from './wire.js';

/** Short enough for the receiver to copy one out of the cache while the next is written. */
const LONG_SPAN_BYTES = 512 << 10;

/** What a send needs of its outbox. */
export interface SendHost {
  readonly wire: Wire;
  readonly transmitter: Transmitter;
  bufferedAmount: number;
  /** Sends that have resolved, modulo 2^32. */
  resolved: number;
}

/** A message that could not leave at once. */
export class Send extends Operation {
  /** How much of it is posted. */
  private posted: number | undefined;
  private slicer: Slicer | undefined;
  private unlisten: (() => void) | undefined;
  private released = false;

  /** Without `payload`, it has been posted already. */
  constructor(
    private readonly host: SendHost,
    private payload: Payload | undefined,
    private readonly length: number,
  ) {
    super();
    host.bufferedAmount += length;
    this.begun = payload === undefined;
    if (this.begun) this.posted = length;
  }

  /** `onWithdrawn` is called if the signal aborts before the message has begun to leave. */
  withdrawOn(signal: AbortSignal, onWithdrawn: () => void): void {
    const withdraw = (): void => {
      if (this.begun) return;
      this.withdrawn = true;
      this.fail(abortError(signal));
      onWithdrawn();
    };
    signal.addEventListener('abort', withdraw);
    this.unlisten = () => signal.removeEventListener('abort', withdraw);
  }

  step(): Step {
    const { wire, transmitter } = this.host;
    if (this.begun && !transmitter.checkAllSent()) return Step.UNSENT;
    if (this.posted !== this.length) return this.postMore() ? Step.MORE : Step.BLOCKED;
    if (!wire.peerIsLeaving) {
      this.complete();
      return Step.DONE;
    }
    // Only a completion behind the message shows that the peer was still there to take it.
    wire.gather(undefined, 0, 0);
    wire.post(WrOpcode.RDMA_WRITE, 0, 0, 0, this);
    return Step.POSTED;
  }

  get isPosted(): boolean {
    return this.posted === this.length;
  }

  /**
   * Posts it while earlier messages have yet to leave, if it has at most `room` bytes and cannot be withdrawn.
   * Returns the room that is left, or -1.
   */
  postEarly(room: number): number {
    if (this.length > room || this.unlisten !== undefined) return -1;
    try {
      return this.postMore() ? room - this.length : -1;
    } catch (error) {
      if (this.begun) throw error;
      return -1; // It fails in its turn.
    }
  }

  complete(): void {
    this.release();
    this.host.resolved = (this.host.resolved + 1) | 0;
    this.resolve();
  }

  override fail(error: unknown): void {
    this.release();
    this.reject(error);
  }

  private postMore(): boolean {
    const { transmitter } = this.host;
    const { length } = this;
    const payload = this.payload!;
    if (this.slicer) return this.postNextSpan(this.slicer);
    checkIntact(payload, length);
    // From here on, an exception may leave part of a message behind.
    this.begun = true;
    if (length > MAX_SPAN_BYTES) {
      if ((this.begun = transmitter.postBegin(length, LONG_SPAN_BYTES))) this.slicer = new Slicer(payload);
    } else if ((this.begun = transmitter.post(payload, length, true))) this.posted = length;
    return this.begun;
  }

  private postNextSpan(slicer: Slicer): boolean {
    const posted = this.posted ?? 0;
    const length = Math.min(LONG_SPAN_BYTES, this.length - posted);
    const span = slicer.peek(length);
    checkIntact(span, length);
    if (!this.host.transmitter.postSpan(span, length, true)) return false;
    slicer.advance();
    this.posted = posted + length;
    return true;
  }

  private release(): void {
    if (!this.released) this.host.bufferedAmount -= this.length;
    this.released = true;
    this.payload = this.slicer = undefined;
    this.unlisten?.();
  }
}

/** As in Node's own calls, any other reason becomes the cause. */
export function abortError({ reason }: AbortSignal): Error {
  if (reason instanceof Error && reason.name === 'AbortError') return reason;
  const error = new Error('the operation was aborted', { cause: reason });
  return Object.assign(error, { name: 'AbortError', code: 'ABORT_ERR' });
}
