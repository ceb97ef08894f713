import type { Socket } from 'node:net';
import { constants } from 'node:os';
import { descriptorOrThrow, errnoName, VerbsError } from '../../base/errors.js';
import { native } from '../../base/native.js';
import { type Audience, reactor } from '../../runtime/reactor.js';
import { type Carrier, discardInput, ENDED } from './carrier.js';
import { Liveness, type Timeouts, probing, stateOf, TcpState } from './liveness.js';

/** How long the end of a stream waits for a peer that does not read. Then the kernel goes on alone. */
export const LINGER_US = 60e6;
/** On a longer path, Nagle's algorithm would hold bytes for too long. */
const SHORT_ROUND_TRIP_US = 5000;

const { EAGAIN, ECONNRESET, EPIPE } = constants.errno;
const { tcpSend, tcpReceive } = native;

function descriptorOf(socket: Socket): number {
  return Number(Reflect.get(Reflect.get(socket, '_handle') ?? {}, 'fd') ?? -1);
}

/**
 * A connection that `node:net` has made, and that we then read and write ourselves: without waiting for the event
 * loop, and without losing what has arrived when a write fails.
 */
export class TcpSocket implements Carrier {
  onReady = (): void => {};
  failure: VerbsError | undefined = undefined;
  holdsBytes = false;
  /** `onReady` will come when the kernel has transmitted all that it has taken. */
  awaitsTransmission = false;
  readonly hasUnread = false;
  readonly remoteAddress: string;
  readonly remotePort: number | undefined;
  readonly localAddress: string | undefined;
  readonly localPort: number | undefined;
  private fd: number;
  private readonly liveness: Liveness;
  private readonly timer = reactor.timer(() => this.check());
  private near = false;
  private wantsInput = true;
  private wantsRoom = false;
  private ownerWantsRoom = false;
  private lingersUntilUs: number | undefined = undefined;

  /** Takes the connection from `socket`, which must not have read yet. If this throws, `socket` still has it. */
  constructor(
    socket: Socket,
    timeouts: Timeouts,
    private readonly audience: Audience,
  ) {
    this.remoteAddress = socket.remoteAddress ?? 'an unknown address';
    this.remotePort = socket.remotePort;
    this.localAddress = socket.localAddress;
    this.localPort = socket.localPort;
    this.liveness = new Liveness(timeouts);
    const fd = native.tcpDuplicate(descriptorOf(socket), ...probing(timeouts));
    this.fd = descriptorOrThrow(fd, `take the connection with ${this.remoteAddress}`);
    try {
      this.watch();
    } catch (error) {
      native.close(fd);
      throw error;
    }
    socket.destroy();
  }

  get isNear(): boolean {
    return (this.near ||=
      this.fd >= 0 && stateOf(this.fd)[TcpState.LEAST_ROUND_TRIP_US] < SHORT_ROUND_TRIP_US);
  }

  read(into: Uint8Array, start: number): number {
    if (this.fd < 0) return ENDED;
    const count = tcpReceive(this.fd, into, start, into.length);
    if (count > 0) return count;
    if (count === -EAGAIN) return 0;
    this.noteError(count);
    this.destroy();
    return ENDED;
  }

  write(bytes: Uint8Array, start: number, end: number): number {
    return this.holdsBytes ? Infinity : this.taken(tcpSend(this.fd, bytes, start, end));
  }

  /** As `write`, with one system call for all the pieces. */
  writePieces(pieces: Uint8Array[]): number {
    return this.holdsBytes ? Infinity : this.taken(native.tcpSendPieces(this.fd, pieces));
  }

  /** Whether the kernel has transmitted all that it has taken. If not, `onReady` will say when it has. */
  checkTransmitted(): boolean {
    if (this.awaitsTransmission) return false;
    if (this.isTransmitted()) return true;
    this.awaitTransmission(true);
    return false;
  }

  /** Ends the wait for transmission if it is over, and says so. */
  pollTransmission(): boolean {
    if (!this.awaitsTransmission || !this.isTransmitted()) return false;
    this.awaitTransmission(false);
    return true;
  }

  want(input: boolean, ownerWantsRoom: boolean): void {
    this.ownerWantsRoom = ownerWantsRoom;
    // Only a read ends the wait on a socket that has been reset.
    const room = ownerWantsRoom || (input && this.awaitsTransmission);
    if (this.fd < 0 || (input === this.wantsInput && room === this.wantsRoom)) return;
    const wasWatched = this.wantsInput || this.wantsRoom;
    this.wantsInput = input;
    this.wantsRoom = room;
    // A socket that has been reset is reported whatever one asks for.
    if (!input && !room) reactor.unwatch(this.fd);
    else {
      if (!wasWatched) this.watch();
      native.watchFor(this.fd, input, room);
    }
  }

  /** With `on`, the kernel gathers small writes while an earlier one is unacknowledged. Off, it sends them. */
  gather(on: boolean): void {
    if (this.fd >= 0) native.tcpNoDelay(this.fd, !on);
  }

  /** Has the kernel acknowledge now, rather than up to 40 ms later. */
  acknowledge(): void {
    if (this.fd >= 0) native.tcpAcknowledge(this.fd);
  }

  /** A socket that is closed answers any input with a reset, and drops what it has not sent. So this reads on. */
  close(): void {
    if (this.failure !== undefined) this.destroy();
    if (this.fd < 0 || this.lingersUntilUs !== undefined) return;
    this.lingersUntilUs = reactor.nowUs() + LINGER_US;
    this.holdsBytes = true;
    this.onReady = () => void discardInput(this);
    if (this.awaitsTransmission) this.awaitTransmission(false);
    this.want(true, false);
    native.tcpShutDown(this.fd, false);
    this.timer.start(this.liveness.periodUs);
  }

  destroy(): void {
    if (this.fd < 0) return;
    reactor.close(this.fd);
    this.fd = -1;
    this.holdsBytes = true;
    this.timer.stop();
  }

  private taken(count: number): number {
    if (!this.timer.running) this.timer.start(this.liveness.periodUs);
    if (count >= 0) return count;
    if (count === -EAGAIN) return 0;
    this.noteError(count);
    this.holdsBytes = true;
    return Infinity;
  }

  private watch(): void {
    reactor.watch(this.fd, this.audience, () => {
      this.pollTransmission();
      this.onReady();
    });
  }

  private isTransmitted(): boolean {
    return this.fd >= 0 && native.tcpUntransmitted(this.fd) === 0;
  }

  private awaitTransmission(on: boolean): void {
    if (this.fd < 0) return;
    this.awaitsTransmission = on;
    native.tcpAwaitTransmission(this.fd, on);
    this.want(this.wantsInput, this.ownerWantsRoom);
  }

  private noteError(errno: number): void {
    if (errno === 0 || errno === -ECONNRESET || errno === -EPIPE) return;
    const code = errnoName(errno);
    this.failure ??= new VerbsError(code, `the host at ${this.remoteAddress} no longer answers (${code})`);
  }

  private check(): void {
    const state = stateOf(this.fd);
    const nowUs = reactor.nowUs();
    const drained = state[TcpState.QUEUED_BYTES] === 0;
    const vanished = this.liveness.hasVanished(state, nowUs / 1000);
    if (this.lingersUntilUs !== undefined && (drained || vanished || nowUs > this.lingersUntilUs))
      this.destroy();
    else if (vanished) {
      this.noteError(-constants.errno.ETIMEDOUT);
      this.holdsBytes = true;
      // That makes the socket readable for good, so the owner reads what is left, and then its end.
      native.tcpShutDown(this.fd, true);
    } else if (!drained) this.timer.start(this.liveness.periodUs);
  }
}
