import type { WorkCompletion } from '../../base/completion.js';
import { WcFlags, WcOpcode, WcStatus } from '../../base/constants.js';
import { bufferOrThrow, VerbsError } from '../../base/errors.js';
import { native } from '../../base/native.js';
import { Row, type Rows } from '../memory/rows.js';
import { slotsFor } from './receive-ring.js';
import { pollChannel, trace } from '../trace.js';

/** The room in a work queue. A slot is freed when its completion is polled (WR-7). */
export class Occupancy {
  used = 0;
  /** Finished without a completion: the next completion frees their slots too. */
  unsignaled = 0;
  constructor(public capacity: number) {}
}

export const enum Armed {
  NO,
  SOLICITED,
  ANY,
}

/** A completion's first word: status | opcode << 8 | wc_flags << 16, and this bit. */
export const enum Summary {
  OPCODE_SHIFT = 8,
  FLAGS_SHIFT = 16,
  SOLICITED = 1 << 24,
  /** A failure, or any flag. */
  UNUSUAL = 0xff00ff,
}

/** An entry is eight words, and the ring starts on a cache line, so that no entry straddles two. */
const enum CqeWord {
  SUMMARY,
  BYTE_LEN,
  QP_NUM,
  FREES,
  IMMEDIATE,
  SRC_QP,
  SRC_PORT,
  SHIFT = 3,
}

/** Stands in for the id of a failed request. */
export class Explained {
  constructor(
    readonly id: unknown,
    readonly reason: string,
  ) {}
}

/** `SendFlags.SIGNALED`, which the rows of receives have too. */
const SIGNALED = 2;
const NO_QUEUE = new Occupancy(0);
const { GRH, WITH_IMM, WITH_INV } = WcFlags;

function alignedWords(entries: number): Int32Array {
  const buffer = bufferOrThrow(entries * 32 + 64, 'a completion queue');
  return new Int32Array(buffer, -native.pageOffset(new Uint8Array(buffer)) & 63, entries << CqeWord.SHIFT);
}

function readUnusual(
  wc: WorkCompletion<unknown>,
  id: unknown,
  summary: number,
  words: Int32Array,
  at: number,
): void {
  const flags = (summary >> Summary.FLAGS_SHIFT) & 0xff;
  const immediate = words[at + CqeWord.IMMEDIATE] >>> 0;
  wc.wc_flags = flags;
  if (flags & WITH_IMM) wc.imm_data = immediate;
  if (flags & WITH_INV) wc.invalidated_rkey = immediate;
  if (flags & GRH) {
    wc.src_qp = words[at + CqeWord.SRC_QP];
    wc.src_port = words[at + CqeWord.SRC_PORT];
  }
  if (id instanceof Explained) {
    wc.wr_id = id.id;
    wc.reason = id.reason;
  }
}

function tracePolled(completions: WorkCompletion<unknown>[]): void {
  for (const wc of completions) trace(pollChannel, { wc: { ...wc } });
}

function blankCompletion(): WorkCompletion<unknown> {
  return {
    wr_id: undefined,
    status: WcStatus.SUCCESS,
    opcode: WcOpcode.SEND,
    byte_len: 0,
    qp_num: 0,
    wc_flags: 0,
    imm_data: 0,
    invalidated_rkey: 0,
    src_qp: 0,
    src_port: 0,
    reason: undefined,
  };
}

export interface CompletionListener {
  /** The armed condition was met (CQ-4). */
  notify(): void;
  overrun(): void;
}

export class CompletionQueue {
  private words: Int32Array = new Int32Array(0);
  private ids: unknown[] = [];
  private owners: Occupancy[] = [];
  private mask = 0;
  private head = 0;
  tail = 0;
  /** How many completions the poll in progress can take. */
  wanted = 0;
  /** `capacity`, or -1 after an overrun so that nothing more fits. */
  private room = 0;
  capacity = 0;
  armed = Armed.NO;
  /** Queue pairs on the network that complete here. */
  networkUsers = 0;
  /** Called inside the engine when the queue stops being empty, so it may only schedule. */
  onWork: (() => void) | undefined = undefined;

  constructor(
    capacity: number,
    private readonly listener: CompletionListener,
  ) {
    this.resize(capacity);
  }

  get count(): number {
    return (this.tail - this.head) | 0;
  }

  get free(): number {
    return this.room < 0 ? 0 : this.room - this.count;
  }

  get hasOverrun(): boolean {
    return this.room < 0;
  }

  /** False if the completion was lost to an overrun (CQ-2). */
  push(
    id: unknown,
    summary: number,
    byteLen: number,
    qpNum: number,
    owner: Occupancy,
    frees: number,
  ): boolean {
    const { words, tail, count: held } = this;
    if (held >= this.room) return this.overrun(owner, frees);
    const slot = tail & this.mask;
    const at = slot << CqeWord.SHIFT;
    // Without `| 0`, V8 takes each of these through a double.
    words[at | CqeWord.FREES] = frees | 0;
    words[at | CqeWord.QP_NUM] = qpNum | 0;
    words[at | CqeWord.BYTE_LEN] = byteLen | 0;
    words[at] = summary | 0;
    this.ids[slot] = id;
    if (this.owners[slot] !== owner) this.owners[slot] = owner;
    this.tail = (tail + 1) | 0;
    if (this.armed !== Armed.NO || held === 0) this.announce(summary, held);
    return true;
  }

  /** Completes the signaled rows, for which there is room, and takes their ids. */
  pushRows(
    { words: rows, ids: rowIds, count }: Rows,
    summary: number,
    qpNum: number,
    owner: Occupancy,
  ): void {
    const { words, ids, owners, mask, count: held } = this;
    let { tail } = this;
    let { unsignaled } = owner;
    for (let index = 0; index < count; index++) {
      const row = index << Row.SHIFT;
      unsignaled = (unsignaled + 1) | 0;
      if ((rows[row | Row.FLAGS] & SIGNALED) !== 0) {
        const slot = tail & mask;
        const at = slot << CqeWord.SHIFT;
        words[at | CqeWord.IMMEDIATE] = rows[row | Row.IMMEDIATE];
        words[at | CqeWord.FREES] = unsignaled;
        words[at | CqeWord.QP_NUM] = qpNum | 0;
        words[at | CqeWord.BYTE_LEN] = rows[row | Row.BYTES];
        words[at] = summary | 0;
        ids[slot] = rowIds[index];
        if (owners[slot] !== owner) owners[slot] = owner;
        tail = (tail + 1) | 0;
        unsignaled = 0;
      }
      rowIds[index] = undefined;
    }
    owner.unsignaled = unsignaled;
    if (tail === this.tail) return;
    this.tail = tail;
    if (this.armed !== Armed.NO || held === 0) this.announce(summary, held);
  }

  /** Adds what only some receives have to the completion just pushed. */
  annotate(immediate: number, srcQp: number, srcPort: number): void {
    const at = ((this.tail - 1) & this.mask) << CqeWord.SHIFT;
    this.words[at + CqeWord.IMMEDIATE] = immediate;
    this.words[at + CqeWord.SRC_QP] = srcQp;
    this.words[at + CqeWord.SRC_PORT] = srcPort;
  }

  /** Moves the oldest completions into `array`, from index 0 on, reusing the objects that it holds. */
  popInto(array: WorkCompletion<unknown>[], max: number): number {
    const { words, ids, owners, mask } = this;
    const most = Math.min(max, this.count) | 0;
    let { head } = this;
    let filled = 0;
    let first: unknown;
    try {
      for (; filled < most; filled++) {
        const slot = head & mask;
        const at = slot << CqeWord.SHIFT;
        const summary = words[at];
        const id = ids[slot];
        let wc = filled < array.length ? array[filled] : undefined;
        // `Array(n).fill({})` holds one object n times.
        if (typeof wc !== 'object' || wc === null || wc === first) array[filled] = wc = blankCompletion();
        if (filled === 0) first = wc;
        wc.wr_id = id;
        /* oxlint-disable typescript/no-unsafe-enum-assignment -- they were packed from these enums */
        wc.status = summary & 0xff;
        wc.opcode = (summary >> Summary.OPCODE_SHIFT) & 0xff;
        /* oxlint-enable typescript/no-unsafe-enum-assignment */
        wc.byte_len = words[at | CqeWord.BYTE_LEN] >>> 0;
        wc.qp_num = words[at | CqeWord.QP_NUM];
        wc.wc_flags = wc.imm_data = wc.invalidated_rkey = wc.src_qp = wc.src_port = 0;
        wc.reason = undefined;
        if ((summary & Summary.UNUSUAL) !== 0) readUnusual(wc, id, summary, words, at);
        // The array and its objects are the user's, and a setter may have polled, resized or closed something.
        if (this.head !== head || this.words !== words) break;
        owners[slot].used -= words[at | CqeWord.FREES];
        ids[slot] = undefined;
        this.head = head = (head + 1) | 0;
      }
    } catch (cause) {
      // What has been taken must be returned.
      if (filled === 0)
        throw new VerbsError('EINVAL', 'array, or an object in it, cannot be written to', { cause });
    }
    if (pollChannel.hasSubscribers) tracePolled(array.slice(0, filled));
    return filled;
  }

  /** CQ-3 */
  resize(capacity: number): void {
    const size = slotsFor(capacity);
    const { words, ids, owners, mask } = this;
    this.words = alignedWords(size);
    this.ids = Array.from<unknown>({ length: size });
    this.owners = this.ids.map(() => NO_QUEUE);
    this.mask = size - 1;
    for (let index = this.head; index !== this.tail; index = (index + 1) | 0) {
      this.put(index, words, ids, owners, index & mask);
    }
    this.capacity = capacity;
    if (!this.hasOverrun) this.room = capacity;
  }

  /** Removes one queue pair's completions and keeps the others in order (QP-5). */
  purge(qpNum: number): void {
    const { words, ids, owners, mask } = this;
    let kept = this.tail;
    for (let index = this.tail; index !== this.head;) {
      index = (index - 1) | 0;
      const at = (index & mask) << CqeWord.SHIFT;
      if (words[at + CqeWord.QP_NUM] === qpNum) owners[index & mask].used -= words[at + CqeWord.FREES];
      else if ((kept = (kept - 1) | 0) !== index) this.put(kept, words, ids, owners, index & mask);
    }
    for (; this.head !== kept; this.head = (this.head + 1) | 0) ids[this.head & mask] = undefined;
  }

  private put(index: number, words: Int32Array, ids: unknown[], owners: Occupancy[], from: number): void {
    const slot = index & this.mask;
    this.words.set(words.subarray(from << CqeWord.SHIFT, (from + 1) << CqeWord.SHIFT), slot << CqeWord.SHIFT);
    this.ids[slot] = ids[from];
    this.owners[slot] = owners[from];
  }

  /** CQ-4, CQ-5. The queue held `held` completions before. */
  private announce(summary: number, held: number): void {
    const { armed } = this;
    if (armed === Armed.ANY || (armed === Armed.SOLICITED && (summary & (Summary.SOLICITED | 0xff)) !== 0)) {
      this.armed = Armed.NO;
      this.listener.notify();
    }
    if (held === 0) this.onWork?.();
  }

  private overrun(owner: Occupancy, frees: number): false {
    owner.used -= frees;
    if (!this.hasOverrun) {
      this.room = -1;
      this.listener.overrun();
    }
    return false;
  }
}
