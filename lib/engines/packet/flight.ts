import { OpClass } from '../../core/rules/operations.js';
import type { Link } from '../../core/path.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import type { SendRequest } from '../../core/queues/send-queue.js';
import { CongestionWindow } from './congestion.js';

const MAX_READ_PACKETS = 64;
const NO_LIMIT = 2 ** 30;

/**
 * What a requester has sent and not yet had answered: shared by the sender, which adds to it, and the
 * completer, which takes from it. PSNs count on 32 bits here, so that even the longest message compares safely.
 */
export class Flight {
  /** The oldest PSN not answered. It lies in the oldest request. */
  answered = 0;
  /** The PSN to send next. */
  cursor = 0;
  /** One past the newest PSN ever sent. */
  horizon = 0;
  /** Where each unanswered read or atomic request before the cursor ends. */
  private readonly fetchEnds: number[] = [];
  /** How many more requests that use a receive may start before one has to be the probe (PK-8). */
  credits = NO_LIMIT;
  receivesPending = 0;
  /** Waiting out an RNR NAK. */
  paused = false;
  readonly window: CongestionWindow | undefined;
  /** A longer read goes as several requests, so that its answers fit our socket. */
  readonly readPackets: number;

  constructor(
    private readonly qp: QueuePair,
    link: Link,
  ) {
    this.window = link.lossless ? undefined : new CongestionWindow(link.bufferBytes, qp.mtuBytes);
    this.readPackets = this.window === undefined ? NO_LIMIT : Math.min(MAX_READ_PACKETS, this.window.ceiling);
  }

  get isEmpty(): boolean {
    return this.answered === this.horizon;
  }

  get fetches(): number {
    return this.fetchEnds.length;
  }

  /** How many more packets the window allows. */
  get room(): number {
    return this.window === undefined ? NO_LIMIT : this.window.packets - ((this.cursor - this.answered) | 0);
  }

  restart(psn: number): void {
    this.answered = this.cursor = this.horizon = psn;
    this.forgetFetches();
    this.receivesPending = 0;
    this.paused = false;
  }

  /** How many PSNs the packet at this index of a request stands for. */
  span(request: SendRequest, index: number): number {
    if (request.op.opClass !== OpClass.READ) return 1;
    return Math.min(request.packets - index, this.readPackets - (index % this.readPackets));
  }

  onSent(psns: number, isFetch: boolean): void {
    this.cursor = (this.cursor + psns) | 0;
    if (((this.cursor - this.horizon) | 0) > 0) this.horizon = this.cursor;
    if (isFetch) this.fetchEnds.push(this.cursor);
  }

  /** Everything before `psn` is answered, and its requests have completed. */
  onAnswered(psn: number): void {
    const { fetchEnds } = this;
    this.window?.onAnswered((psn - this.answered) | 0);
    this.answered = psn;
    while (fetchEnds.length > 0 && ((fetchEnds[0] - psn) | 0) <= 0) fetchEnds.shift();
    if (((this.cursor - psn) | 0) < 0) this.goBack();
  }

  /** Moves the cursor to the oldest unanswered packet, in mid-message if need be (PK-4). */
  goBack(): void {
    const { sq } = this.qp;
    sq.next = sq.done;
    this.cursor = this.answered;
    this.forgetFetches();
  }

  onCredits(receives: number | undefined): void {
    this.credits = receives === undefined ? NO_LIMIT : receives - this.receivesPending;
  }

  onReceiveNeeded(): void {
    this.receivesPending++;
    if (this.credits !== NO_LIMIT) this.credits--;
  }

  private forgetFetches(): void {
    while (this.fetchEnds.length > 0) this.fetchEnds.pop();
  }
}
