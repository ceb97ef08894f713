import Denque from 'denque';
import { VerbsError } from '../../base/errors.js';
import type { RemoteMemory } from '../../verbs/work-requests.js';
import { Alarm } from '../../runtime/alarm.js';
import type { Inbox } from './inbox.js';
import { LargeSend, type Operation, SmallSend, Step } from './operations.js';
import {
  batchCost,
  Frame,
  MAX_GRANTS,
  MAX_SMALL_BYTES,
  MIN_BATCH_COST,
  positionAfter,
  RECORD_HEADER_BYTES,
  recordBytes,
  suits,
  violation,
  WINDOW_BYTES,
} from './protocol.js';
import type { Completable, Wire } from './wire.js';

/** Large enough to spread the cost of a request, and small enough for the receiver to start early. */
const BATCH_BYTES = 16 * 1024;
/** A batch of longer messages is longer, to hold this many. */
const BATCH_MESSAGES = 16;
/** The first messages of a turn, and those a pause apart, leave one by one: only a burst is worth gathering. */
const LONE_MESSAGES = 4;
const PAUSE_US = 100;
const KEEP_GRANT_US = 1e6;
const SENT = Promise.resolve();

/** Everything that a connection sends, in call order. */
export class Outbox {
  /** Those that have sent in this turn. */
  private static active: Outbox[] = [];

  static {
    process.prependListener('exit', () => Outbox.active.forEach((outbox) => outbox.flush()));
  }

  private static endTurn(this: void): void {
    const active = Outbox.active;
    Outbox.active = [];
    for (const outbox of active) {
      outbox.burst = 0;
      outbox.flushUnlessBehind();
    }
  }

  /** The largest message that the peer takes. */
  maxMessageSize = 0;
  private readonly words: Uint32Array;
  private readonly waiting = new Denque<Operation<any>>();
  private readonly posted = new Denque<Operation<any>>();
  private readonly grantTimer: Alarm;
  /** Batches and large messages posted. */
  private deliveries = 0;
  private ringAddr = 0;
  private ringKey = 0;
  private credit = WINDOW_BYTES;
  private position = 0;
  private batchBytes = 0;
  /** Set by the batch's shortest message, since a message that the receiver keeps holds all of its batch. */
  private batchLimit = MAX_SMALL_BYTES;
  /** Messages since the turn began, or the caller paused. */
  private burst = 0;
  private loneUs = 0.5;
  private readonly grants: RemoteMemory[] = [];
  private yielding = false;
  private stopped = false;
  /** Why nothing more is taken. */
  private refusal: unknown;

  constructor(
    private readonly wire: Wire,
    readonly inbox: Inbox,
  ) {
    this.words = new Uint32Array(wire.staging.buffer, wire.staging.byteOffset, wire.staging.length / 4);
    this.grantTimer = new Alarm(wire.runtime, () => this.returnGrants());
  }

  /** Whether an operation waits for the peer. */
  get busy(): boolean {
    return this.waiting.length > 0 || this.posted.length > 0;
  }

  get awaitsCompletion(): boolean {
    return this.posted.length > 0;
  }

  /** Whether a peer that has counted `deliveries` holds every message whose send has resolved. */
  allArrived(deliveries: number): boolean {
    return this.batchBytes === 0 && deliveries === this.deliveries;
  }

  countDelivery(): void {
    this.deliveries = (this.deliveries + 1) >>> 0;
  }

  checkOpen(): void {
    if (this.refusal) throw this.refusal;
  }

  open(hello: RemoteMemory): void {
    if (hello.length === 0) throw violation('takes no messages');
    this.ringAddr = hello.addr;
    this.ringKey = hello.rkey;
    this.maxMessageSize = hello.length;
  }

  send(bytes: Uint8Array): Promise<void> {
    const length = bytes.length;
    this.checkOpen();
    if (length > this.maxMessageSize) {
      const limit = `the peer's maxMessageSize is ${this.maxMessageSize}`;
      throw new VerbsError('EMSGSIZE', `the message has ${length} bytes; ${limit}`);
    }
    if (length > MAX_SMALL_BYTES) return this.enqueue(new LargeSend(bytes));
    if (!this.waiting.isEmpty() || !this.pack(bytes)) return this.enqueue(new SmallSend(bytes));

    if (++this.burst <= LONE_MESSAGES) this.sendLone();
    // A loop of sends that never has to wait must still let timers and I/O run.
    return this.wire.runtime.mustYield() ? this.wire.nextTurn() : SENT;
  }

  enqueue<T>(operation: Operation<T>): Promise<T> {
    this.checkOpen();
    if (this.waiting.push(operation) === 1) this.pump();
    this.wire.runtime.expect();
    return operation.promise;
  }

  /** Queues the last operation. Later ones are refused with `refusal`. */
  seal(last: Operation, refusal: Error): void {
    void this.enqueue(last);
    this.refusal = refusal;
  }

  /** Adds a message to the batch, unless that takes more credit than there is. */
  pack(bytes: Uint8Array): boolean {
    const length = bytes.length;
    const record = recordBytes(length);
    const limit = Math.max(BATCH_BYTES, BATCH_MESSAGES * record);
    if (this.batchBytes + record > Math.min(limit, this.batchLimit) && !this.flush()) return false;
    if (batchCost(this.batchBytes + record) > this.credit) return false;
    const start = this.position + this.batchBytes;
    this.words[start >> 2] = length;
    if (length > 0) this.wire.staging.set(bytes, start + RECORD_HEADER_BYTES);
    this.batchBytes += record;
    this.batchLimit = Math.min(limit, this.batchLimit);
    if (this.batchBytes >= this.batchLimit) this.flush();
    return true;
  }

  takeGrant(messageBytes: number): RemoteMemory | undefined {
    let grant;
    do grant = this.grants.shift();
    while (grant && !suits(grant.length, messageBytes));
    return grant;
  }

  onGrant(grant: RemoteMemory): void {
    // One more than the peer keeps, since its answer to an ASK can follow the grants that the ASK crossed.
    if (this.grants.push(grant) > MAX_GRANTS + 1) throw violation('granted room that nobody asked for');
    if (!this.grantTimer.running) this.grantTimer.start(KEEP_GRANT_US);
  }

  onCredit(bytes: number): void {
    this.credit += bytes;
    if (this.credit > WINDOW_BYTES) throw violation('returned credit that was never spent');
  }

  /** Requests complete in order. */
  onCompleted(request: Completable): void {
    if (this.posted.peekFront() === request) this.posted.shift();
    request.complete();
  }

  /** Posts what can be posted. */
  pump(): void {
    for (let steps = 0; !this.yielding && !this.waiting.isEmpty(); steps++) {
      const operation = this.waiting.peekFront()!;
      if (!(operation instanceof SmallSend)) {
        if (!this.flush() || !this.wire.hasRoom) return;
        if (steps > 0 && this.wire.runtime.mustYield()) {
          this.pumpNextTurn();
          return;
        }
      }
      const step = this.step(operation);
      if (step === Step.BLOCKED) break;
      if (step !== Step.MORE) this.waiting.shift();
      if (step === Step.POSTED) this.posted.push(operation);
    }
    if (!this.waiting.isEmpty()) this.flush();
    else if (this.burst === 0) this.flushUnlessBehind();
  }

  /** Rejects the operations that have not begun. */
  callOff(error: Error): void {
    for (const operation of this.waiting.remove(this.waiting.peekFront()?.begun ? 1 : 0, Infinity) ?? []) {
      operation.reject(error);
    }
  }

  /** Rejects everything, now and from now on. */
  stop(error: unknown): void {
    this.stopped = true;
    this.refusal = error;
    this.grantTimer.stop();
    for (const queue of [this.posted, this.waiting]) {
      for (const operation of queue.toArray()) operation.reject(error);
      queue.clear();
    }
  }

  /** An operation that cannot start, for want of memory or because its buffer has gone, fails alone. */
  private step(operation: Operation<any>): Step {
    try {
      return operation.step(this.wire, this);
    } catch (error) {
      operation.reject(error);
      return Step.SETTLED;
    }
  }

  private sendLone(): void {
    this.flushUnlessBehind();
    const nowUs = this.wire.runtime.nowUs();
    if (this.burst === 1 && Outbox.active.push(this) === 1) process.nextTick(Outbox.endTurn);
    if (nowUs - this.loneUs > PAUSE_US) this.burst = 1;
    this.loneUs = nowUs;
  }

  private pumpNextTurn(): void {
    this.yielding = true;
    this.wire.runtime.nextTurn(() => {
      this.yielding = false;
      this.pump();
    });
  }

  /** Whether the batch is empty afterwards. */
  private flush(): boolean {
    const length = this.batchBytes;
    if (length === 0) return true;
    if (this.stopped || !this.wire.hasRoom) return false;
    this.wire.postBatch(this.position, length, this.ringAddr, this.ringKey, this.inbox.takeCredit());
    this.credit -= batchCost(length);
    this.position = positionAfter(this.position, length);
    this.batchBytes = 0;
    this.batchLimit = MAX_SMALL_BYTES;
    this.countDelivery();
    return true;
  }

  /** The last of the credit goes further on full batches, and a peer this far behind loses nothing by it. */
  private flushUnlessBehind(): void {
    if (this.batchBytes >= MIN_BATCH_COST || this.credit >= WINDOW_BYTES / 4) this.flush();
  }

  /** An idle connection should not tie up a large Buffer at the peer. */
  private returnGrants(): void {
    while (this.waiting.isEmpty() && this.wire.hasRoom && this.grants.shift())
      this.wire.postFrame(Frame.ASK, 0);
    if (this.grants.length > 0) this.grantTimer.start(KEEP_GRANT_US);
  }
}
