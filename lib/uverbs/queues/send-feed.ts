import { MwType, QpType, SendFlags, WrOpcode } from '../../base/constants.js';
import { hex, invalid, VerbsError } from '../../base/errors.js';
import type { Ah, Mr, Mw, Qp } from '../../verbs/objects.js';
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
const TURN_REQUESTS = 32;
const TURN_BYTES = 256 << 10;

const { SIGNALED, INLINE, FENCE, SOLICITED } = SendFlags;
const KNOWN_FLAGS = SIGNALED | INLINE | FENCE | SOLICITED;

/** A request as `post_send` takes it. That copies what it needs, so the same few serve every queue. */
class Request {
  wr_id!: Ticket;
  opcode = WrOpcode.SEND;
  send_flags = 0;
  sg_list: Sge[] = [];
  remote_addr: number | bigint = 0;
  rkey = 0;
  imm_data = 0;
  invalidate_rkey = 0;
  compare_add: number | bigint = 0;
  swap: number | bigint = 0;
  ah: Ah | undefined = undefined;
  remote_qpn = 0;
  remote_qkey = 0;
  /** By their length. */
  private readonly sgLists: Sge[][] = [];

  resizeSgList(count: number): Sge[] {
    // A fraction makes V8 keep `addr` a double from the start.
    this.sg_list = this.sgLists[count] ??= Array.from({ length: count }, () => ({
      addr: 0.5,
      length: 0,
      lkey: 0,
    }));
    return this.sg_list;
  }
}

const requests = Array.from({ length: TURN_REQUESTS }, () => new Request());
/** The first so many of them. */
const lists = Array.from({ length: TURN_REQUESTS + 1 }, (_, count) => requests.slice(0, count));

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
  /** How many of `requests` have been read. They are posted as one list, so that they can share system calls. */
  private gathered = 0;
  /** The ring, from which inline data is sent where it lies. */
  private readonly region: Mr;

  /** The queue pair has as many places as the ring, and signals only what it is asked to. */
  constructor(
    readonly ring: Ring,
    private readonly qp: Qp,
    private readonly signalAll: boolean,
    private readonly directory: Directory,
  ) {
    this.region = qp.pd.reg_mr(new Uint8Array(ring.buffer));
  }

  /** Posts a turn's worth, or with `whole` all. Returns whether any are left. */
  serve(whole: boolean): boolean {
    const { ring, qp } = this;
    const end = ring.producer;
    let room = qp.sq_free;
    for (let count = 0, bytes = 0; this.next !== end && room > 0; count++, room--) {
      if (!whole && (count === TURN_REQUESTS || bytes >= TURN_BYTES)) break;
      const at = ring.at(this.next);
      this.next = (this.next + 1) & ring.mask;
      bytes += ring.words[at + SendWord.LENGTH] >>> 0;
      this.take(ring.words, at);
    }
    this.postGathered();
    return this.next !== end && room > 0;
  }

  freeUpTo(index: number): void {
    this.ring.consumer = index;
  }

  /** For a queue pair that has nothing outstanding. */
  discard(): void {
    this.ring.consumer = this.next = this.ring.producer;
    this.unsignaled = 0;
  }

  close(): void {
    this.region.close();
    this.ring.free();
  }

  private take(words: Int32Array, at: number): void {
    const ticket = new Ticket(words[at], words[at + 1], this, this.next);
    let flags = words[at + SendWord.FLAGS] & KNOWN_FLAGS;
    ticket.silent = !this.signalAll && (flags & SIGNALED) === 0;
    // On Linux's driver a program may never ask for a completion, and still its ring does not fill.
    if (ticket.silent && ++this.unsignaled <= this.ring.mask >> 2) flags &= ~SIGNALED;
    else {
      flags |= SIGNALED;
      this.unsignaled = 0;
    }
    const opcode = claimed<WrOpcode>(words[at + SendWord.OPCODE]);
    // A list's data may all be fetched before any of it lands.
    if ((flags & FENCE) !== 0 || opcode === WrOpcode.BIND_MW) this.postGathered();
    try {
      if (opcode === WrOpcode.BIND_MW) this.bind(words, at, ticket, flags & ~INLINE);
      else this.gather(words, at, opcode, ticket, flags);
    } catch (error) {
      this.postGathered();
      this.refuse(ticket, error);
    }
    // The next datagram may replace this one's address handle.
    if (this.gathered === TURN_REQUESTS || this.qp.qp_type === QpType.UD) this.postGathered();
  }

  private postGathered(): void {
    let list = lists[this.gathered];
    this.gathered = 0;
    while (list.length > 0) {
      try {
        // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- `post_send` checks them
        this.qp.post_send(list as SendWr[]);
        return;
      } catch (error) {
        const bad = (error instanceof VerbsError && error.bad_wr) || 0;
        this.refuse(list[bad].wr_id, error);
        list = list.slice(bad + 1);
      }
    }
  }

  /** It is too late to refuse the program's call. No key is 0, so what is posted instead fails in the request's turn. */
  private refuse(ticket: Ticket, error: unknown): void {
    if (!(error instanceof VerbsError)) throw error;
    ticket.refusal = error.message;
    this.qp.post_send({ wr_id: ticket, opcode: WrOpcode.LOCAL_INV, invalidate_rkey: 0 });
  }

  private gather(words: Int32Array, at: number, opcode: WrOpcode, ticket: Ticket, flags: number): void {
    if (opcode === WrOpcode.REG_MR) throw invalid('only the kernel can post REG_MR');
    const atomic = opcode === WrOpcode.ATOMIC_CMP_AND_SWP || opcode === WrOpcode.ATOMIC_FETCH_AND_ADD;
    const immediate = words[at + SendWord.IMMEDIATE];
    const request = requests[this.gathered];
    request.wr_id = ticket;
    request.opcode = opcode;
    request.send_flags = flags & ~INLINE;
    this.readData(words, at, request, (flags & INLINE) !== 0);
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
    this.gathered++;
  }

  /** Sets the request's `sg_list`. */
  private readData(words: Int32Array, at: number, request: Request, isInline: boolean): void {
    const { opcode } = request;
    const { max_send_sge: maxSge, max_inline_data: maxInline } = this.qp.cap;
    const count = words[at + SendWord.SGE_COUNT] >>> 0;
    const length = words[at + SendWord.LENGTH] >>> 0;
    const data = at + SendWord.DATA;
    // The provider's `ibv_wr_set_inline_data` sets no flag.
    const carries = opcode <= WrOpcode.SEND_WITH_IMM || opcode === WrOpcode.SEND_WITH_INV;
    if (opcode === WrOpcode.ATOMIC_WRITE || (carries && (isInline || (count === 0 && length > 0)))) {
      if (length > maxInline)
        throw invalid(`${length} bytes of inline data, but max_inline_data is ${maxInline}`);
      const [sge] = request.resizeSgList(1);
      sge.addr = this.region.addr + data * 4;
      sge.length = length;
      sge.lkey = this.region.lkey;
      return;
    }
    if (count > maxSge) throw invalid(`sg_list has ${count} entries, but max_send_sge is ${maxSge}`);
    const list = request.resizeSgList(count);
    for (let index = 0, entry = data; index < count; index++, entry += 4) {
      const sge = list[index];
      sge.length = words[entry + 2] >>> 0;
      sge.lkey = words[entry + 3] >>> 0;
      sge.addr = addressIn(this.directory.regionWithKey(sge.lkey), words, entry);
    }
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
