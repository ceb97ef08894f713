import { QpType } from '../../base/constants.js';
import { VerbsError } from '../../base/errors.js';
import { ROCE_PORT } from '../../base/limits.js';
import { afterCall } from '../../core/after-call.js';
import type { Context } from '../../core/context.js';
import type { Path } from '../../core/path.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import type { Waiter } from '../../core/queues/receive-queue.js';
import { type NetworkSource, reactor } from '../../runtime/reactor.js';
import { BatchingLink } from '../batching-link.js';
import { Arrival, type Deliver } from '../format/arrival.js';
import { Has, KINDS, UNKNOWN_RC } from '../format/opcodes.js';
import { type SharedBuffer, sharedBuffers, type BufferHolder } from './buffers.js';
import { type Carrier, ENDED } from './carrier.js';
import {
  farewellFrame,
  FRAME_HEADER_BYTES,
  FrameKind,
  helloFrame,
  isValidHeader,
  readHello,
  readRefusal,
  refusalFrame,
  TCP_MTU_BYTES,
} from './frames.js';
import { Gathering, SMALL_WRITE_BYTES } from './gathering.js';
import { tcpPoller } from './poller.js';
import type { TcpSocket } from './socket.js';
import { Writer } from './writer.js';

interface Borrowed {
  at: number;
  payload: Uint8Array;
}

const STRANGER = 'does not speak as this version of soft-rdma does; do both sides agree on `tls`?';

/** One RC queue pair's packets over a TCP connection. None is lost, refused for want of a receive, or sent twice. */
export class TcpLink extends BatchingLink implements NetworkSource, BufferHolder, Waiter {
  readonly route = 'tcp';
  readonly lossless = true;
  override readonly isStream = true;
  readonly mtuBytes = TCP_MTU_BYTES;
  readonly bufferBytes = Infinity;
  private readonly input = sharedBuffers().input;
  private readonly output = sharedBuffers().output;
  readonly view = this.output.view;
  readonly memory = this.output.memory;
  /** Called, deferred, when the peer has greeted. Nothing more is read until there is a queue pair. */
  onHello = (): void => {};
  /** Called, deferred, behind the last packet. With neither argument, the peer died or reset the connection. */
  onEnd: (farewell: number | undefined, failure: VerbsError | undefined) => void = () => {};
  peerQpn: number | undefined = undefined;
  private qp: QueuePair | undefined = undefined;
  private readonly arrival = new Arrival(this, this.input.view, this.input.memory);
  private readonly writer: Writer;
  /** Large payloads that are not copied into the output buffer, with the places left for them there. */
  private readonly borrowed: Borrowed[] = [];
  /** What had been read and not yet delivered when another link took the buffer. */
  private undelivered: Uint8Array | undefined = undefined;
  /** The next packet waits for a receive, or for the queue pair. */
  private stalled = false;
  private ended = false;
  private readsBehindWrite = false;
  private lastWriteWasLarge = false;
  /** The kernel has to be asked whether it has transmitted everything. Small writes are spared that system call. */
  private mayBeQueued = false;
  private readonly gathering: Gathering;
  private readonly isPlain: boolean;
  private drained = Promise.resolve();

  /** `carrier` is `socket`, or TLS on it. */
  constructor(
    context: Context,
    deliver: Deliver,
    readonly socket: TcpSocket,
    private readonly carrier: Carrier,
  ) {
    super(context, deliver);
    this.writer = new Writer(carrier);
    this.gathering = new Gathering(socket);
    this.isPlain = carrier === socket;
    carrier.onReady = () => this.onReady();
  }

  /** Bytes that the kernel has yet to transmit count too: it drops them if input arrives after this process has died. */
  override get holdsPackets(): boolean {
    if (this.writer.isBlocked || this.carrier.holdsBytes) return true;
    if (!this.mayBeQueued) return false;
    if (this.gathering.isOn) this.gathering.stop();
    return (this.mayBeQueued = !this.socket.checkTransmitted());
  }

  /** Greets the peer, and hands its packets to `qp` from now on. Returns the path for that. */
  attach(qp: QueuePair): Path {
    const { source } = this.arrival.envelope;
    this.qp = qp;
    this.write(helloFrame(qp.qpn));
    // TLS needs the event loop to finish a write, so it gains nothing from a waiter's spinning.
    if (this.isPlain) tcpPoller.add(this);
    this.retryNow();
    return {
      route: this.route,
      link: this,
      unreachable: undefined,
      sgid: source,
      sgidIndex: 0,
      dgid: source,
      destination: source,
      udpPort: ROCE_PORT,
      trafficClass: 0,
      hopLimit: 0,
      sl: 0,
    };
  }

  hasRoom(bytes: number): boolean {
    const { output } = this;
    if (output.holder !== this) output.handTo(this);
    else if (output.end + FRAME_HEADER_BYTES + bytes > output.bytes.length) this.sendBatch();
    // What TLS cannot take at once is copied, which only small packets are worth.
    if (!this.isPlain && bytes >= SMALL_WRITE_BYTES && this.carrier.holdsBytes) return false;
    return !this.writer.isBlocked && !this.closed;
  }

  add(_path: Path, bytes: number): number {
    const { output } = this;
    const at = output.end;
    const kind = this.gathering.marksFrames ? FrameKind.GATHERED_PACKET : FrameKind.PACKET;
    output.view.setInt32(at, (kind << 24) | bytes);
    output.end = at + FRAME_HEADER_BYTES + bytes;
    return at + FRAME_HEADER_BYTES;
  }

  borrow(at: number, payload: Uint8Array): void {
    this.borrowed.push({ at, payload });
  }

  vacate(buffer: SharedBuffer): void {
    if (buffer === this.output) this.sendBatch();
    else this.undelivered = Buffer.copyBytesFrom(buffer.bytes, buffer.start, buffer.end - buffer.start);
  }

  /** For a waiter that spins. */
  progress(): void {
    if (this.socket.pollTransmission()) this.onReady();
    else if (!this.gathering.pausesReads) this.read();
  }

  /** The owner has nothing more to add for now. */
  onIdle(): void {
    if (this.closed) return;
    this.idlePeriod = (this.idlePeriod + 1) & 0x3fffffff;
    this.flush();
    // Under TLS each write of a run takes a turn of the event loop.
    if (this.isPlain || !this.carrier.holdsBytes) this.gathering.stop();
  }

  /** A receive has been posted. */
  retryNow(): void {
    this.qp?.rq.removeWaiter(this);
    afterCall(() => {
      if (!this.stalled || this.ended) return;
      this.stalled = false;
      this.takeInput();
      this.deliverFrames();
      this.updateInterest();
      if (this.carrier.hasUnread) this.read();
    });
  }

  /** Turns a caller away, in place of `attach`. */
  refuse(why: string): void {
    if (!this.closed) this.write(refusalFrame(why));
    void this.close();
  }

  /** Ends the stream behind all that was sent. With a `farewell`, resolves once that is with the kernel. */
  close(farewell?: number): Promise<void> {
    if (this.closed) return this.drained;
    this.flush();
    if (farewell !== undefined) this.write(farewellFrame(farewell));
    this.closed = true;
    this.gathering.stop();
    this.onHello = this.onEnd = () => {};
    this.waiting.clear();
    this.stopReading();
    if (this.output.holder === this) this.output.handTo(undefined);
    const drained = this.writer.close(this.socket);
    if (farewell !== undefined) this.drained = drained;
    return this.drained;
  }

  protected override flushSoon(): void {
    tcpPoller.awaitIdle(this);
  }

  /** `onReady` comes when the carrier can take more. A sender may also wait only to give others a turn. */
  protected awaitRoom(): void {
    if (this.writer.isBlocked || this.carrier.holdsBytes || this.socket.awaitsTransmission) return;
    reactor.nextTurn(() => this.resumeWaiting());
  }

  protected transmit(): void {
    const { output } = this;
    const { end } = output;
    if (output.holder !== this || end === 0) return;
    output.end = 0;
    // A small write behind a large one may be the end of the same message.
    this.mayBeQueued ||= this.lastWriteWasLarge || end >= SMALL_WRITE_BYTES;
    this.lastWriteWasLarge = end >= SMALL_WRITE_BYTES;
    if (this.borrowed.length === 0) this.write(output.bytes, end);
    else this.writeWithBorrowed(end);
    const { gathering } = this;
    gathering.onWrite(end);
    // A write made during that read starts no further one, or a busy peer could keep us reading for ever.
    if (gathering.isOn && !this.readsBehindWrite) afterCall(this.readBehindWrite);
    else if (gathering.run === 2) tcpPoller.awaitIdle(this);
  }

  private write(bytes: Uint8Array, end = bytes.length): void {
    this.writer.write(bytes, end);
    if (this.writer.isBlocked) this.updateInterest();
  }

  /** The kernel reads large payloads from where they are. Only what it does not take is copied. */
  private writeWithBorrowed(end: number): void {
    const { bytes } = this.output;
    const borrowed = this.borrowed.splice(0);
    if (!this.isPlain || this.writer.isBlocked) {
      for (const { at, payload } of borrowed) bytes.set(payload, at);
      this.write(bytes, end);
      return;
    }
    const pieces: Uint8Array[] = [];
    let start = 0;
    for (const { at, payload } of borrowed) {
      pieces.push(bytes.subarray(start, at), payload);
      start = at + payload.length;
    }
    pieces.push(bytes.subarray(start, end));
    this.writer.keepRest(pieces, this.socket.writePieces(pieces));
    this.updateInterest();
  }

  /** If a process dies with unread input, its kernel resets the connection and drops what it has gathered. */
  private readonly readBehindWrite = (): void => {
    this.readsBehindWrite = true;
    if (this.isPlain) this.read();
    else this.socket.onReady();
    this.readsBehindWrite = false;
    if (this.stalled) this.gathering.stop();
  };

  private onReady(): void {
    if (this.writer.isBlocked) this.writer.retry();
    this.read();
    if (this.waiting.size > 0 && !this.writer.isBlocked) this.resumeWaiting();
    this.updateInterest();
    if (!this.isPlain && this.gathering.run > 1) tcpPoller.awaitIdle(this);
  }

  /** Reads once, and delivers what has come whole. */
  private read(): void {
    const { input, carrier } = this;
    while (!this.stalled && !this.ended) {
      this.takeInput();
      input.compact();
      const count = carrier.read(input.bytes, input.end);
      if (count === ENDED) this.end(undefined, carrier.failure);
      if (count <= 0) return;
      input.end += count;
      this.deliverFrames();
      if (!carrier.hasUnread) return;
    }
  }

  /** Chooses what the carrier calls `onReady` for. */
  private updateInterest(): void {
    this.carrier.want(!this.stalled && !this.ended, this.writer.isBlocked);
  }

  private takeInput(): void {
    const { input, undelivered } = this;
    if (input.holder === this) return;
    input.handTo(this);
    if (undelivered === undefined) return;
    input.bytes.set(undelivered);
    input.end = undelivered.length;
    this.undelivered = undefined;
  }

  private deliverFrames(): void {
    const { input } = this;
    const bytes = input.end - input.start;
    if (this.isPlain) reactor.noteArrival();
    this.beginReceiving();
    while (input.end - input.start >= FRAME_HEADER_BYTES && !this.ended) {
      const header = input.view.getInt32(input.start);
      const length = header & 0xffffff;
      const at = input.start + FRAME_HEADER_BYTES;
      if (!this.checkHeader(header >>> 24, length) || at + length > input.end) break;
      if (!this.onFrame(header >>> 24, at, length)) break;
      input.start = at + length;
    }
    this.gathering.onRead(bytes);
    this.endReceiving();
  }

  private checkHeader(kind: number, length: number): boolean {
    const first = this.peerQpn === undefined;
    if (isValidHeader(kind, length, first)) return true;
    return this.reject(first ? STRANGER : `sent a frame of kind ${kind} and ${length} bytes`);
  }

  /** False if the frame has to wait, or was the last. */
  private onFrame(kind: number, at: number, length: number): boolean {
    if (kind === FrameKind.GATHERED_PACKET) this.gathering.peerGathers = true;
    if (kind <= FrameKind.GATHERED_PACKET) return this.onPacket(at, length);
    const body = this.input.bytes.subarray(at, at + length);
    if (kind === FrameKind.HELLO) {
      if ((this.peerQpn = readHello(body)) === undefined) return this.reject(STRANGER);
      if (this.qp !== undefined) this.qp.peerQpn = this.peerQpn;
      reactor.defer(() => this.onHello());
      return true;
    }
    if (kind === FrameKind.FAREWELL) this.end(body.readUInt32BE(), undefined);
    else {
      const message = `cannot connect to ${this.socket.remoteAddress} port ${this.socket.remotePort}`;
      this.end(undefined, new VerbsError('ECONNREFUSED', `${message}: ${readRefusal(body)}`));
    }
    return false;
  }

  private onPacket(at: number, length: number): boolean {
    const { qp, input } = this;
    const kind = KINDS[input.bytes[at]];
    if (kind?.type !== QpType.RC || kind === UNKNOWN_RC)
      return this.reject('sent a packet that is not of RC');
    const needsReceive = kind.op.usesReceive && (kind.bits & Has.RESPONSE) === 0;
    if (qp === undefined || (needsReceive && !hasReceive(qp))) {
      this.stalled = true;
      qp?.rq.addWaiter(this);
      return false;
    }
    // Whatever the packet says, the peer reaches this queue pair and no other.
    input.view.setInt32(at + 4, qp.qpn);
    this.deliver(this.arrival, at, length);
    return true;
  }

  private reject(what: string): false {
    this.end(undefined, new VerbsError('EPROTO', `the peer at ${this.socket.remoteAddress} ${what}`));
    return false;
  }

  private end(farewell: number | undefined, failure: VerbsError | undefined): void {
    this.stopReading();
    this.updateInterest();
    reactor.defer(() => this.onEnd(farewell, failure));
  }

  private stopReading(): void {
    const { input } = this;
    this.ended = true;
    this.undelivered = undefined;
    this.qp?.rq.removeWaiter(this);
    tcpPoller.remove(this);
    if (input.holder === this) input.holder = undefined;
  }
}

function hasReceive({ rq, holdsReceive }: QueuePair): boolean {
  if (holdsReceive || rq.held > 0) return true;
  rq.refill?.();
  return rq.held > 0;
}
