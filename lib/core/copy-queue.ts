import { Row } from './burst.js';
import { native } from './native.js';

export const enum CopyOp {
  PLAIN,
  /** The last 8 bytes land last (CP-1). */
  ORDERED,
  /** Into one of our own buffers. */
  STAGING,
  FETCH_ADD,
  COMPARE_SWAP,
  /** The rows of a burst: sends, writes and reads. */
  ROWS,
  ORDERED_ROWS,
  FETCH_ROWS,
}

/** The 64-bit operands of an atomic, as 32-bit halves. */
export interface AtomicOperands {
  compareAddLow: number;
  compareAddHigh: number;
  swapLow: number;
  swapHigh: number;
}

/** Past so many cells the queue is run, which leaves room for the longest command and keeps it in the L1 cache. */
const RING_AT = 768;

const enum Header {
  USED,
  POLICY,
  REFUSED,
}

const words = new Int32Array(native.copyQueue);
const offsets = new Float64Array(native.copyQueue);
const { doorbell } = native;

export const rows = new Int32Array(native.copyQueue, native.copyQueue.byteLength - (Row.MOST << 4));

/**
 * Describes copies to the native core, which runs a whole batch at one doorbell. A command is `begin`, source
 * spans, `turn`, target spans, `commit`; one that is never committed leaves no trace. No user code may run
 * between a key check and the `flush` that follows it.
 */
class CopyQueue {
  private used = 1;
  private cursor = 1;
  private sources = 0;

  usePolicy(policy: number): void {
    if (words[Header.POLICY] === policy) return;
    this.flush();
    words[Header.POLICY] = policy;
  }

  begin(): void {
    if (this.used > RING_AT) this.flush();
    this.cursor = this.used + 1;
  }

  span(slot: number, offset: number, length: number): void {
    const cell = this.cursor++;
    offsets[(cell << 1) + 1] = offset;
    words[(cell << 2) + 1] = length;
    words[cell << 2] = slot;
  }

  turn(): void {
    this.sources = this.cursor - this.used - 1;
  }

  commit(op: CopyOp, bytes: number): void {
    const at = this.used << 2;
    words[at + 3] = bytes;
    words[at + 2] = this.cursor - this.used - 1 - this.sources;
    words[at + 1] = this.sources;
    words[at] = op;
    this.used = this.cursor;
  }

  /** Forgets the target spans so far. */
  dropTargets(): void {
    this.cursor = this.used + 1 + this.sources;
  }

  commitAtomic(op: CopyOp, operands: AtomicOperands): void {
    this.commit(op, 8);
    const at = this.used++ << 2;
    words[at] = operands.compareAddLow;
    words[at + 1] = operands.compareAddHigh;
    words[at + 2] = operands.swapLow;
    words[at + 3] = operands.swapHigh;
  }

  /** The command has a local and a remote span, which start at these addresses. */
  commitRows(op: CopyOp, count: number, localStart: number, remoteStart: number): void {
    this.sources = 1;
    this.commit(op, count);
    const at = this.used++ << 2;
    words[at + Row.REMOTE] = remoteStart;
    words[at + Row.LOCAL] = localStart;
  }

  flush(): void {
    if (this.used === 1) return;
    words[Header.USED] = this.used;
    this.used = 1;
    doorbell();
    if (words[Header.REFUSED] !== 0) this.reportRefusal();
  }

  private reportRefusal(): never {
    words[Header.REFUSED] = 0;
    throw new Error(
      'soft-rdma: the native core refused a copy that passed its key checks; please report this bug',
    );
  }
}

export const copies = new CopyQueue();
