import type { Route } from '../base/constants.js';
import type { Context } from '../core/context.js';
import { copies } from '../core/memory/copy-queue.js';
import type { Acknowledger, Link, Path, Sender } from '../core/path.js';
import type { Deliver } from './format/arrival.js';
import type { Memory } from '../core/memory/memory.js';

/** What all links do alike: one ACK for each queue pair and receive batch, and senders that wait their turn. */
export abstract class BatchingLink implements Link {
  abstract readonly route: Route;
  abstract readonly mtuBytes: number;
  abstract readonly lossless: boolean;
  abstract readonly bufferBytes: number;
  abstract readonly view: DataView;
  abstract readonly memory: Memory;
  readonly isStream: boolean = false;
  closed = false;
  batches = 0;
  idlePeriod = 0;
  protected receiving = false;
  protected readonly waiting = new Set<Sender>();
  private readonly queuedAcks: Acknowledger[] = [];
  private readonly afterBatch: Sender[] = [];
  private flushDue = false;

  constructor(
    readonly context: Context,
    protected readonly deliver: Deliver,
  ) {}

  abstract hasRoom(bytes: number): boolean;
  abstract add(path: Path, bytes: number, resend: boolean, headerBytes: number): number;
  /** Sends the packets added so far, whose payloads are in place. */
  protected abstract transmit(): void;
  /** Arranges for `resumeWaiting` to be called. */
  protected abstract awaitRoom(): void;

  /** Only acknowledgements are due. A link may let them wait for a reply to travel with. */
  protected flushSoon(): void {
    this.flush();
  }

  get holdsPackets(): boolean {
    return false;
  }

  waitForRoom(sender: Sender): void {
    this.waiting.add(sender);
    this.awaitRoom();
  }

  runAfterBatch(sender: Sender): void {
    this.afterBatch.push(sender);
  }

  queueAck(acknowledger: Acknowledger): void {
    this.queuedAcks.push(acknowledger);
  }

  flushAfterBatch(): void {
    this.flushDue = true;
  }

  send(): void {
    if (this.receiving) this.flushDue = true;
    else this.flush();
  }

  protected flush(): void {
    const { queuedAcks } = this;
    while (queuedAcks.length > 0) queuedAcks.pop()?.sendAcknowledgement();
    this.flushDue = false;
    this.sendBatch();
  }

  protected sendBatch(): void {
    copies.flush();
    this.batches = (this.batches + 1) & 0x3fffffff;
    if (!this.closed) this.transmit();
  }

  protected beginReceiving(): void {
    this.receiving = true;
    copies.usePolicy(this.context.copyPolicy);
  }

  protected endReceiving(): void {
    const { afterBatch } = this;
    copies.flush();
    while (afterBatch.length > 0) afterBatch.pop()?.resume();
    this.receiving = false;
    if (this.flushDue) this.flush();
    else if (this.queuedAcks.length > 0) this.flushSoon();
  }

  /** Oldest first. One that finds no room again goes to the back, and the rest keep their places. */
  protected resumeWaiting(): void {
    const { waiting } = this;
    let left = waiting.size;
    for (const sender of waiting) {
      if (left-- === 0) return;
      waiting.delete(sender);
      sender.resume();
      if (waiting.has(sender)) return;
    }
  }
}
