import Denque from 'denque';
import { VerbsError } from '../../base/errors.js';
import type { RemoteMemory } from '../../verbs/work-requests.js';
import { lengthOf, type Payload } from '../arguments.js';
import { Operation, Step } from './operation.js';
import { Frame, MAX_SPAN_BYTES, violation } from './protocol.js';
import { Send, type SendHost } from './send.js';
import { type CreditSource, Transmitter } from './transmitter.js';
import type { Completable, Wire } from './wire.js';

const SENT = Promise.resolve();
/** How much may be posted behind a send that has yet to leave. All of them resolve together. */
const EARLY_BYTES = 64 << 10;
const EARLY_SENDS = 256;

/** A request that goes behind everything called before it. `post` says whether it could. */
class Marker extends Operation {
  constructor(private readonly post: (done: Completable) => boolean) {
    super();
  }

  step(): Step {
    return this.post(this) ? Step.POSTED : Step.BLOCKED;
  }

  complete(): void {
    this.resolve();
  }
}

/** Everything that a connection sends, in call order. */
export class Outbox implements SendHost {
  readonly transmitter: Transmitter;
  /** The largest message that the peer takes. */
  maxMessageSize = 0;
  bufferedAmount = 0;
  resolved = 0;
  /** Why nothing more is taken. */
  refusal: unknown;
  private readonly waiting = new Denque<Operation<any>>();
  private readonly posted = new Denque<Operation<any>>();
  /** `pump` will be called without our asking. */
  private resuming = false;
  /** Why no more messages are taken. */
  private messageRefusal: unknown;

  /** `fail` ends the connection. */
  constructor(
    readonly wire: Wire,
    source: CreditSource,
    private readonly fail: (error: unknown) => void,
  ) {
    this.transmitter = new Transmitter(wire, source);
  }

  /** Whether an operation waits for the peer. */
  get busy(): boolean {
    return !this.waiting.isEmpty() || !this.posted.isEmpty();
  }

  checkOpen(): void {
    if (this.refusal) throw this.refusal;
  }

  open(hello: RemoteMemory): void {
    if (hello.length === 0) throw violation('takes no messages');
    this.maxMessageSize = hello.length;
    this.transmitter.open(hello);
  }

  send(payload: Payload, signal?: AbortSignal): Promise<void> {
    const { wire } = this;
    const length = this.measure(payload);
    const isPosted = this.postNow(payload, length, true);
    if (isPosted && this.transmitter.checkAllSent() && !wire.peerIsLeaving) {
      this.resolved = (this.resolved + 1) | 0;
      // A loop of sends that never has to wait must still let timers and I/O run.
      return wire.runtime.mustYield() ? wire.nextTurn() : SENT;
    }
    const send = new Send(this, isPosted ? undefined : payload, length);
    if (signal) send.withdrawOn(signal, () => this.pump());
    return this.enqueue(send);
  }

  trySend(payload: Payload): boolean {
    const length = this.measure(payload);
    if (this.wire.peerIsLeaving || !this.wire.qp.allSent) return false;
    if (!this.postNow(payload, length, false)) return false;
    // It may have come too late. `false` would claim that it was not sent, and there is no waiting to find out.
    if (this.wire.peerIsLeaving) throw new VerbsError('EPIPE', 'the peer is closing the connection');
    this.resolved = (this.resolved + 1) | 0;
    return true;
  }

  enqueue<T>(operation: Operation<T>): Promise<T> {
    this.checkOpen();
    return this.append(operation);
  }

  /** Resolves once the peer knows that no more messages follow. */
  end(): Promise<void> {
    const ended = this.enqueue(new Marker((done) => (this.wire.postFrame(Frame.END, 0, 0, 0, done), true)));
    this.messageRefusal ??= new VerbsError('EPIPE', 'this side has ended its messages');
    return ended;
  }

  /** Queues CLOSE, and refuses later operations with `refusal`. Resolves once the peer holds all. */
  close(refusal: Error, countDeliveries: () => number): Promise<void> {
    this.refusal = this.messageRefusal = refusal;
    return this.append(
      new Marker((done) => {
        // The peer may leave as soon as it sees CLOSE, and then nothing could be asked for again.
        if (!this.posted.isEmpty()) return false;
        this.wire.postFrame(Frame.CLOSE, countDeliveries() >>> 0, 0, 0, done);
        return true;
      }),
    );
  }

  /** Resolves once the peer will see, after any send of its own, that we may have left. */
  announceLeaving(): Promise<void> {
    return this.append(new Marker((done) => (this.transmitter.postLeaving(done), true)));
  }

  /** Requests complete in order. */
  onCompleted(request: Completable): void {
    if (this.posted.peekFront() === request) this.posted.shift();
    request.complete();
  }

  /** Posts what can be posted. */
  pump(): void {
    try {
      if (!this.resuming) this.postWaiting();
    } catch (error) {
      this.fail(error);
    }
  }

  /** Rejects the operations that have not begun. */
  callOff(error: Error): void {
    let first = 0;
    while (this.waiting.peekAt(first)?.begun) first++;
    for (const operation of this.waiting.remove(first, Infinity) ?? []) operation.fail(error);
  }

  /** Rejects everything, now and from now on. */
  stop(error: unknown): void {
    this.refusal = this.messageRefusal = error;
    for (const queue of [this.posted, this.waiting]) {
      for (const operation of queue.toArray()) operation.fail(error);
      queue.clear();
    }
  }

  private measure(payload: Payload): number {
    if (this.messageRefusal) throw this.messageRefusal;
    const length = lengthOf(payload);
    if (length <= this.maxMessageSize) return length;
    const limit = `the peer's maxMessageSize is ${this.maxMessageSize}`;
    throw new VerbsError('EMSGSIZE', `the message has ${length} bytes; ${limit}`);
  }

  private postNow(payload: Payload, length: number, inPlace: boolean): boolean {
    try {
      return (
        length <= MAX_SPAN_BYTES && this.waiting.isEmpty() && this.transmitter.post(payload, length, inPlace)
      );
    } catch (error) {
      // Part of the message may have gone.
      this.fail(error);
      throw error;
    }
  }

  private append<T>(operation: Operation<T>): Promise<T> {
    if (this.waiting.push(operation) === 1) this.pump();
    this.wire.runtime.expect();
    return operation.promise;
  }

  private postWaiting(): void {
    const { waiting, wire } = this;
    for (let steps = 0; !waiting.isEmpty(); steps++) {
      if (!wire.hasRoom) return;
      if (steps > 1 && wire.runtime.mustYield()) {
        wire.runtime.nextTurn(this.pause());
        return;
      }
      const operation = waiting.peekFront()!;
      const step = operation.withdrawn ? Step.DONE : this.step(operation);
      if (step === Step.BLOCKED) return;
      if (step === Step.UNSENT) {
        if (wire.qp.route === 'tcp') this.postEarly();
        wire.qp.awaitAllSent(this.pause());
        return;
      }
      if (step !== Step.MORE) waiting.shift();
      if (step === Step.POSTED) this.posted.push(operation);
    }
    if (!this.messageRefusal) this.transmitter.onIdle();
  }

  /** TLS finishes one write in a turn of the event loop, so the sends behind one that is leaving share the next. */
  private postEarly(): void {
    const { waiting, wire } = this;
    const first = waiting.peekFront();
    if (!(first instanceof Send) || !first.isPosted) return;
    for (let index = 1, room = EARLY_BYTES; room >= 0 && index <= EARLY_SENDS && wire.hasRoom; index++) {
      const next = waiting.peekAt(index);
      if (!(next instanceof Send) || next.begun) return;
      room = next.postEarly(room);
    }
  }

  /** An operation that cannot start, for want of memory or because its buffer has gone, fails alone. */
  private step(operation: Operation<any>): Step {
    try {
      return operation.step();
    } catch (error) {
      if (operation.begun) throw error;
      operation.fail(error);
      return Step.DONE;
    }
  }

  /** Stops posting. Returns the function that resumes it. */
  private pause(): () => void {
    this.resuming = true;
    return () => {
      this.resuming = false;
      this.pump();
      if (this.busy) this.wire.runtime.expect();
    };
  }
}
