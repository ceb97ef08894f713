import type { WorkCompletion } from '../base/completion.js';
import { type Route, WcOpcode, WcStatus } from '../base/constants.js';
import { VerbsError } from '../base/errors.js';
import type { Device } from '../verbs/device.js';
import { Alarm } from '../runtime/alarm.js';
import { Deferred } from '../base/deferred.js';
import { DeviceUse } from './setup/devices.js';
import { Inbox } from './messages/inbox.js';
import { KeepAlive } from './setup/keep-alive.js';
import { Marker } from './messages/operations.js';
import type { Settings } from './options.js';
import { Outbox } from './messages/outbox.js';
import { pollOnWork } from '../verbs/poll-on-work.js';
import { Frame, FRAME_BYTES, readFrame, violation } from './messages/protocol.js';
import type { Receiver } from './messages/receivers.js';
import type { Rendezvous } from '../cm/rendezvous.js';
import { Wire, type WrId } from './messages/wire.js';

/** How long a closing side waits for a peer that has all our messages, or for a caller to receive. */
const LINGER_US = 2e6;
const POLL_BATCH = 32;
const completions: WorkCompletion<WrId>[] = [];

/** The life of one connection: the greeting, the traffic and the close. */
export class Session {
  readonly wire: Wire;
  readonly inbox: Inbox;
  readonly outbox: Outbox;
  readonly opened = Deferred.optional();
  readonly closed = Deferred.optional();
  remoteAddress = '';
  /** Kept here, since the queue pair forgets it when it closes. */
  route: Route | undefined;
  privateData: Buffer | undefined;
  failed = false;
  private readonly use: DeviceUse;
  private rendezvous: Rendezvous | undefined;
  private keepAlive: KeepAlive | undefined;
  private linger: Alarm | undefined;
  private greeted = false;
  private finished = false;
  private peerClosing = false;
  /** The peer holds our CLOSE, and so all before it. */
  private closeArrived = false;
  private peerDeliveries = 0;

  constructor(
    readonly device: Device,
    private readonly settings: Settings,
  ) {
    this.use = new DeviceUse(device, () => this.fail(new VerbsError('ECANCELED', 'the device was closed')));
    try {
      this.wire = new Wire(device);
    } catch (error) {
      this.use.end();
      throw error;
    }
    this.inbox = new Inbox(this.wire, settings.highWaterMark, settings.maxMessageSize);
    this.outbox = new Outbox(this.wire, this.inbox);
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

  receive<T>(receiver: Receiver<T>): Promise<T> {
    const message = this.inbox.receive(receiver);
    try {
      this.inbox.reply();
    } catch (error) {
      this.fail(error);
    }
    if (this.inbox.busy) this.wire.runtime.expect();
    return message;
  }

  close(refusal = 'the connection is closed'): void {
    if (this.closing) return;
    const close = new Marker(Frame.CLOSE);
    let activity = this.inbox.activity;
    this.linger = new Alarm(this.wire.runtime, () => {
      this.linger!.start(LINGER_US);
      this.progress();
      if (activity === this.inbox.activity && !this.inbox.midMessage) this.onStall();
      activity = this.inbox.activity;
    });
    this.linger.start(LINGER_US);
    close.promise.then(
      () => {
        this.closeArrived = true;
        if (this.peerClosing) this.finish();
      },
      (error) => this.fail(error),
    );
    this.keepProcessAlive(true);
    this.outbox.seal(close, new VerbsError('EPIPE', refusal));
  }

  fail(error: unknown): void {
    if (this.finished) return;
    this.failed = true;
    this.tearDown(error, error, undefined);
    this.use.keepProcessAlive(false);
    this.closed.reject(error);
  }

  private finish(): void {
    if (this.finished) return;
    this.tearDown(new VerbsError('EPIPE', 'the connection is closed'), undefined, this.inbox.deliveries);
  }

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

  /** Whatever goes wrong here ends this connection, and nothing else. */
  private progress(): void {
    if (this.finished) return;
    try {
      const failure = this.drain();
      this.inbox.serve();
      if (failure) this.onFailure(failure);
      else if (this.peerClosing && this.closeArrived) this.finish();
      else this.proceed();
    } catch (error) {
      this.fail(error);
    }
  }

  private proceed(): void {
    this.inbox.reply();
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
      for (let index = 0; index < count; index++) {
        const wc = completions[index];
        const id = wc.wr_id;
        wc.wr_id = undefined;
        if (wc.status !== WcStatus.SUCCESS) {
          if (!failure || (failure.status === WcStatus.WR_FLUSH_ERR && wc.status !== failure.status))
            failure = { ...wc };
        } else if (typeof id === 'number') this.onReceive(id, wc);
        else if (id) this.outbox.onCompleted(id);
      }
    } while (count === POLL_BATCH);
    return failure;
  }

  private onReceive(offset: number, wc: WorkCompletion<WrId>): void {
    const isBatch = wc.opcode === WcOpcode.RECV_RDMA_WITH_IMM;
    if (this.privateData === undefined) this.onHello(offset, isBatch ? 0 : wc.byte_len);
    else if (isBatch) {
      this.outbox.onCredit(wc.imm_data);
      this.inbox.onBatch(wc.byte_len);
    } else if (wc.byte_len === FRAME_BYTES) this.onFrame(offset);
    else throw violation(`sent a frame of ${wc.byte_len} bytes`);
    this.wire.postReceive(offset);
  }

  private onHello(offset: number, length: number): void {
    const { wire, settings } = this;
    if (length < FRAME_BYTES || wire.memory.readUInt32LE(offset) !== Frame.HELLO) {
      throw violation(
        'did not greet as this version of soft-rdma does; listenQp and connectQp suit any peer',
      );
    }
    this.outbox.open(readFrame(wire.view, offset));
    this.privateData = Buffer.from(wire.memory.subarray(offset + FRAME_BYTES, offset + length));
    this.route = wire.qp.route;
    if (!this.greeted) this.greet();
    // On this host the rendezvous reports a death at once.
    if (!wire.isLocal && settings.keepAlive > 0) {
      this.keepAlive = new KeepAlive(wire, this.rendezvous!, settings.keepAlive * 1000);
    }
    this.keepProcessAlive(true);
    this.opened.resolve();
  }

  private onFrame(offset: number): void {
    const frame = readFrame(this.wire.view, offset);
    switch (frame.kind) {
      case Frame.CREDIT:
        return this.outbox.onCredit(frame.length);
      case Frame.ASK:
        return this.inbox.onAsk(frame.length);
      case Frame.GRANT:
        return this.outbox.onGrant(frame);
      case Frame.LANDED:
        return this.inbox.onLanded(frame.length);
      case Frame.END:
        return this.inbox.end();
      case Frame.CLOSE:
        return this.onPeerClosing(frame.length);
      default:
        throw violation(`sent a frame of the unknown kind ${frame.kind}`);
    }
  }

  private onPeerClosing(deliveries: number): void {
    const refusal = 'the peer has closed the connection';
    this.peerClosing = true;
    this.peerDeliveries = deliveries;
    this.inbox.end();
    if (!this.closing) this.outbox.callOff(new VerbsError('EPIPE', refusal));
    this.close(refusal);
  }

  /** We are closing, and no message has moved for a while. */
  private onStall(): void {
    if (this.closeArrived) this.finish();
    else if (this.inbox.full) {
      // Two sides that close without receiving would otherwise wait for each other's room.
      this.inbox.discard();
      this.progress();
    }
  }

  private onFailure({ status, reason }: WorkCompletion<WrId>): void {
    const unanswered = status === WcStatus.RETRY_EXC_ERR;
    if (this.peerClosing && (unanswered || status === WcStatus.WR_FLUSH_ERR)) {
      // On this host its farewell is sure to come.
      if (!this.wire.isLocal) this.settleWithLeaver();
      return;
    }
    let code = 'EIO';
    if (status === WcStatus.REM_ACCESS_ERR) code = 'EACCES';
    else if (unanswered && !this.wire.isLocal) code = 'ETIMEDOUT';
    else if (unanswered || status === WcStatus.WR_FLUSH_ERR) code = 'ECONNRESET';
    this.fail(new VerbsError(code, `the connection to ${this.remoteAddress} failed: ${reason}`));
  }

  private onPeerGone(farewell: number | undefined): void {
    this.progress();
    this.peerDeliveries = farewell ?? this.peerDeliveries;
    if (this.peerClosing) this.settleWithLeaver();
    else
      this.fail(
        new VerbsError('ECONNRESET', `the peer at ${this.remoteAddress} died or reset the connection`),
      );
  }

  /** The peer closed and has not acknowledged our answer. Its count says whether anything was lost. */
  private settleWithLeaver(): void {
    if (this.closeArrived || this.outbox.allArrived(this.peerDeliveries)) this.finish();
    else this.fail(new VerbsError('ECONNRESET', 'the peer closed before all our messages had reached it'));
  }
}
