import type { WorkCompletion } from '../base/completion.js';
import { type Route, WcFlags, WcOpcode, WcStatus } from '../base/constants.js';
import { Deferred } from '../base/deferred.js';
import { VerbsError } from '../base/errors.js';
import type { Rendezvous } from '../cm/rendezvous.js';
import type { Device } from '../verbs/device.js';
import { pollOnWork } from '../verbs/poll-on-work.js';
import { type Closer, Linger } from './linger.js';
import { Inbox } from './messages/inbox.js';
import { Outbox } from './messages/outbox.js';
import {
  Frame,
  FRAME_BYTES,
  type FrameFields,
  MAX_PRIVATE_DATA_BYTES,
  readFrame,
  SpanBits,
  violation,
} from './messages/protocol.js';
import { Wire, type WrId } from './messages/wire.js';
import type { Settings } from './options.js';
import { DeviceUse } from './setup/devices.js';
import { KeepAlive } from './setup/keep-alive.js';

const POLL_BATCH = 32;
const { RECV, RECV_RDMA_WITH_IMM } = WcOpcode;
const { SUCCESS } = WcStatus;
const WITH_IMM: number = WcFlags.WITH_IMM;
const completions: WorkCompletion<WrId>[] = [];

/** The life of one connection: the greeting, the traffic and the close. */
export class Session implements Closer {
  readonly wire: Wire;
  readonly inbox: Inbox;
  readonly outbox: Outbox;
  readonly opened = Deferred.optional();
  readonly closed = Deferred.optional();
  rendezvous: Rendezvous | undefined;
  remoteAddress = '';
  /** Kept here, since the queue pair forgets it when it closes. */
  route: Route | undefined;
  privateData: Buffer | undefined;
  failed = false;
  closeArrived = false;
  private readonly use: DeviceUse;
  private keepAlive: KeepAlive | undefined;
  private linger: Linger | undefined;
  private ending: Promise<void> | undefined;
  private greeted = false;
  private finished = false;
  private peerClosing = false;
  private peerDeliveries = 0;

  /** A peer that is known to be on this host needs shorter queues. */
  constructor(
    readonly device: Device,
    private readonly settings: Settings,
    onThisHost = false,
  ) {
    this.use = new DeviceUse(device, () => this.fail(new VerbsError('ECANCELED', 'the device was closed')));
    try {
      this.wire = new Wire(device, onThisHost);
    } catch (error) {
      this.use.end();
      throw error;
    }
    this.inbox = new Inbox(
      this.wire,
      settings.highWaterMark,
      settings.maxMessageSize,
      () => this.grantRoom(),
      (error) => this.fail(error),
    );
    this.outbox = new Outbox(this.wire, this.inbox, (error) => this.fail(error));
    this.wire.qp.onPeerLost = () => this.onLinkLost();
    pollOnWork(this.wire.cq, () => this.progress());
  }

  /** The side that dialled speaks first, so the other never sends to an address that has not answered. */
  join(rendezvous: Rendezvous, dialled: boolean): void {
    this.rendezvous = rendezvous;
    this.remoteAddress = rendezvous.remoteAddress;
    rendezvous.onEnd = (farewell) => this.onPeerGone(farewell);
    rendezvous.established
      .then(() => {
        if (dialled && !this.finished) this.greet();
      })
      .catch((error) => this.fail(error));
  }

  get closing(): boolean {
    return this.finished || this.linger !== undefined;
  }

  keepProcessAlive(on: boolean): void {
    if (!this.finished) this.use.keepProcessAlive(on);
  }

  /** Ends our messages. A connection that is closing does that by itself. */
  end(): Promise<void> {
    if (this.ending) return this.ending;
    this.ending = this.closing ? this.closed.promise : this.outbox.end().catch(() => this.closed.promise);
    this.ending.catch(() => {});
    if (this.inbox.endedCleanly) this.close();
    return this.ending;
  }

  close(): void {
    if (!this.closing) this.beginClose(new VerbsError('EPIPE', 'the connection is closed'));
  }

  /** The peer has closed, so operations that have not begun are called off. */
  private answerClose(): void {
    if (this.closing) return;
    const refusal = new VerbsError('EPIPE', 'the peer has closed the connection');
    this.outbox.callOff(refusal);
    this.beginClose(refusal);
  }

  private beginClose(refusal: Error): void {
    this.linger = new Linger(this);
    this.keepProcessAlive(true);
    this.outbox
      .close(refusal, () => this.inbox.deliveries)
      .then(
        () => {
          this.closeArrived = true;
          if (this.peerClosing) this.finish();
        },
        (error) => this.fail(error),
      );
  }

  fail(error: unknown): void {
    if (this.finished) return;
    this.failed = true;
    this.tearDown(error, error, undefined);
    this.use.keepProcessAlive(false);
    this.closed.reject(error);
  }

  finish(): void {
    if (this.finished) return;
    this.tearDown(this.outbox.refusal, undefined, this.inbox.deliveries >>> 0);
  }

  /** Whatever goes wrong here ends this connection, and nothing else. */
  progress(): void {
    if (this.finished) return;
    try {
      const failure = this.drain();
      if (this.finished) return;
      this.inbox.serve();
      if (failure) this.onFailure(failure);
      else if (this.peerClosing && this.closeArrived) this.finish();
      else this.proceed();
    } catch (error) {
      this.fail(error);
    }
  }

  /** `farewell` is the count of messages that have come in, which a clean close tells the peer. */
  private tearDown(refusal: unknown, failure: unknown, farewell: number | undefined): void {
    this.finished = true;
    this.keepAlive?.stop();
    this.linger?.stop();
    this.opened.reject(refusal);
    this.outbox.stop(refusal);
    this.inbox.end(failure);
    void Promise.all([this.wire.close(), this.rendezvous?.close(farewell)]).then(() => {
      this.use.end();
      this.closed.resolve();
    });
  }

  private greet(): void {
    this.greeted = true;
    this.wire.postHello(this.settings.maxMessageSize, this.settings.privateData);
    this.wire.runtime.expect();
  }

  private grantRoom(): void {
    try {
      if (!this.finished) this.inbox.grantRoom();
    } catch (error) {
      this.fail(error);
    }
  }

  private proceed(): void {
    this.wire.staging.reclaim();
    this.inbox.grantRoom();
    this.outbox.pump();
    if (this.inbox.busy || this.outbox.busy) this.wire.runtime.expect();
  }

  /** Returns the first failure, but goes on: messages that arrived in time may be queued behind it. */
  private drain(): WorkCompletion<WrId> | undefined {
    const { cq } = this.wire;
    let failure: WorkCompletion<WrId> | undefined;
    let count: number;
    do {
      count = cq.poll_into(completions, POLL_BATCH);
      if (count > 0 && this.keepAlive) this.keepAlive.heard = true;
      for (let index = 0; index < count && !this.finished; index++) {
        const wc = completions[index];
        const id = wc.wr_id;
        wc.wr_id = undefined;
        if (wc.status !== SUCCESS) {
          if (!failure || (failure.status === WcStatus.WR_FLUSH_ERR && wc.status !== failure.status))
            failure = { ...wc };
        } else if (typeof id === 'number') this.onReceive(id, wc);
        else if (id) this.outbox.onCompleted(id);
      }
    } while (count === POLL_BATCH && !this.finished);
    return failure;
  }

  private onReceive(slot: number, wc: WorkCompletion<WrId>): void {
    const { receives } = this.wire;
    const slots = receives.slotsOf(slot);
    const offset = slots.offsetOf(slot);
    const { opcode, byte_len: length, imm_data: bits } = wc;
    const hasImmediate = (wc.wc_flags & WITH_IMM) !== 0;
    if (slot < 0) this.onHello(slots.bytes.subarray(offset, hasImmediate ? offset : offset + length));
    else if (hasImmediate && opcode === RECV) {
      this.outbox.transmitter.onCredit(bits);
      this.inbox.onSmall(slots, offset, length);
    } else if (opcode === RECV_RDMA_WITH_IMM) {
      this.outbox.transmitter.onCredit(bits >>> SpanBits.CREDIT_SHIFT);
      this.inbox.onSpan((bits & SpanBits.LENGTH) + 1, (bits >>> SpanBits.SKIP_SHIFT) & SpanBits.FIELD);
    } else if (length === FRAME_BYTES) this.onFrame(readFrame(slots.bytes, offset));
    else throw violation(`sent a frame of ${length} bytes`);
    receives.post(Math.max(slot, 0));
  }

  private onHello(hello: Buffer): void {
    const { wire, settings } = this;
    const fits = hello.length >= FRAME_BYTES && hello.length <= FRAME_BYTES + MAX_PRIVATE_DATA_BYTES;
    if (!fits || hello.readUInt32LE() !== Frame.HELLO) {
      throw violation(
        'did not greet as this version of soft-rdma does; listenQp and connectQp suit any peer',
      );
    }
    wire.onConnected();
    this.outbox.open(readFrame(hello, 0));
    this.privateData = Buffer.from(hello.subarray(FRAME_BYTES));
    this.route = wire.qp.route;
    if (!this.greeted) this.greet();
    // On the other routes the kernel reports a death.
    if (!wire.lossless && settings.keepAlive > 0) {
      this.keepAlive = new KeepAlive(wire, this.rendezvous!, settings.keepAlive * 1000);
    }
    this.keepProcessAlive(true);
    this.opened.resolve();
  }

  private onFrame(frame: FrameFields): void {
    const { inbox } = this;
    const { transmitter } = this.outbox;
    switch (frame.kind) {
      case Frame.CREDIT:
        return transmitter.onCredit(frame.length);
      case Frame.OFFER:
        return transmitter.onOffer(frame);
      case Frame.RECALL:
        return transmitter.onRecall();
      case Frame.WANT:
        return inbox.window.onWant(frame.length, frame.rkey);
      case Frame.STARVED:
        return inbox.window.onStarved();
      case Frame.BEGIN:
        return inbox.onBegin(frame.length);
      case Frame.END:
        return this.onPeerEnded();
      case Frame.CLOSE:
        return this.onPeerClosing(frame.length);
      default:
        throw violation(`sent a frame of the unknown kind ${frame.kind}`);
    }
  }

  private onPeerEnded(): void {
    this.inbox.end();
    if (this.ending) this.close();
  }

  private onPeerClosing(deliveries: number): void {
    this.inbox.end();
    this.peerClosing = true;
    this.peerDeliveries = deliveries;
    this.answerClose();
  }

  private onFailure({ status, reason }: WorkCompletion<WrId>): void {
    const unanswered = status === WcStatus.RETRY_EXC_ERR;
    if (this.peerClosing && (unanswered || status === WcStatus.WR_FLUSH_ERR)) {
      // On this host its farewell is sure to come.
      if (!this.wire.isLocal) this.finishWithoutAnswer();
      return;
    }
    let code = 'EIO';
    if (status === WcStatus.REM_ACCESS_ERR) code = 'EACCES';
    else if (unanswered && !this.wire.isLocal) code = 'ETIMEDOUT';
    else if (unanswered || status === WcStatus.WR_FLUSH_ERR) code = 'ECONNRESET';
    this.fail(new VerbsError(code, `the connection to ${this.remoteAddress} failed: ${reason}`));
  }

  /** The two devices have lost each other, which need not end the rendezvous. */
  private onLinkLost(): void {
    this.progress();
    if (!this.peerClosing) this.onPeerGone(undefined);
  }

  /** `farewell` is the count of our messages that the peer got, if it left in good order. */
  private onPeerGone(farewell: number | undefined): void {
    this.progress();
    if (this.finished) return;
    this.peerDeliveries = farewell ?? this.peerDeliveries;
    if (this.peerClosing) {
      this.finishWithoutAnswer();
      return;
    }
    const death = `the peer at ${this.remoteAddress} died or reset the connection`;
    this.fail(this.rendezvous?.failure ?? new VerbsError('ECONNRESET', death));
  }

  /** The peer closed and has not acknowledged our answer. Its count says whether anything was lost. */
  private finishWithoutAnswer(): void {
    if (this.closeArrived || ((this.peerDeliveries - this.outbox.resolved) | 0) >= 0) this.finish();
    else this.fail(new VerbsError('ECONNRESET', 'the peer closed before all our messages had reached it'));
  }
}
