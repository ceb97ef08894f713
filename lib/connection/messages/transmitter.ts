import Denque from 'denque';
import { WrOpcode } from '../../base/constants.js';
import type { Mr } from '../../verbs/objects.js';
import type { RemoteMemory } from '../../verbs/work-requests.js';
import type { Payload } from '../arguments.js';
import {
  aligned,
  FIRST_BLOCK_BYTES,
  FIRST_CREDIT,
  Frame,
  LEAVING_AT,
  MAX_CREDIT,
  MAX_OFFERS,
  MAX_SMALL_BYTES,
  SpanBits,
  violation,
} from './protocol.js';
import type { Completable, Wire } from './wire.js';

/** A shorter piece is cheaper to copy than to send from where it lies. */
const MIN_IN_PLACE_BYTES = 32 << 10;
/** How many pieces of one span may be sent from where they lie. The rest are gathered between them. */
const MAX_IN_PLACE = 16;

/** Where the credit comes from that our messages carry back. */
export interface CreditSource {
  takeCredit(most: number): number;
}

/** Puts messages on the wire, within the credit and the blocks that the peer has given. */
export class Transmitter {
  private credit = FIRST_CREDIT;
  private starved = false;
  private readonly offers = new Denque<RemoteMemory>();
  /** Of the first offer. */
  private filled = 0;
  /** A WANT is unanswered. */
  private asked = false;
  private recalled = false;
  private hello: RemoteMemory = { addr: 0, length: 0, rkey: 0 };
  /** The regions through which requests read the caller's bytes. */
  private readonly borrowed: Mr[] = [];

  constructor(
    private readonly wire: Wire,
    private readonly source: CreditSource,
  ) {}

  open(hello: RemoteMemory): void {
    const { addr, rkey } = (this.hello = hello);
    for (const offset of [0, FIRST_BLOCK_BYTES])
      this.offers.push({ addr: addr + offset, length: FIRST_BLOCK_BYTES, rkey });
  }

  onCredit(credit: number): void {
    if ((this.credit += credit) > MAX_CREDIT) throw violation('gave more credit than there can be');
  }

  onOffer(offer: RemoteMemory): void {
    if (this.offers.push(offer) > MAX_OFFERS) throw violation('offered too many blocks');
    this.asked = false;
  }

  onRecall(): void {
    this.recalled = true;
  }

  /** Nothing waits to be sent, so blocks can go back. */
  onIdle(): void {
    if (this.recalled && this.want(0)) this.recalled = false;
  }

  /**
   * Posts a small message or a span, whole, or else asks for what that needs. With `inPlace`, the caller leaves its
   * bytes alone until `checkAllSent`.
   */
  post(payload: Payload, length: number, inPlace: boolean): boolean {
    if (length > MAX_SMALL_BYTES) return this.postSpan(payload, length, inPlace);
    if (!this.mayPost(1)) return false;
    const { wire } = this;
    this.stage(payload, length);
    wire.immediate(this.source.takeCredit(MAX_CREDIT));
    wire.post(WrOpcode.SEND_WITH_IMM, 0, 0, 0, undefined);
    this.credit--;
    return true;
  }

  postSpan(payload: Payload, length: number, inPlace: boolean): boolean {
    if (!this.mayPost(Array.isArray(payload) ? 2 * MAX_IN_PLACE + 1 : 1)) return false;
    const skip = this.findRoom(length);
    if (skip < 0) return false;
    const { wire, offers } = this;
    for (let left = skip; left > 0; left--) offers.shift();
    if (skip > 0) this.filled = 0;
    const { addr, rkey } = offers.peekFront()!;
    const start = addr + aligned(this.filled);
    this.filled = aligned(this.filled) + length;
    this.credit--;
    // A link that may have to resend would need the caller's bytes for a round trip.
    const least = inPlace && wire.lossless ? Math.max(MIN_IN_PLACE_BYTES, length / MAX_IN_PLACE) : Infinity;
    let lastLength = length;
    if (Array.isArray(payload)) lastLength = this.postAllButLast(payload, least, start, rkey);
    else this.choose(payload, length, least);
    const credit = this.source.takeCredit(SpanBits.FIELD);
    wire.immediate(((length - 1) | (skip << SpanBits.SKIP_SHIFT) | (credit << SpanBits.CREDIT_SHIFT)) >>> 0);
    wire.post(WrOpcode.RDMA_WRITE_WITH_IMM, 0, start + length - lastLength, rkey, undefined);
    return true;
  }

  /** Announces a long message, once its first span has room: until then it can be withdrawn. */
  postBegin(length: number, spanBytes: number): boolean {
    if (!this.mayPost(1) || this.findRoom(spanBytes) < 0) return false;
    this.wire.postFrame(Frame.BEGIN, length);
    this.credit--;
    return true;
  }

  /** Sets the peer's word that says that we are leaving. The send queue has room. */
  postLeaving(done: Completable): void {
    const { wire, hello } = this;
    const at = wire.stage(1);
    wire.staging.bytes[at] = 1;
    wire.post(WrOpcode.RDMA_WRITE, 0, hello.addr + LEAVING_AT, hello.rkey, done);
  }

  /** Whether all has left this thread's hands. The caller's bytes are then its own again. */
  checkAllSent(): boolean {
    const { wire, borrowed } = this;
    if (!wire.checkAllSent()) {
      // RoCE counts the peer's receives too, and can run out of them before we do.
      if (!wire.lossless && wire.hasRoom) this.reportStarvation();
      return false;
    }
    while (borrowed.length > 0) wire.giveBack(borrowed.pop()!);
    return true;
  }

  private mayPost(requests: number): boolean {
    if (!this.wire.fits(requests)) return false;
    if (this.credit > 0) return true;
    this.reportStarvation();
    return false;
  }

  private reportStarvation(): void {
    if (!this.starved) this.wire.postFrame(Frame.STARVED, 0);
    this.starved = true;
  }

  /** How many offers come before the first that has room. If none has, it asks for one and returns -1. */
  private findRoom(length: number): number {
    const { offers } = this;
    for (let skip = 0; skip < offers.length; skip++) {
      if ((skip === 0 ? aligned(this.filled) : 0) + length <= offers.peekAt(skip)!.length) return skip;
    }
    if (!this.asked) this.asked = this.want(length);
    return -1;
  }

  private want(length: number): boolean {
    if (!this.mayPost(1)) return false;
    this.wire.postFrame(Frame.WANT, length, 0, this.offers.length);
    this.offers.clear();
    this.filled = 0;
    this.credit--;
    return true;
  }

  /** Writes the pieces one behind the other, but only chooses the bytes of the last write. Returns its length. */
  private postAllButLast(pieces: Uint8Array[], least: number, start: number, rkey: number): number {
    let addr = start;
    for (let first = 0; ;) {
      let end = first + 1;
      let { length } = pieces[first];
      const alone = length >= least;
      if (!alone) while (end < pieces.length && pieces[end].length < least) length += pieces[end++].length;
      this.choose(alone ? pieces[first] : pieces.slice(first, end), length, least);
      if (end === pieces.length) return length;
      this.wire.post(WrOpcode.RDMA_WRITE, 0, addr, rkey, undefined);
      addr += length;
      first = end;
    }
  }

  private choose(payload: Payload, length: number, leastInPlace: number): void {
    if (length < leastInPlace || Array.isArray(payload)) {
      this.stage(payload, length);
      return;
    }
    const mr = this.wire.borrow(payload, 0);
    this.borrowed.push(mr);
    this.wire.gather(mr, 0, length);
  }

  private stage(payload: Payload, length: number): void {
    let at = this.wire.stage(length);
    const { bytes } = this.wire.staging;
    if (length === 0) return;
    if (!Array.isArray(payload)) {
      bytes.set(payload, at);
      return;
    }
    for (const piece of payload) {
      bytes.set(piece, at);
      at += piece.length;
    }
  }
}
