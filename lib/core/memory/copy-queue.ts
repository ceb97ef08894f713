import type { CopyStatistics } from '../../base/native-types.js';
import { native } from '../../base/native.js';
import type { AtomicOperands, Row } from './rows.js';

export const enum CopyOp {
  PLAIN,
  /** The last 8 bytes land last (CP-1). */
  ORDERED,
  /** Into one of our own buffers. */
  STAGING,
  FETCH_ADD,
  COMPARE_SWAP,
}

/** Which end of a copy could not be reached. Only fallible memory can fail. */
export const enum CopyFault {
  NONE,
  SOURCE,
  TARGET,
}

/** Past so many cells the queue is run, which leaves room for the longest command and keeps it in the L1 cache. */
const FLUSH_AT = 768;
/** Added to the operation of a command with rows. */
const ROWS = 8;
const NO_POLICY = -1;

const enum Header {
  USED,
  POLICY,
  REFUSED,
  /** Of a command on fallible memory: its `CopyFault`, or with rows how many landed. */
  OUTCOME,
}

const words = new Int32Array(native.copyQueue);
const offsets = new Float64Array(native.copyQueue);
const { doorbell } = native;

/** They follow an atomic command, or each of its rows. Returns the next cell's word. */
function writeOperands(at: number, operands: AtomicOperands): number {
  words[at | 3] = operands.swapHigh;
  words[at | 2] = operands.swapLow;
  words[at | 1] = operands.compareAddHigh;
  words[at] = operands.compareAddLow;
  return (at + 4) | 0;
}

/**
 * Describes copies to the native core, which runs a whole batch at one doorbell. Only `copy.ts` and `copy-rows.ts` write commands. No
 * user code may run between a key check and the `flush` that follows it.
 */
class CopyQueue {
  /** Bytes that were copied without the native core, under the present policy. */
  tinyBytes = 0;
  private readonly tinyBytesOf = new Map<number, number>();
  private policy = 0;
  private used = 1;
  private cursor = 1;
  private sources = 0;
  private isFallible = false;

  get isEmpty(): boolean {
    return this.used === 1;
  }

  /** How many rows of the last command with rows in fallible memory have landed. */
  get rowsLanded(): number {
    return words[Header.OUTCOME];
  }

  usePolicy(policy: number): void {
    if (this.policy !== policy) this.changePolicy(policy);
  }

  statistics(policy: number): CopyStatistics {
    this.usePolicy(policy);
    const counted = native.policyStatistics(policy);
    return { ...counted, cachedBytes: counted.cachedBytes + this.tinyBytes };
  }

  destroyPolicy(policy: number): void {
    this.usePolicy(NO_POLICY);
    this.tinyBytesOf.delete(policy);
    native.destroyPolicy(policy);
  }

  /** A command is `begin`, source spans, `beginTargets`, target spans and a commit. */
  begin(): void {
    if (this.used > FLUSH_AT) this.flush();
    this.cursor = this.used + 1;
    this.isFallible = false;
  }

  span(slot: number, offset: number, length: number, fallible: boolean): void {
    const cell = this.cursor++;
    offsets[(cell << 1) + 1] = offset;
    words[(cell << 2) + 1] = length | 0;
    words[cell << 2] = slot | 0;
    if (fallible) this.isFallible = true;
  }

  beginTargets(): void {
    this.sources = this.cursor - this.used - 1;
  }

  commit(op: CopyOp, bytes: number): CopyFault {
    this.writeCommand(op, bytes);
    return this.isFallible ? this.runFallible() : CopyFault.NONE;
  }

  commitAtomic(op: CopyOp, operands: AtomicOperands): CopyFault {
    this.writeCommand(op, 8);
    writeOperands(this.used++ << 2, operands);
    return this.isFallible ? this.runFallible() : CopyFault.NONE;
  }

  /** In place of a commit: runs the operation for each row, within the command's one source and one target. */
  runRows(op: CopyOp, first: Row, count: number, fetches: boolean): void {
    this.writeCommand(op + ROWS, count);
    const targetWord = fetches ? 1 : 0;
    const hasOperands = op >= CopyOp.FETCH_ADD;
    let at = this.used << 2;
    for (let row = first, left = count | 0; left > 0; left--, row = row.next) {
      words[at | 2] = row.bytes;
      words[at | targetWord] = row.target;
      words[at | (targetWord ^ 1)] = row.local;
      at = (at + 4) | 0;
      if (hasOperands) at = writeOperands(at, row);
    }
    this.used = at >> 2;
    this.execute();
  }

  flush(): void {
    if (this.used !== 1) this.execute();
  }

  private changePolicy(policy: number): void {
    this.flush();
    this.tinyBytesOf.set(this.policy, this.tinyBytes);
    this.tinyBytes = this.tinyBytesOf.get(policy) ?? 0;
    words[Header.POLICY] = this.policy = policy;
  }

  private writeCommand(op: number, bytes: number): void {
    const at = this.used << 2;
    words[at + 3] = bytes | 0;
    words[at + 2] = this.cursor - this.used - 1 - this.sources;
    words[at + 1] = this.sources;
    words[at] = op | 0;
    this.used = this.cursor;
  }

  /** It runs at once, so that no completion is made before its outcome is known. */
  private runFallible(): CopyFault {
    words[Header.OUTCOME] = CopyFault.NONE;
    this.execute();
    // oxlint-disable-next-line typescript/no-unsafe-enum-assignment -- the native core writes one of these
    return words[Header.OUTCOME];
  }

  private execute(): void {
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
