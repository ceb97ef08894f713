// What the commands add to the traffic loops: any count or none, laps, and perftest's options.
import { SendFlags, type WorkCompletion, WrOpcode } from '../index.js';
import { Bounce, Sink, Stream } from './loops.js';
import type { Request, Side } from './side.js';

const MAX_LAPS = 1 << 20;

/** The times between events: the latest million of them. */
export class Laps {
  private readonly times = new Float64Array(MAX_LAPS);
  private marks = 0;

  mark(): void {
    this.times[this.marks++ % MAX_LAPS] = performance.now();
  }

  /** In milliseconds, shortest first. */
  sorted(): Float64Array {
    const count = Math.max(0, Math.min(this.marks, MAX_LAPS) - 1);
    const at = (back: number): number => this.times[(this.marks - 1 - back) % MAX_LAPS];
    return new Float64Array(count).map((_, back) => at(back) - at(back + 1)).toSorted();
  }
}

export interface Loop {
  readonly side: Side;
  /** The size of its messages. */
  readonly size: number;
  /** Messages or round trips finished so far. */
  readonly count: number;
  readonly finished: boolean;
  /** Does what can be done now, and tells whether there was anything. */
  step(): boolean;
  /** Finishes as soon as it can with nothing left in flight. */
  windDown(): void;
}

export interface StreamOptions {
  opcode: WrOpcode;
  size: number;
  /** How many to send; may be `Infinity`. */
  limit: number;
  /** How many may be in flight. */
  window: number;
  /** How many go in one `post_send`; at most `window`. */
  list: number;
  /** One in so many is signaled. */
  signalEvery: number;
  /** Marked at the start and at each completion; meant for a window of 1. */
  laps?: Laps;
}

/** Each atomic adds 1 to a counter that starts at 0. A `wr_id` says how many requests its completion stands for. */
export class DrivenStream extends Stream implements Loop {
  readonly size: number;
  count = 0;
  private posted = 0;
  private unsignaled = 0;
  private limit: number;
  private readonly requests: Request[];

  constructor(
    readonly side: Side,
    private readonly options: StreamOptions,
  ) {
    const requests = Array.from({ length: options.list }, () => side.request(options.opcode, options.size));
    super(side, requests, options.window);
    this.requests = requests;
    this.size = options.size;
    this.limit = options.limit;
  }

  get finished(): boolean {
    return this.count === this.limit;
  }

  override take(wc: WorkCompletion): void {
    super.take(wc);
    this.room += wc.wr_id - 1;
    this.count += wc.wr_id;
    this.options.laps?.mark();
  }

  override advance(): void {
    const { opcode, signalEvery, laps } = this.options;
    if (this.posted === 0) laps?.mark();
    while (this.posted < this.limit && this.room >= this.list) {
      if (this.limit - this.posted < this.list) {
        this.list = this.limit - this.posted;
        this.work = this.requests.slice(0, this.list);
      }
      if (signalEvery > 1 || opcode === WrOpcode.ATOMIC_CMP_AND_SWP) this.rewriteRequests();
      this.posted += this.unposted = this.list;
      super.advance();
    }
  }

  windDown(): void {
    // One more, which is signaled and so accounts for those before it.
    this.limit = Math.min(this.limit, this.posted + 1);
  }

  private rewriteRequests(): void {
    const { window, list, signalEvery } = this.options;
    for (let i = 0; i < this.list; i++) {
      const request = this.requests[i];
      request.compare_add = this.options.opcode === WrOpcode.ATOMIC_CMP_AND_SWP ? this.posted + i : 1;
      request.swap = this.posted + i + 1;
      request.wr_id = ++this.unsignaled;
      const wouldClog = this.unsignaled + list > window && i === list - 1;
      if (this.unsignaled === signalEvery || this.posted + i + 1 === this.limit || wouldClog) {
        request.send_flags |= SendFlags.SIGNALED;
        this.unsignaled = 0;
      } else {
        request.send_flags &= ~SendFlags.SIGNALED;
      }
    }
  }
}

export class DrivenSink extends Sink implements Loop {
  readonly finished = false;
  private readonly receivedBefore: number;

  constructor(
    readonly side: Side,
    readonly size: number,
  ) {
    super(side.cq, side.receives);
    this.receivedBefore = side.receives.count;
  }

  get count(): number {
    return this.side.receives.count - this.receivedBefore;
  }

  override step(): boolean {
    let batches = 0;
    // Until it is empty, to keep up with a sender that fills its whole window in one step.
    while (batches < 8 && super.step()) batches++;
    return batches > 0;
  }

  windDown(): void {}
}

export interface DrivenBounceOptions {
  opcode: WrOpcode.SEND | WrOpcode.RDMA_WRITE;
  size: number;
  /** How many round trips; may be `Infinity`. */
  limit: number;
  /** This side sends the first message. */
  leads: boolean;
  /** Marked once in each round trip. */
  laps?: Laps;
}

/** As in perftest, every message is signaled, and a WRITE's last byte is the low byte of its number. */
export class DrivenBounce extends Bounce implements Loop {
  readonly size: number;
  count = 0;
  private posted = 0;
  private limit: number;
  private readonly laps: Laps | undefined;

  constructor(
    readonly side: Side,
    { opcode, size, limit, leads, laps }: DrivenBounceOptions,
  ) {
    const request = side.request(opcode, size);
    super(side, {
      leads,
      period: 256,
      usual: request,
      signaled: request,
      receives: opcode === WrOpcode.SEND ? side.receives : undefined,
      outMark: side.source.subarray(size - 1),
      inMark: side.destination.subarray(size - 1),
    });
    this.size = size;
    this.limit = limit;
    this.laps = laps;
  }

  /** All messages have come and gone, though the last may not be acknowledged yet. */
  get exchanged(): boolean {
    return this.count >= this.limit && this.posted >= this.limit;
  }

  get finished(): boolean {
    const { qp } = this.side;
    return this.exchanged && qp.sq_free === qp.cap.max_send_wr;
  }

  override advance(): void {
    const { posted, leads } = this;
    this.isDue = posted < this.limit && posted < this.count + Number(leads) && this.side.qp.sq_free > 0;
    // A short receive queue must be refilled before the answer can come; a long one is refilled in rare batches.
    this.receives?.refill();
    if (this.isDue && this.posted++ === 0 && leads) this.laps?.mark();
    super.advance();
  }

  override step(): boolean {
    const before = this.count;
    const isBusy = super.step();
    // Last, so that reading the clock overlaps the message's flight.
    if (this.count > before) this.laps?.mark();
    return isBusy;
  }

  windDown(): void {
    this.limit = Math.min(this.limit, Math.max(this.posted, this.count, 1));
  }

  protected override arrived(): void {
    if (this.count < this.limit) this.count++;
  }
}
