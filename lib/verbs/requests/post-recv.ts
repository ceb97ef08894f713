import { badArgument, invalid, VerbsError } from '../../base/errors.js';
import { RangeList } from '../../core/memory/range.js';
import type { ReceiveQueue } from '../../core/queues/receive-queue.js';
import { postChannel, trace } from '../../core/trace.js';
import type { Unchecked } from '../arguments.js';
import { readSgList } from './sg-list.js';
import type { RecvWr } from '../memory-types.js';

export function markBad(error: unknown, index: number): unknown {
  if (error instanceof VerbsError) error.bad_wr = index;
  return error;
}

export function badWr(given: unknown): VerbsError {
  return badArgument('wr', given, 'a work request');
}

export function reentered(): VerbsError {
  return invalid("a work request's getter posted to the queue that was reading it");
}

export function queueFull(capName: string, capacity: number): VerbsError {
  const hint = 'a slot is freed when its completion is polled, or for a send a later one of the same queue';
  return new VerbsError('ENOMEM', `the queue is full at its ${capName} of ${capacity}; ${hint}`);
}

/** Who a receive queue belongs to. */
export interface ReceiveOwner {
  /** Undefined for an SRQ. */
  readonly qpNum: number | undefined;
  /** Throws unless receives may be posted now. */
  checkAccepts(): void;
  onPosted(): void;
}

/** Takes lists of receives for a queue pair or an SRQ (WR-1, WR-2). */
export class ReceivePoster {
  private readonly list = new RangeList();
  private readonly sgeName: string;
  private posting = false;

  constructor(
    private readonly queue: ReceiveQueue,
    private readonly owner: ReceiveOwner,
  ) {
    this.sgeName = owner.qpNum === undefined ? 'max_sge' : 'max_recv_sge';
  }

  post(wr: any): void {
    if (this.posting) throw reentered();
    let index = 0;
    this.posting = true;
    try {
      if (!Array.isArray(wr)) this.add(wr);
      else {
        this.owner.checkAccepts();
        for (const { length } = wr; index < length; index++) this.add(wr[index]);
      }
    } catch (error) {
      throw markBad(error, index);
    } finally {
      this.posting = false;
      this.owner.onPosted();
    }
  }

  private add(wr: Unchecked<RecvWr> | null | undefined): void {
    const { queue, list, owner } = this;
    if (wr === undefined || wr === null) throw badWr(wr);
    const { wr_id: id, sg_list: entries } = wr;
    if (entries === undefined && typeof wr !== 'object') throw badWr(wr);
    readSgList(entries, list, queue.maxSge, this.sgeName);
    owner.checkAccepts(); // last, since the getters were user code
    const { slots } = queue;
    if (slots.used >= slots.capacity)
      throw queueFull(owner.qpNum === undefined ? 'max_wr' : 'max_recv_wr', slots.capacity);
    queue.add(id, list);
    if (postChannel.hasSubscribers) this.trace(id);
  }

  private trace(id: unknown): void {
    const { qpNum } = this.owner;
    trace(postChannel, {
      qp_num: qpNum,
      queue: qpNum === undefined ? 'srq' : 'recv',
      wr_id: id,
      opcode: undefined,
      length: this.list.bytes,
    });
  }
}
