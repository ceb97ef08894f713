import type { WorkCompletion } from '../../base/completion.js';
import { EventType, WcFlags, WcOpcode, WcStatus } from '../../base/constants.js';
import { invalid } from '../../base/errors.js';
import { LIMITS } from '../../base/limits.js';
import { Armed } from '../../core/queues/completion-queue.js';
import { integer } from '../../verbs/arguments.js';
import type { Cq } from '../../verbs/objects.js';
import { CompletionWord } from '../abi/verbs.js';
import { EventSource, type EventFile } from '../event-file.js';
import type { Polled } from '../nic.js';
import { HandleState, WITHDRAWN } from '../protocol.js';
import { swapBytes, type Ring } from '../queues/ring.js';
import type { Ticket } from '../queues/ticket.js';
import type { UserContext } from './context.js';

/** A ring of 2^n places holds one less. */
export const MAX_CQE = LIMITS.max_cqe - 1;
const BATCH = 64;
/** UCX reads a datagram's IP version from `sl`, where Mellanox adapters put it: 2 for IPv4, 1 for IPv6. */
const SL_OF_IPV4 = 2;

const batch: WorkCompletion<Ticket>[] = [];

/** A program's completion queue: it moves what the engines complete into the program's ring. */
export class UserCq implements Polled {
  readonly cq: Cq<Ticket>;
  ring: Ring;
  readonly completionEvents: EventSource;
  readonly asyncEvents: EventSource;
  /** Told, by their number, when a request of theirs fails. */
  readonly users = new Map<number, { onFailure(): void }>();
  /** The work queues that complete here, with how many queue pairs use each. */
  private readonly feeders = new Map<{ readonly ring: Ring }, { count: number; depth: number }>();
  private reserved = 0;
  private next = 0;
  /** How many completions have ever gone into the ring. */
  private shown = 0;
  private overrun = false;
  private readonly datagramSl: number;

  constructor(
    private readonly context: UserContext,
    private readonly handle: number,
    cqe: number,
    userHandle: bigint,
    channel: EventFile | undefined,
  ) {
    const { nic, doorbells, run } = context.owner;
    this.ring = this.makeRing(cqe);
    try {
      this.cq = nic.device.create_cq<Ticket>(1);
    } catch (error) {
      this.ring.free();
      throw error;
    }
    this.cq.queue.onWork = () => nic.agenda.add(this);
    // The queue disarms itself at a solicited or failed completion, which is how `perform` learns of one.
    this.cq.queue.armed = Armed.SOLICITED;
    this.completionEvents = new EventSource(channel, userHandle);
    this.asyncEvents = context.forwardEvents(this.cq, userHandle);
    this.datagramSl = run.gids[0].gid.isIpv4 ? SL_OF_IPV4 : 1;
    doorbells.setState(handle, HandleState.CQ_IDLE);
  }

  /** Makes room on our side for all that a work queue can complete at once, or with -1 undoes that. */
  reserve(feeder: { readonly ring: Ring }, change: 1 | -1): void {
    const entry = this.feeders.get(feeder) ?? { count: 0, depth: feeder.ring.mask };
    if (entry.count === 0) this.reserved += entry.depth;
    entry.count += change;
    this.feeders.set(feeder, entry);
    if (entry.count === 0 && this.feeders.delete(feeder)) this.reserved -= entry.depth;
    if (this.reserved > this.cq.cqe && this.cq.cqe < LIMITS.max_cqe)
      this.cq.resize_cq(Math.min(Math.max(this.reserved, 2 * this.cq.cqe), LIMITS.max_cqe));
  }

  resize(cqe: number): void {
    const { consumer, mask } = this.ring;
    const count = (this.next - consumer) & mask;
    if (cqe < count) throw invalid(`cqe is ${cqe}, but the queue holds ${count} completions`);
    const ring = this.makeRing(cqe);
    ring.takeOver(this.ring, consumer, count);
    this.ring = ring;
    this.next = count;
  }

  /** Withdraws a queue pair's completions. The program may be polling, so they are only marked, for its polls to skip. */
  purge(qpNum: number): void {
    const { ring } = this;
    for (let index = ring.consumer; index !== this.next; index = (index + 1) & ring.mask) {
      const at = ring.at(index);
      if (ring.words[at + CompletionWord.QP_NUM] === qpNum) ring.words[at + CompletionWord.PORT] |= WITHDRAWN;
    }
  }

  perform(): void {
    const { cq, next: first } = this;
    while (!cq.closed && cq.queue.count > 0) {
      const count = cq.poll_into(batch, BATCH);
      const { consumer } = this.ring;
      for (let index = 0; index < count; index++) this.show(batch[index], consumer);
    }
    if (this.next !== first) this.publish();
  }

  watchPolling(): () => boolean {
    this.perform();
    const end = this.shown;
    return () => this.cq.closed || this.shown - ((this.next - this.ring.consumer) & this.ring.mask) >= end;
  }

  close(): void {
    this.cq.close();
    this.ring.free();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  private makeRing(cqe: number): Ring {
    return this.context.rings.makeRing(integer('cqe', cqe, 1, MAX_CQE), CompletionWord.COUNT * 4);
  }

  private show(wc: WorkCompletion<Ticket>, consumer: number): void {
    const { ring } = this;
    const { wr_id: ticket, wc_flags: flags } = wc;
    ticket.sender?.freeUpTo(ticket.next);
    const status = wc.status === WcStatus.SUCCESS ? wc.status : this.onFailure(wc);
    if (ticket.silent && status === WcStatus.SUCCESS) return;
    if (this.overrun || ((this.next + 1) & ring.mask) === consumer) {
      this.onOverrun();
      return;
    }
    const { words } = ring;
    const at = ring.at(this.next);
    this.next = (this.next + 1) & ring.mask;
    this.shown++;
    words[at] = ticket.low;
    words[at + 1] = ticket.high;
    words[at + CompletionWord.STATUS] = status;
    words[at + CompletionWord.OPCODE] = wc.opcode;
    words[at + CompletionWord.BYTE_LEN] = wc.byte_len;
    words[at + CompletionWord.IMMEDIATE] =
      flags & WcFlags.WITH_IMM ? swapBytes(wc.imm_data) : wc.invalidated_rkey;
    words[at + CompletionWord.QP_NUM] = wc.qp_num;
    words[at + CompletionWord.SRC_QP] = wc.src_qp;
    words[at + CompletionWord.FLAGS] = flags;
    words[at + CompletionWord.PORT] = (1 << 16) | (flags & WcFlags.GRH ? this.datagramSl : 0);
  }

  /** Returns the status to show. */
  private onFailure({
    status,
    wr_id: { refusal, sender },
    opcode,
    qp_num,
    reason,
  }: WorkCompletion<Ticket>): WcStatus {
    this.users.get(qp_num)?.onFailure();
    if (status === WcStatus.WR_FLUSH_ERR) return status;
    const shown = refusal === undefined ? status : WcStatus.LOC_QP_OP_ERR;
    const subject =
      sender === undefined ? 'a receive' : refusal === undefined ? WcOpcode[opcode] : 'a request';
    this.context.owner.explain(
      `${subject} failed with ${WcStatus[shown]} (${shown}): ${refusal ?? reason}`,
      qp_num,
    );
    return shown;
  }

  private onOverrun(): void {
    if (this.overrun) return;
    this.overrun = true;
    const reason = `more than ${this.ring.mask} completions were waiting to be polled`;
    this.cq.device.raise(EventType.CQ_ERR, this.cq, reason);
  }

  private publish(): void {
    const { ring, handle, next } = this;
    const { doorbells } = this.context.owner;
    const { queue } = this.cq;
    const needed = queue.armed === Armed.NO ? HandleState.CQ_ARMED_SOLICITED : HandleState.CQ_ARMED;
    queue.armed = Armed.SOLICITED;
    const wasArmed = doorbells.state(handle) >= needed;
    ring.producer = next;
    // A program that arms meanwhile may have polled just too early, unless it has taken these already.
    if (!wasArmed && (doorbells.state(handle) < needed || ring.consumer === next)) return;
    doorbells.setState(handle, HandleState.CQ_IDLE);
    this.completionEvents.emit();
  }
}
