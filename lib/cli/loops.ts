// The traffic loops of `soft-rdma perf` and of the benchmark. They use only the public API, reuse their requests and
// completions, and allocate nothing. None waits, so one thread can run both ends.
// Each has `take(wc)` and `advance()`, which is all that awaiting needs, and its own `step()` for polling, so that
// no call site sees two classes.
import { WcOpcode, WcStatus } from '../index.js';
import type { Cq, Qp, RecvWr, SendWr, Srq, WorkCompletion } from '../index.js';
import { Failure } from './errors.js';

const POLL_BATCH = 64;
const ANY_LENGTH = -1;

interface Queues {
  qp: Qp;
  cq: Cq;
}

export function failure(wc: WorkCompletion): Failure {
  return new Failure(`${WcStatus[wc.status]}: ${wc.reason}`);
}

export interface ReceivesOptions {
  /** What each call posts, in turn: one receive, or a list of `list`. */
  works: (RecvWr | RecvWr[])[];
  list: number;
  depth: number;
  /** What precedes each message, as on UD. */
  headerBytes: number;
  /** Looks at each message before its receive is posted again. */
  read?: (wc: WorkCompletion) => void;
}

/** Keeps a receive queue full, in lists or singly, and counts what it takes. */
export class Receives {
  count = 0;
  private readonly qp: Qp;
  private readonly srq: Srq | undefined;
  private readonly works: ReceivesOptions['works'];
  private readonly list: number;
  private readonly headerBytes: number;
  private readonly read: ReceivesOptions['read'];
  private bytes = ANY_LENGTH;
  private next = 0;
  private missing: number;

  constructor({ qp, srq }: { qp: Qp; srq?: Srq }, options: ReceivesOptions) {
    this.qp = qp;
    this.srq = srq;
    this.works = options.works;
    this.list = options.list;
    this.headerBytes = options.headerBytes;
    this.read = options.read;
    this.missing = options.depth;
  }

  /** From now on, a message of any other size is an error. */
  expect(size: number): void {
    this.bytes = size + this.headerBytes;
  }

  take(wc: WorkCompletion): void {
    if (wc.byte_len !== this.bytes && this.bytes !== ANY_LENGTH) throw this.wrongLength(wc);
    this.count++;
    this.missing++;
    if (this.read === undefined) return;
    this.read(wc);
    this.refill();
  }

  refill(): void {
    const { list, works, srq } = this;
    for (; this.missing >= list; this.missing -= list) {
      if (srq === undefined) this.qp.post_recv(works[this.next]);
      else srq.post_srq_recv(works[this.next]);
      if (++this.next === works.length) this.next = 0;
    }
  }

  private wrongLength(wc: WorkCompletion): Failure {
    const [got, wanted] = [wc.byte_len - this.headerBytes, this.bytes - this.headerBytes];
    return new Failure(`received a message of ${got} bytes, not ${wanted}`);
  }
}

/** Keeps the send queue full of signaled requests. */
export class Stream {
  readonly cq: Cq;
  pending = 0;
  protected unposted = 0;
  protected work: SendWr | SendWr[];
  protected list: number;
  protected room: number;
  private readonly qp: Qp;
  private readonly wcs: WorkCompletion[] = [];

  /** Each call posts all of `requests`, and up to `depth` are in flight. */
  constructor({ qp, cq }: Queues, requests: SendWr[], depth: number) {
    this.qp = qp;
    this.cq = cq;
    this.list = requests.length;
    this.work = this.list === 1 ? requests[0] : requests;
    this.room = depth;
  }

  start(count: number): void {
    this.unposted = this.pending = count;
    this.advance();
  }

  take(wc: WorkCompletion): void {
    if (wc.status !== WcStatus.SUCCESS) throw failure(wc);
    this.room++;
    this.pending--;
  }

  advance(): void {
    const { qp, work, list } = this;
    for (; this.room >= list && this.unposted > 0; this.room -= list, this.unposted -= list)
      qp.post_send(work);
  }

  step(): boolean {
    const { wcs } = this;
    const count = this.cq.poll_into(wcs, POLL_BATCH);
    for (let i = 0; i < count; i++) this.take(wcs[i]);
    this.advance();
    return count > 0;
  }
}

/** The other end of a stream. On the packet routes its polling also answers one-sided requests. */
export class Sink {
  private readonly wcs: WorkCompletion[] = [];

  /** Without `receives`, nothing may complete here. */
  constructor(
    readonly cq: Cq,
    readonly receives?: Receives,
  ) {}

  take(wc: WorkCompletion): void {
    if (wc.status !== WcStatus.SUCCESS) throw failure(wc);
    this.receives!.take(wc);
  }

  advance(): void {
    this.receives!.refill();
  }

  step(): boolean {
    const { wcs } = this;
    const count = this.cq.poll_into(wcs, POLL_BATCH);
    if (count === 0) return false;
    for (let i = 0; i < count; i++) this.take(wcs[i]);
    this.advance();
    return true;
  }
}

export interface BounceOptions {
  /** This end sends the first message. */
  leads: boolean;
  /** Messages are numbered from 1 to this power of two, and again. The last of them is `signaled`, the others `usual`. */
  period: number;
  usual: SendWr;
  signaled: SendWr;
  /** A request to post before each message. */
  preamble?: SendWr;
  /** Without them the messages are plain WRITEs. */
  receives?: Receives;
  /** These start at the last byte of the message that leaves, and of the one that arrives. */
  outMark: Uint8Array;
  inMark: Uint8Array;
}

/** One end of a ping-pong. A plain WRITE has no completion at its target, which watches its last byte instead. */
export class Bounce {
  readonly cq: Cq;
  readonly receives: Receives | undefined;
  /** Round trips still to finish; the end that only answers never runs out. */
  pending = 0;
  protected readonly leads: boolean;
  protected isDue = false;
  private readonly qp: Qp;
  private readonly wcs: WorkCompletion[] = [];
  private readonly mask: number;
  private readonly usual: SendWr;
  private readonly signaled: SendWr;
  private readonly preamble: SendWr | undefined;
  private readonly outMark: Uint8Array;
  private readonly inMark: Uint8Array;
  private sent = 0;
  private lastMark = 0;

  constructor({ qp, cq }: Queues, options: BounceOptions) {
    this.qp = qp;
    this.cq = cq;
    this.receives = options.receives;
    this.leads = options.leads;
    this.mask = options.period - 1;
    this.usual = options.usual;
    this.signaled = options.signaled;
    this.preamble = options.preamble;
    this.outMark = options.outMark;
    this.inMark = options.inMark;
  }

  start(count: number): void {
    this.pending = count;
    this.isDue = true;
    this.advance();
  }

  take(wc: WorkCompletion): void {
    if (wc.status !== WcStatus.SUCCESS) throw failure(wc);
    if ((wc.opcode & WcOpcode.RECV) === 0) return;
    this.receives!.take(wc);
    this.arrived();
  }

  advance(): void {
    if (!this.isDue) return;
    this.isDue = false;
    this.sent = (this.sent & this.mask) + 1;
    if (this.receives === undefined) this.outMark[0] = this.sent;
    if (this.preamble !== undefined) this.qp.post_send(this.preamble);
    this.qp.post_send(this.sent > this.mask ? this.signaled : this.usual);
    this.receives?.refill();
  }

  step(): boolean {
    const { wcs } = this;
    const count = this.cq.poll_into(wcs, POLL_BATCH);
    for (let i = 0; i < count; i++) this.take(wcs[i]);
    if (this.receives === undefined && this.inMark[0] === (((this.lastMark & this.mask) + 1) & 0xff)) {
      this.lastMark = this.inMark[0];
      this.arrived();
    }
    const isBusy = count > 0 || this.isDue;
    this.advance();
    return isBusy;
  }

  protected arrived(): void {
    this.isDue = !this.leads || --this.pending > 0;
  }
}
