// The traffic of every test. A loop never waits, so that one thread can run both ends; none makes garbage.
import { SendFlags, WrOpcode } from '../index.js';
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

/** Keeps a window of requests in flight. Each atomic adds 1 to a counter that starts at 0. */
export class Stream implements Loop {
  readonly size: number;
  count = 0;
  private posted = 0;
  private unsignaled = 0;
  private limit: number;
  private requests: Request[];

  constructor(
    readonly side: Side,
    private readonly options: StreamOptions,
  ) {
    this.size = options.size;
    this.limit = options.limit;
    this.requests = Array.from({ length: options.list }, () => side.request(options.opcode, options.size));
    side.completedId = 0;
  }

  get finished(): boolean {
    return this.count === this.limit;
  }

  step(): boolean {
    const { window, list, laps } = this.options;
    if (this.posted === 0) laps?.mark();
    while (this.posted < this.limit && this.posted - this.count + list <= window) this.post();
    if (!this.side.poll()) return false;
    this.count = this.side.completedId;
    laps?.mark();
    return true;
  }

  windDown(): void {
    // One more, which is signaled and so accounts for those before it.
    this.limit = Math.min(this.limit, this.posted + 1);
  }

  private post(): void {
    const { opcode, window, list, signalEvery } = this.options;
    if (this.limit - this.posted < list) this.requests = this.requests.slice(0, this.limit - this.posted);
    const { requests } = this;
    for (let i = 0; i < requests.length; i++) {
      const request = requests[i];
      request.wr_id = ++this.posted;
      if (opcode === WrOpcode.ATOMIC_CMP_AND_SWP) {
        request.compare_add = this.posted - 1;
        request.swap = this.posted;
      }
      if (signalEvery === 1) continue;
      const wouldClog = ++this.unsignaled + list > window && i === list - 1;
      if (this.unsignaled === signalEvery || this.posted === this.limit || wouldClog) {
        request.send_flags |= SendFlags.SIGNALED;
        this.unsignaled = 0;
      } else {
        request.send_flags &= ~SendFlags.SIGNALED;
      }
    }
    this.side.qp.post_send(list === 1 ? requests[0] : requests);
  }
}

/** The other end of a stream. It takes SENDs, and its polling is what answers one-sided requests on packet routes. */
export class Sink implements Loop {
  readonly finished = false;
  private readonly receivedBefore: number;

  constructor(
    readonly side: Side,
    readonly size: number,
  ) {
    this.receivedBefore = side.received;
  }

  get count(): number {
    return this.side.received - this.receivedBefore;
  }

  step(): boolean {
    let busy = false;
    // Until it is empty, to keep up with a sender that fills its whole window in one step.
    for (let batches = 0; batches < 8 && this.side.poll(); batches++) {
      this.side.postReceives();
      busy = true;
    }
    return busy;
  }

  windDown(): void {}
}

export interface BounceOptions {
  opcode: WrOpcode.SEND | WrOpcode.RDMA_WRITE;
  size: number;
  /** How many round trips; may be `Infinity`. */
  limit: number;
  /** This side sends the first message. */
  leads: boolean;
  /** Marked once in each round trip. */
  laps?: Laps;
}

/** Answers each message with one of its own. A WRITE's last byte holds its number, which is how the peer sees it. */
export class Bounce implements Loop {
  readonly size: number;
  count = 0;
  private sent = 0;
  private limit: number;
  private readonly request: Request;
  private readonly receivedBefore: number;

  constructor(
    readonly side: Side,
    private readonly options: BounceOptions,
  ) {
    this.size = options.size;
    this.limit = options.limit;
    this.request = side.request(options.opcode, options.size);
    this.receivedBefore = side.received;
  }

  /** All messages have come and gone, though the last may not be acknowledged yet. */
  get exchanged(): boolean {
    return this.count >= this.limit && this.sent >= this.limit;
  }

  get finished(): boolean {
    const { qp } = this.side;
    return this.exchanged && qp.sq_free === qp.cap.max_send_wr;
  }

  step(): boolean {
    const { side } = this;
    const { opcode, leads, laps } = this.options;
    const last = this.size - 1;
    const before = this.count;
    const busy = side.poll();
    if (opcode === WrOpcode.SEND) this.count = side.received - this.receivedBefore;
    else if (this.count < this.limit && side.destination[last] === ((this.count + 1) & 0xff)) this.count++;

    const isDue = this.sent < this.limit && this.sent < this.count + (leads ? 1 : 0) && side.qp.sq_free > 0;
    // A short receive queue must be refilled before the answer can come; a long one is refilled in rare batches.
    side.postReceives();
    if (isDue) {
      if (leads && this.sent === 0) laps?.mark();
      this.sent++;
      if (opcode === WrOpcode.RDMA_WRITE) side.source[last] = this.sent;
      side.qp.post_send(this.request);
    }
    // Last, so that reading the clock overlaps the message's flight.
    if (this.count > before) laps?.mark();
    return busy || isDue;
  }

  windDown(): void {
    this.limit = Math.min(this.limit, Math.max(this.sent, this.count, 1));
  }
}
