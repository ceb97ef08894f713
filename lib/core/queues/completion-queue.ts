import type { WorkCompletion } from '../../base/completion.js';
import { WcFlags, WcOpcode, WcStatus } from '../../base/constants.js';
import { VerbsError } from '../../base/errors.js';
import type { Row } from '../memory/rows.js';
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

class Entry {
  id: unknown = undefined;
  summary = 0;
  bytes = 0;
  qpNum = 0;
  /** Polling it frees so many slots of its owner. */
  frees = 0;
  owner = NO_QUEUE;
  immediate = 0;
  srcQp = 0;
  srcPort = 0;
  next: Entry = this;
}

function insertBehind(before: Entry): Entry {
  const entry = new Entry();
  entry.next = before.next;
  return (before.next = entry);
}

function readUnusual(wc: WorkCompletion<unknown>, { id, summary, immediate, srcQp, srcPort }: Entry): void {
  const flags = (summary >> Summary.FLAGS_SHIFT) & 0xff;
  wc.wc_flags = flags;
  if (flags & WITH_IMM) wc.imm_data = immediate >>> 0;
  if (flags & WITH_INV) wc.invalidated_rkey = immediate >>> 0;
  if (flags & GRH) {
    wc.src_qp = srcQp;
    wc.src_port = srcPort;
  }
  // The id of a success is the user's, and `instanceof` throws for a revoked Proxy.
  if ((summary & 0xff) !== 0 && id instanceof Explained) {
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

/** Its entries form a circle that grows with the backlog, so a queue costs what it holds and not what it could. */
export class CompletionQueue {
  /** The entry before the oldest completion. */
  private taken = new Entry();
  private newest = this.taken;
  /** How many were ever taken and added, on 32 bits. */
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
    if (this.count >= this.room) return this.overrun(owner, frees);
    this.show(this.fill(this.newest, id, summary, byteLen, qpNum, owner, frees), 1, summary);
    return true;
  }

  /** Completes the signaled rows, for which there is room, and takes their ids. */
  pushRows(first: Row, count: number, summary: number, qpNum: number, owner: Occupancy): void {
    let { newest } = this;
    let unsignaled = owner.unsignaled | 0;
    let added = 0;
    for (let row = first, left = count | 0; left > 0; left--, row = row.next) {
      if ((row.flags & SIGNALED) === 0) unsignaled = (unsignaled + 1) | 0;
      else {
        newest = this.fill(newest, row.id, summary, row.bytes, qpNum, owner, unsignaled + 1);
        newest.immediate = row.immediate;
        unsignaled = 0;
        added = (added + 1) | 0;
      }
      row.id = undefined;
    }
    owner.unsignaled = unsignaled;
    if (added !== 0) this.show(newest, added, summary);
  }

  /** Adds what only some receives have to the completion just pushed. */
  annotate(immediate: number, srcQp: number, srcPort: number): void {
    const { newest } = this;
    newest.immediate = immediate | 0;
    newest.srcQp = srcQp | 0;
    newest.srcPort = srcPort | 0;
  }

  /** Moves the oldest completions into `array`, from index 0 on, reusing the objects that it holds. */
  popInto(array: WorkCompletion<unknown>[], max: number): number {
    const most = Math.min(max, this.count) | 0;
    let { head } = this;
    let filled = 0;
    let first: unknown;
    try {
      for (; filled < most; filled++) {
        const entry = this.taken.next;
        const { summary } = entry;
        let wc = filled < array.length ? array[filled] : undefined;
        // `Array(n).fill({})` holds one object n times.
        if (typeof wc !== 'object' || wc === null || wc === first) array[filled] = wc = blankCompletion();
        if (filled === 0) first = wc;
        wc.wr_id = entry.id;
        /* oxlint-disable typescript/no-unsafe-enum-assignment -- they were packed from these enums */
        wc.status = summary & 0xff;
        wc.opcode = (summary >> Summary.OPCODE_SHIFT) & 0xff;
        /* oxlint-enable typescript/no-unsafe-enum-assignment */
        wc.byte_len = entry.bytes >>> 0;
        wc.qp_num = entry.qpNum;
        wc.wc_flags = wc.imm_data = wc.invalidated_rkey = wc.src_qp = wc.src_port = 0;
        wc.reason = undefined;
        if ((summary & Summary.UNUSUAL) !== 0) readUnusual(wc, entry);
        // The array and its objects are the user's, and a setter may have polled or closed something.
        if (this.head !== head) break;
        entry.owner.used -= entry.frees;
        entry.id = undefined;
        this.taken = entry;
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
    this.capacity = capacity;
    if (!this.hasOverrun) this.room = capacity;
  }

  /** Removes one queue pair's completions and keeps the others in order (QP-5). */
  purge(qpNum: number): void {
    let before = this.taken;
    for (let left = this.count; left > 0; left--) {
      const entry = before.next;
      if (entry.qpNum !== qpNum) before = entry;
      else {
        entry.owner.used -= entry.frees;
        before.next = entry.next;
        this.head = (this.head + 1) | 0;
      }
    }
    this.newest = before;
  }

  /** Writes the entry behind `before`, and returns it. */
  private fill(
    before: Entry,
    id: unknown,
    summary: number,
    bytes: number,
    qpNum: number,
    owner: Occupancy,
    frees: number,
  ): Entry {
    const entry = before.next === this.taken ? insertBehind(before) : before.next;
    entry.id = id;
    // With `| 0`, V8 keeps these fields small integers.
    entry.summary = summary | 0;
    entry.bytes = bytes | 0;
    entry.qpNum = qpNum | 0;
    entry.frees = frees | 0;
    if (entry.owner !== owner) entry.owner = owner;
    return entry;
  }

  private show(newest: Entry, added: number, summary: number): void {
    const held = this.count;
    this.newest = newest;
    this.tail = (this.tail + added) | 0;
    if (this.armed !== Armed.NO || held === 0) this.announce(summary, held);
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
