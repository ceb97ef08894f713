import { Row, type Burst } from './burst.js';
import type { WorkCompletion } from './completion.js';
import { WcFlags, WcOpcode, WcStatus } from './constants.js';
import { rows as sharedRows } from './copy-queue.js';
import { bufferOrThrow } from './errors.js';
import { native } from './native.js';
import { slotsFor } from './receive-ring.js';
import { pollChannel, trace } from './trace.js';

/** The room in a work queue. A slot is freed when its completion is polled (WR-7). */
export class Slots {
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
const enum Word {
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

const rows = sharedRows;
const NO_SLOTS = new Slots(0);
const { GRH, WITH_IMM, WITH_INV } = WcFlags;

function alignedWords(entries: number): Int32Array {
  const buffer = bufferOrThrow(entries * 32 + 64, 'a completion queue');
  return new Int32Array(buffer, -native.pageOffset(new Uint8Array(buffer)) & 63, entries << Word.SHIFT);
}

function writeEntry(
  words: Int32Array,
  slot: number,
  summary: number,
  byteLen: number,
  qpNum: number,
  frees: number,
): void {
  const at = slot << Word.SHIFT;
  words[at | Word.FREES] = frees;
  words[at | Word.QP_NUM] = qpNum;
  words[at | Word.BYTE_LEN] = byteLen;
  words[at] = summary;
}

function readUnusual(
  wc: WorkCompletion<unknown>,
  id: unknown,
  summary: number,
  words: Int32Array,
  at: number,
): void {
  const flags = (summary >> Summary.FLAGS_SHIFT) & 0xff;
  const immediate = words[at + Word.IMMEDIATE] >>> 0;
  wc.wc_flags = flags;
  if (flags & WITH_IMM) wc.imm_data = immediate;
  if (flags & WITH_INV) wc.invalidated_rkey = immediate;
  if (flags & GRH) {
    wc.src_qp = words[at + Word.SRC_QP];
    wc.src_port = words[at + Word.SRC_PORT];
  }
  if (id instanceof Explained) {
    wc.wr_id = id.id;
    wc.reason = id.reason;
  }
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
  private owners: Slots[] = [];
  private mask = 0;
  private head = 0;
  private tail = 0;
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

  /** How many more completions fit. */
  get free(): number {
    return this.room - this.count;
  }

  get hasOverrun(): boolean {
    return this.room < 0;
  }

  /** False if the completion was lost to an overrun (CQ-2). */
  push(id: unknown, summary: number, byteLen: number, qpNum: number, owner: Slots, frees: number): boolean {
    const { tail, count, words } = this;
    if (count >= this.room) return this.overrun(owner, frees);
    const slot = tail & this.mask;
    writeEntry(words, slot, summary, byteLen, qpNum, frees);
    this.ids[slot] = id;
    if (this.owners[slot] !== owner) this.owners[slot] = owner;
    this.tail = (tail + 1) | 0;
    if (this.armed !== Armed.NO || count === 0) this.announce(summary, count);
    return true;
  }

  /** Adds what only some receives have to the completion just pushed. */
  annotate(immediate: number, srcQp: number, srcPort: number): void {
    const at = ((this.tail - 1) & this.mask) << Word.SHIFT;
    this.words[at + Word.IMMEDIATE] = immediate;
    this.words[at + Word.SRC_QP] = srcQp;
    this.words[at + Word.SRC_PORT] = srcPort;
  }

  /** Adds the successful completions of a burst's first rows. There is room for them. */
  pushRows(burst: Burst, count: number, summary: number, qpNum: number, owner: Slots): void {
    const { words, ids, owners, mask } = this;
    const { ids: rowIds } = burst;
    const held = this.count;
    let { tail } = this;
    let frees = owner.unsignaled;
    for (let row = 0; row < count; row++) {
      frees++;
      if (rows[(row << Row.SHIFT) + Row.SIGNALED] !== 0) {
        const slot = tail & mask;
        writeEntry(words, slot, summary, rows[(row << Row.SHIFT) + Row.BYTES], qpNum, frees);
        ids[slot] = rowIds[row];
        if (owners[slot] !== owner) owners[slot] = owner;
        tail = (tail + 1) | 0;
        frees = 0;
      }
      rowIds[row] = undefined;
    }
    owner.unsignaled = frees;
    if (tail === this.tail) return;
    this.tail = tail;
    this.announce(summary, held);
  }

  /** Moves the oldest completions into `array`, from index 0 on, reusing the objects that it holds. */
  popInto(array: WorkCompletion<unknown>[], max: number): number {
    const { words, ids, owners, mask } = this;
    const most = Math.min(max, this.count);
    let { head } = this;
    let filled = 0;
    for (; filled < most; filled++) {
      const slot = head & mask;
      const at = slot << Word.SHIFT;
      const frees = words[at | Word.FREES];
      const qpNum = words[at | Word.QP_NUM];
      const byteLen = words[at | Word.BYTE_LEN] >>> 0;
      const summary = words[at];
      const id = ids[slot];
      const owner = owners[slot];
      let wc = filled < array.length ? array[filled] : undefined;
      if (typeof wc !== 'object' || wc === null) array[filled] = wc = blankCompletion();
      wc.wr_id = id;
      /* oxlint-disable typescript/no-unsafe-enum-assignment -- `push` packed them from these enums */
      wc.status = summary & 0xff;
      wc.opcode = (summary >> Summary.OPCODE_SHIFT) & 0xff;
      /* oxlint-enable typescript/no-unsafe-enum-assignment */
      wc.byte_len = byteLen;
      wc.qp_num = qpNum;
      wc.wc_flags = wc.imm_data = wc.invalidated_rkey = wc.src_qp = wc.src_port = 0;
      wc.reason = undefined;
      if ((summary & Summary.UNUSUAL) !== 0) readUnusual(wc, id, summary, words, at);
      // The array and its objects are the user's, and a setter may have polled, resized or closed something.
      if (this.head !== head || this.words !== words) break;
      owner.used -= frees;
      ids[slot] = undefined;
      this.head = head = (head + 1) | 0;
    }
    if (pollChannel.hasSubscribers)
      for (const wc of array.slice(0, filled)) trace(pollChannel, { wc: { ...wc } });
    return filled;
  }

  /** CQ-3 */
  resize(capacity: number): void {
    const size = slotsFor(capacity);
    const { words, ids, owners, mask } = this;
    this.words = alignedWords(size);
    this.ids = Array.from<unknown>({ length: size });
    this.owners = this.ids.map(() => NO_SLOTS);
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
      const at = (index & mask) << Word.SHIFT;
      if (words[at + Word.QP_NUM] === qpNum) owners[index & mask].used -= words[at + Word.FREES];
      else if ((kept = (kept - 1) | 0) !== index) this.put(kept, words, ids, owners, index & mask);
    }
    for (; this.head !== kept; this.head = (this.head + 1) | 0) ids[this.head & mask] = undefined;
  }

  private put(index: number, words: Int32Array, ids: unknown[], owners: Slots[], from: number): void {
    const slot = index & this.mask;
    this.words.set(words.subarray(from << Word.SHIFT, (from + 1) << Word.SHIFT), slot << Word.SHIFT);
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

  private overrun(owner: Slots, frees: number): false {
    owner.used -= frees;
    if (!this.hasOverrun) {
      this.room = -1;
      this.listener.overrun();
    }
    return false;
  }
}
