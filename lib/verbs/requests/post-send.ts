import { endCall } from '../../core/after-call.js';
import { QpState, QpType, WcFlags } from '../../base/constants.js';
import { badArgument, invalid, type VerbsError } from '../../base/errors.js';
import { OpClass, OPERATIONS, type Operation } from '../../core/rules/operations.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { Flag, type SendRequest } from '../../core/queues/send-queue.js';
import { tracePost } from '../../core/queues/request-traces.js';
import { postChannel } from '../../core/trace.js';
import { Ah } from '../ah.js';
import { flags, integer, word } from '../arguments.js';
import { readInline } from './inline.js';
import { sibling, type Lifetime } from '../lifetime.js';
import { readLocalRequest } from './local-requests.js';
import { badWr, markBad, queueFull, reentered } from './post-recv.js';
import { readOperands, type UncheckedWr } from './send-fields.js';
import { readRows } from './read-rows.js';
import { MOST_ROWS } from '../../core/memory/rows.js';
import { readSgList } from './sg-list.js';
import { splitAddress } from '../../core/memory/range.js';

const { RTS } = QpState;
const NO_MORE: unknown[] = [undefined];
const WITH_IMM: number = WcFlags.WITH_IMM;

function readWideAddress(value: unknown, request: SendRequest): void {
  if (typeof value !== 'bigint' || BigInt.asUintN(64, value) !== value) {
    throw badArgument('remote_addr', value, 'an integer from 0 to 2^53 - 1, or a bigint up to 2^64 - 1');
  }
  Object.assign(request.remote, splitAddress(value));
}

function readRemote(wr: UncheckedWr, request: SendRequest): void {
  const { remote } = request;
  const addr = wr.remote_addr;
  if (typeof addr === 'number' && Number.isSafeInteger(addr) && addr >= 0) {
    remote.addr = addr;
    remote.addrTop = 0;
  } else readWideAddress(addr, request);
  remote.key = word('rkey', wr.rkey);
  remote.length = request.local.bytes;
}

/** Takes lists of send requests for one queue pair (WR-1, WR-2). */
export class SendPoster {
  private readonly isDatagram: boolean;
  private posting = false;

  constructor(
    private readonly qp: QueuePair,
    private readonly lifetime: Lifetime,
  ) {
    this.isDatagram = qp.type === QpType.UD;
  }

  /** No getter of the caller's runs between a key check and its copy, so none can pull a buffer from under it. */
  post(wr: unknown): void {
    const { qp } = this;
    if (this.posting) throw reentered();
    let index = 0;
    this.posting = true;
    try {
      if (qp.state < RTS) throw this.wrongState();
      if (!Array.isArray(wr)) this.take(wr, NO_MORE, 0, 1);
      else
        for (const { length } = wr; index < length;) index += this.take(wr[index], wr, index, length - index);
    } catch (error) {
      throw markBad(error, index);
    } finally {
      this.posting = false;
      if (qp.sq.done !== qp.sq.posted) this.kick();
      endCall();
    }
  }

  private kick(): void {
    const { qp } = this;
    qp.kick();
    // Acknowledgements that have come since the last call may have opened the window.
    if (qp.sq.next !== qp.sq.posted && qp.sendCq.networkUsers > 0) qp.context.runtime.progress(true);
  }

  /** Takes `head`, and as many of the requests behind it in `list` as the lane runs with it. Returns how many in all. */
  private take(head: unknown, list: readonly unknown[], index: number, left: number): number {
    const { lane, sq, sendCq } = this.qp;
    const most = Math.min(left, MOST_ROWS, sq.slots.capacity - sq.slots.used);
    if (lane !== undefined && sq.done === sq.posted && most > 0) {
      lane.listLength = index + left;
      const read = readRows(lane, head, list, index, most) | 0;
      // An overrun has to find the requests behind it undone.
      const fitting = Math.min(read, sendCq.free);
      const count = fitting === 0 ? 0 : lane.run(fitting) | 0;
      if (count < read) lane.dropRows(read);
      if (count !== 0) return count;
    }
    this.add(head);
    return 1;
  }

  private add(given: unknown): void {
    if (typeof given !== 'object' || given === null) throw badWr(given);
    const wr: UncheckedWr = given;
    const { qp } = this;
    const { sq } = qp;
    sq.rewindIfIdle();
    const { opcode, send_flags: givenFlags, wr_id: id } = wr;
    const op = typeof opcode === 'number' ? OPERATIONS[opcode] : undefined;
    if (op === undefined) throw badArgument('opcode', opcode, 'a WrOpcode');
    const sendFlags =
      givenFlags === undefined ? Flag.SIGNALED : flags('send_flags', givenFlags, Flag.ALL, 'SendFlags');
    if (sq.slots.used >= sq.slots.capacity) throw queueFull('max_send_wr', sq.slots.capacity);

    const request = sq.vacancy();
    if (request.op !== op) request.op = op;
    request.flags = sendFlags | qp.forcedFlags;
    request.packets = 0;
    if ((sendFlags & Flag.INLINE) === 0 && op.opClass !== OpClass.LOCAL) {
      readSgList(wr.sg_list, request.local, sq.maxSge, 'max_send_sge');
    } else this.readWithoutKeys(wr, request, op);
    if (op.right !== 0) readRemote(wr, request);
    if (op.wcFlags !== 0 || op.opClass > OpClass.WRITE || this.isDatagram) this.readRest(wr, request, op);
    if (qp.state < RTS) throw this.wrongState(); // again, since the getters were user code
    if (postChannel.hasSubscribers) tracePost(qp.qpn, op, id, request.local.bytes);
    request.id = id;
    sq.push();
  }

  private readWithoutKeys(wr: UncheckedWr, request: SendRequest, op: Operation): void {
    const { qp } = this;
    if ((request.flags & Flag.INLINE) === 0) {
      request.local.count = request.local.bytes = 0;
      request.apply = readLocalRequest(op.opcode, wr, qp, this.lifetime);
    } else if (!op.fetches && op.opClass !== OpClass.LOCAL) readInline(wr.sg_list, request, qp.sq, qp.keys);
    else throw invalid(`send_flags has INLINE, which only a send or a write takes, not ${op.name}`);
  }

  private readRest(wr: UncheckedWr, request: SendRequest, op: Operation): void {
    const { qp } = this;
    if (op.wcFlags === WITH_IMM) request.immediate = word('imm_data', wr.imm_data);
    else if (op.wcFlags !== 0) request.immediate = word('invalidate_rkey', wr.invalidate_rkey);
    if (op.opClass === OpClass.ATOMIC) readOperands(op, wr.compare_add, wr.swap, request);
    if ((op.types & (1 << qp.type)) === 0) return; // E-4, in its turn
    if (this.isDatagram) {
      const ah = sibling<Ah>('ah', wr.ah, Ah, this.lifetime);
      request.path = ah.path;
      request.pathPd = ah.pd.domain.id;
      request.remoteQpn = integer('remote_qpn', wr.remote_qpn, 0, 0xffffff);
      request.remoteQkey = word('remote_qkey', wr.remote_qkey);
    } else if (qp.maxRdAtomic === 0 && op.opClass > OpClass.WRITE && op.opClass !== OpClass.LOCAL) {
      throw invalid(`${op.name} needs a max_rd_atomic above 0`);
    }
  }

  private wrongState(): VerbsError {
    this.lifetime.check();
    return invalid(
      `QP ${this.qp.qpn} is in ${QpState[this.qp.state]}; sends can be posted once it has reached RTS`,
    );
  }
}
