import { endCall } from '../../core/after-call.js';
import { QpState, QpType, WcFlags, WrOpcode } from '../../base/constants.js';
import { badArgument, invalid, type VerbsError } from '../../base/errors.js';
import { OpClass, OPERATIONS, type Operation } from '../../core/rules/operations.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { Flag, type SendRequest } from '../../core/queues/send-queue.js';
import { postChannel, trace } from '../../core/trace.js';
import { Ah } from '../ah.js';
import { flags, integer, word } from '../arguments.js';
import { readInline } from './inline.js';
import { sibling, type Lifetime } from '../lifetime.js';
import { readLocalRequest } from './local-requests.js';
import { markBad, queueFull, reentered } from './post-recv.js';
import { readSgList } from './sg-list.js';
import { splitAddress } from '../../core/memory/range.js';

/** Any work request, before it has been checked. */
interface Unchecked {
  wr_id?: unknown;
  opcode?: unknown;
  send_flags?: unknown;
  sg_list?: unknown;
  remote_addr?: unknown;
  rkey?: unknown;
  imm_data?: unknown;
  invalidate_rkey?: unknown;
  compare_add?: unknown;
  swap?: unknown;
  ah?: unknown;
  remote_qpn?: unknown;
  remote_qkey?: unknown;
}

const { RTS } = QpState;
const WITH_IMM: number = WcFlags.WITH_IMM;

const operand = new BigInt64Array(1);
/** The low and the high half of the operand last read. */
const halves = new Int32Array(operand.buffer);

/** A negative one counts modulo 2^64, so that adding -1 subtracts. */
export function readOperand(name: string, value: unknown): void {
  if (typeof value === 'number' && Number.isSafeInteger(value)) {
    halves[0] = value;
    halves[1] = Math.floor(value / 2 ** 32);
  } else if (typeof value === 'bigint' && value >= -0x8000000000000000n && value <= 0xffffffffffffffffn)
    operand[0] = value;
  else throw badArgument(name, value, 'a 64-bit integer: a bigint, or a number that is exact');
}

function readOperands(wr: Unchecked, request: SendRequest): void {
  readOperand('compare_add', wr.compare_add);
  request.compareAddLow = halves[0];
  request.compareAddHigh = halves[1];
  if (request.op.opcode !== WrOpcode.ATOMIC_CMP_AND_SWP) return;
  readOperand('swap', wr.swap);
  request.swapLow = halves[0];
  request.swapHigh = halves[1];
}

function readWideAddress(value: unknown, request: SendRequest): void {
  if (typeof value !== 'bigint' || BigInt.asUintN(64, value) !== value) {
    throw badArgument('remote_addr', value, 'an integer from 0 to 2^53 - 1, or a bigint up to 2^64 - 1');
  }
  Object.assign(request.remote, splitAddress(value));
}

function readRemote(wr: Unchecked, request: SendRequest): void {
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

  /** All of the caller's getters run before the engine checks a key, so none can pull a buffer from under it. */
  post(wr: unknown): void {
    const { qp } = this;
    if (this.posting) throw reentered();
    let index = 0;
    this.posting = true;
    try {
      if (qp.state < RTS) throw this.wrongState();
      qp.sq.rewindIfIdle();
      if (!Array.isArray(wr)) this.add(wr);
      else for (const { length } = wr; index < length; index++) this.add(wr[index]);
    } catch (error) {
      throw markBad(error, index);
    } finally {
      this.posting = false;
      if (qp.sq.done !== qp.sq.posted) qp.kick();
      // Acknowledgements that have come since the last call may have opened the window.
      if (qp.sq.next !== qp.sq.posted && qp.sendCq.networkUsers > 0) qp.context.runtime.progress(true);
      endCall();
    }
  }

  private add(given: unknown): void {
    const { qp } = this;
    const { sq } = qp;
    if (typeof given !== 'object' || given === null) throw badArgument('wr', given, 'a work request');
    const wr: Unchecked = given;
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
    request.id = id;
    sq.push();
    if (postChannel.hasSubscribers) this.trace(request);
  }

  private readWithoutKeys(wr: Unchecked, request: SendRequest, op: Operation): void {
    const { qp } = this;
    if ((request.flags & Flag.INLINE) === 0) {
      request.local.count = request.local.bytes = 0;
      request.apply = readLocalRequest(op.opcode, wr, qp, this.lifetime);
    } else if (!op.fetches && op.opClass !== OpClass.LOCAL) readInline(wr.sg_list, request, qp.sq, qp.keys);
    else throw invalid(`send_flags has INLINE, which only a send or a write takes, not ${op.name}`);
  }

  private readRest(wr: Unchecked, request: SendRequest, op: Operation): void {
    const { qp } = this;
    if (op.wcFlags === WITH_IMM) request.immediate = word('imm_data', wr.imm_data);
    else if (op.wcFlags !== 0) request.immediate = word('invalidate_rkey', wr.invalidate_rkey);
    if (op.opClass === OpClass.ATOMIC) readOperands(wr, request);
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

  private trace({ id, op, local }: SendRequest): void {
    trace(postChannel, {
      qp_num: this.qp.qpn,
      queue: 'send',
      wr_id: id,
      opcode: op.opcode,
      length: local.bytes,
    });
  }
}
