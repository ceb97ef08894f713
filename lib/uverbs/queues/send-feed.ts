import { MwType, QpType, SendFlags, WrOpcode } from '../../base/constants.js';
import { hex, invalid, VerbsError } from '../../base/errors.js';
import type { Ah, Mw, Qp } from '../../verbs/objects.js';
import type { SendWr, Sge } from '../../verbs/work-requests.js';
import { claimed } from '../abi/layout.js';
import { AtomicWord, BindWord, DatagramWord, SendWord } from '../abi/verbs.js';
import { addressAt, addressIn, swapBytes, type Regions, type Ring, type RingFile } from './ring.js';
import { Ticket } from './ticket.js';

/** The objects of its own context that a request can name. */
export interface Directory extends Regions {
  addressHandle(handle: number, remoteQpn: number): Ah;
  windowWithKey(rkey: number): Mw | undefined;
}

/** A queue's turn ends at either limit, so that its completions show and other queues get theirs. */
const TURN_REQUESTS = 16;
const TURN_BYTES = 256 << 10;

const { SIGNALED, INLINE, FENCE, SOLICITED } = SendFlags;
const KNOWN_FLAGS = SIGNALED | INLINE | FENCE | SOLICITED;

/** `post_send` copies what it needs, so one request serves for all. */
const request = {
  wr_id: undefined as Ticket | undefined,
  opcode: WrOpcode.SEND,
  send_flags: 0,
  sg_list: [] as (Sge | Uint8Array)[],
  remote_addr: 0 as number | bigint,
  rkey: 0,
  imm_data: 0,
  invalidate_rkey: 0,
  compare_add: 0 as number | bigint,
  swap: 0 as number | bigint,
  ah: undefined as Ah | undefined,
  remote_qpn: 0,
  remote_qkey: 0,
};
/** By their length. */
const gatherLists: Sge[][] = [];
const inlineList: Uint8Array[] = [];

function exactAt(words: Int32Array, at: number): number | bigint {
  if (words[at + 1] >>> 21 === 0) return addressAt(words, at);
  return (BigInt(words[at + 1] >>> 0) << 32n) | BigInt(words[at] >>> 0);
}

export function makeSendRing(file: RingFile, depth: number, dataBytes: number): Ring {
  return file.makeRing(depth, SendWord.DATA * 4 + dataBytes);
}

/** Posts the requests of a program's send ring. Each keeps its place there until it, or a later one, completes. */
export class SendFeed {
  private next = 0;
  private unsignaled = 0;

  /** The queue pair has as many places as the ring, and signals only what it is asked to. */
  constructor(
    readonly ring: Ring,
    private readonly qp: Qp,
    private readonly signalAll: boolean,
    private readonly directory: Directory,
  ) {}

  /** Posts a turn's worth, or with `whole` all. Returns whether any are left. */
  serve(whole: boolean): boolean {
    const { ring, qp } = this;
    const end = ring.producer;
    for (let requests = 0, bytes = 0; this.next !== end && qp.sq_free > 0; requests++) {
      if (!whole && (requests === TURN_REQUESTS || bytes >= TURN_BYTES)) return true;
      const at = ring.at(this.next);
      this.next = (this.next + 1) & ring.mask;
      bytes += ring.words[at + SendWord.LENGTH] >>> 0;
      this.post(ring.words, at);
    }
    return false;
  }

  freeUpTo(index: number): void {
    this.ring.consumer = index;
  }

  /** For a queue pair that has nothing outstanding. */
  discard(): void {
    this.ring.consumer = this.next = this.ring.producer;
    this.unsignaled = 0;
  }

  private post(words: Int32Array, at: number): void {
    const ticket = new Ticket(words[at], words[at + 1], this, this.next);
    let flags = words[at + SendWord.FLAGS] & KNOWN_FLAGS;
    ticket.silent = !this.signalAll && (flags & SIGNALED) === 0;
    // On Linux's driver a program may never ask for a completion, and still its ring does not fill.
    if (ticket.silent && ++this.unsignaled <= this.ring.mask >> 2) flags &= ~SIGNALED;
    else {
      flags |= SIGNALED;
      this.unsignaled = 0;
    }
    try {
      this.postChecked(words, at, ticket, flags);
    } catch (error) {
      if (!(error instanceof VerbsError)) throw error;
      // It is too late to refuse the call. No key is 0, so this fails in the request's turn.
      ticket.refusal = error.message;
      this.qp.post_send({ wr_id: ticket, opcode: WrOpcode.LOCAL_INV, invalidate_rkey: 0 });
    }
  }

  private postChecked(words: Int32Array, at: number, ticket: Ticket, flags: number): void {
    const opcode = claimed<WrOpcode>(words[at + SendWord.OPCODE]);
    if (opcode === WrOpcode.BIND_MW) {
      this.bind(words, at, ticket, flags & ~INLINE);
      return;
    }
    if (opcode === WrOpcode.REG_MR) throw invalid('only the kernel can post REG_MR');
    const atomic = opcode === WrOpcode.ATOMIC_CMP_AND_SWP || opcode === WrOpcode.ATOMIC_FETCH_AND_ADD;
    const immediate = words[at + SendWord.IMMEDIATE];
    request.wr_id = ticket;
    request.opcode = opcode;
    request.send_flags = this.readData(words, at, opcode, flags);
    request.imm_data = swapBytes(immediate) >>> 0;
    request.invalidate_rkey = immediate >>> 0;
    if (this.qp.qp_type === QpType.UD) {
      request.remote_qpn = words[at + DatagramWord.REMOTE_QPN] & 0xffffff;
      request.remote_qkey = words[at + DatagramWord.REMOTE_QKEY] >>> 0;
      request.ah = this.directory.addressHandle(words[at + DatagramWord.AH], request.remote_qpn);
    }
    request.remote_addr = exactAt(words, at + SendWord.REMOTE_ADDR);
    request.rkey = words[at + (atomic ? AtomicWord.RKEY : SendWord.RKEY)] >>> 0;
    if (atomic) {
      request.compare_add = exactAt(words, at + AtomicWord.COMPARE_ADD);
      request.swap = exactAt(words, at + AtomicWord.SWAP);
    }
    // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- `post_send` checks it
    this.qp.post_send(request as SendWr);
  }

  /** Sets the request's `sg_list`, and returns its flags. */
  private readData(words: Int32Array, at: number, opcode: WrOpcode, flags: number): number {
    const { max_send_sge: maxSge, max_inline_data: maxInline } = this.qp.cap;
    const count = words[at + SendWord.SGE_COUNT] >>> 0;
    const length = words[at + SendWord.LENGTH] >>> 0;
    const data = at + SendWord.DATA;
    // The provider's `ibv_wr_set_inline_data` sets no flag.
    const carries = opcode <= WrOpcode.SEND_WITH_IMM || opcode === WrOpcode.SEND_WITH_INV;
    if (
      opcode === WrOpcode.ATOMIC_WRITE ||
      (carries && ((flags & INLINE) !== 0 || (count === 0 && length > 0)))
    ) {
      if (length > maxInline)
        throw invalid(`${length} bytes of inline data, but max_inline_data is ${maxInline}`);
      inlineList[0] = new Uint8Array(this.ring.buffer, data * 4, length);
      request.sg_list = inlineList;
      return flags | INLINE;
    }
    if (count > maxSge) throw invalid(`sg_list has ${count} entries, but max_send_sge is ${maxSge}`);
    const list = (gatherLists[count] ??= Array.from({ length: count }, () => ({
      addr: 0.5, // A fraction makes V8 keep the field a double from the start.
      length: 0,
      lkey: 0,
    })));
    for (let index = 0, entry = data; index < count; index++, entry += 4) {
      const sge = list[index];
      sge.length = words[entry + 2] >>> 0;
      sge.lkey = words[entry + 3] >>> 0;
      sge.addr = addressIn(this.directory.regionWithKey(sge.lkey), words, entry);
    }
    request.sg_list = list;
    return flags & ~INLINE;
  }

  private bind(words: Int32Array, at: number, ticket: Ticket, flags: number): void {
    const windowKey = words[at + BindWord.WINDOW_RKEY];
    const mw = this.directory.windowWithKey(windowKey);
    if (mw === undefined) throw invalid(`no window of this context has the key ${hex(windowKey)}`);
    const regionKey = words[at + BindWord.REGION_LKEY];
    const length = addressAt(words, at + BindWord.LENGTH);
    const mr = length === 0 ? undefined : this.directory.regionWithKey(regionKey);
    if (length > 0 && mr === undefined)
      throw invalid(`no region of this context has the key ${hex(regionKey)}`);
    const binding = {
      wr_id: ticket,
      send_flags: flags,
      mr,
      addr: addressIn(mr, words, at + BindWord.ADDR),
      length: Number(exactAt(words, at + BindWord.LENGTH)),
      mw_access_flags: words[at + BindWord.ACCESS],
    };
    if (mw.type === MwType.TYPE_1) this.qp.bind_mw(mw, binding);
    else
      this.qp.post_send({
        ...binding,
        opcode: WrOpcode.BIND_MW,
        mw,
        rkey: words[at + BindWord.NEW_RKEY] >>> 0,
      });
  }
}
