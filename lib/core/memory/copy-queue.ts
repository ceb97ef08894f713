import { Row, type Burst } from '../queues/burst.js';
import { native } from '../../base/native.js';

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

/** What a grant says of where its addresses lie. */
interface Placed {
  memory: { slot: number };
  start: number;
  offset: number;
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
 * spans, `beginTargets`, target spans, `commit`; one that is never committed leaves no trace. No user code may run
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
    words[(cell << 2) + 1] = length | 0;
    words[cell << 2] = slot | 0;
  }

  beginTargets(): void {
    this.sources = this.cursor - this.used - 1;
  }

  commit(op: CopyOp, bytes: number): void {
    const at = this.used << 2;
    words[at + 3] = bytes | 0;
    words[at + 2] = this.cursor - this.used - 1 - this.sources;
    words[at + 1] = this.sources;
    words[at] = op | 0;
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

  /** Copies the first rows of a burst now, between the places that its two ranges have under these grants. */
  runRows(policy: number, op: CopyOp, burst: Burst, count: number, ours: Placed, theirs: Placed): void {
    const { local, remote } = burst;
    this.flush();
    words[Header.USED] = 5;
    words[Header.POLICY] = policy;
    words[4] = op | 0;
    words[5] = words[6] = 1;
    words[7] = count | 0;
    words[8] = ours.memory.slot;
    words[9] = local.length;
    offsets[5] = local.addr - ours.start + ours.offset;
    words[12] = theirs.memory.slot;
    words[13] = remote.length;
    offsets[7] = remote.addr - theirs.start + theirs.offset;
    words[16 + Row.LOCAL] = burst.localOrigin;
    words[16 + Row.REMOTE] = burst.remoteOrigin;
    doorbell();
    if (words[Header.REFUSED] !== 0) this.reportRefusal();
  }

  flush(): void {
    if (this.used !== 1) this.ring();
  }

  private ring(): void {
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
