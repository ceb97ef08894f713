import { reactor } from '../../runtime/reactor.js';
import type { TcpSocket } from './socket.js';

/** So many small writes in a row, with no pause and no answer between them, make the kernel gather the rest. */
const RUN_WRITES = 8;
export const SMALL_WRITE_BYTES = 16_384;
/** How long a spinning receiver lets a gathering peer gather. Each read makes that peer send a segment. */
const READ_PAUSE_US = 25;

/**
 * Turns Nagle's algorithm on for a run of small writes. Each then costs a fraction of a segment, and unlike bytes
 * that we held back, it leaves even if this thread blocks or dies: when the peer's ACK comes. Frames say that they
 * belong to a run, so that the peer does not delay that ACK.
 */
export class Gathering {
  isOn = false;
  /** The small writes so far. */
  run = 0;
  /** A frame of a run has arrived since the last ACK. */
  peerGathers = false;
  private readAfterUs = 0;

  constructor(private readonly socket: TcpSocket) {}

  get marksFrames(): boolean {
    return this.run >= RUN_WRITES;
  }

  /** Whether a waiter had better not read yet. */
  get pausesReads(): boolean {
    if (this.readAfterUs !== 0 && reactor.nowUs() >= this.readAfterUs) this.readAfterUs = 0;
    return this.readAfterUs !== 0;
  }

  /** It begins behind the first marked frame, since that is the one whose ACK the rest wait for. */
  onWrite(bytes: number): void {
    if (bytes >= SMALL_WRITE_BYTES || ++this.run !== RUN_WRITES + 1 || !this.socket.isNear) return;
    this.isOn = true;
    this.socket.gather(true);
  }

  /** Frames have been read. Writes that take turns with the peer's are no run. */
  onRead(bytes: number): void {
    if (!this.isOn) this.run = 0;
    if (!this.peerGathers) return;
    this.peerGathers = false;
    this.socket.acknowledge();
    if (bytes < SMALL_WRITE_BYTES) this.readAfterUs = reactor.nowUs() + READ_PAUSE_US;
  }

  /** Sends what the kernel has gathered. */
  stop(): void {
    this.run = 0;
    if (this.isOn) this.socket.gather(false);
    this.isOn = false;
  }
}
