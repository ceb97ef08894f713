// The measuring loops. They reuse their requests and completions, and allocate nothing.
// Each has `take(wc)` and `advance()`, which is all that awaiting needs, and its own `step()` for polling, so that
// no call site sees two classes.
import { WcOpcode, WcStatus } from 'soft-rdma';
import { ABSENT_BYTE } from '../harness/workload.js';

const POLL_BATCH = 64;

/** In a ping-pong, one send in so many is signaled. */
const SIGNAL_EVERY = 16;

export function failure(wc) {
  return new Error(`${WcStatus[wc.status]}: ${wc.reason}`);
}

/** Keeps a receive queue full, in lists or singly, and counts what it takes. */
class Receives {
  count = 0;

  constructor(side) {
    const { depth, repostsSingly, reads } = side.spec;
    this.qp = side.qp;
    this.srq = side.srq;
    this.bytes = side.receivedBytes;
    this.list = repostsSingly ? 1 : Math.min(32, Math.ceil(depth / 4));
    // A message that is read needs a buffer of its own until then.
    this.messages = reads ? side.landings() : undefined;
    const receives = side.receives(reads ? depth : this.list);
    this.works = repostsSingly ? receives : [receives];
    this.next = 0;
    this.missing = depth;
    this.refill();
  }

  take(wc) {
    if (wc.byte_len !== this.bytes) throw new Error(`${wc.byte_len} bytes arrived, not ${this.bytes}`);
    this.count++;
    this.missing++;
    if (this.messages === undefined) return;
    if (this.messages[wc.wr_id].includes(ABSENT_BYTE)) throw new Error('wrong data arrived');
    this.refill();
  }

  refill() {
    const { list, works, srq } = this;
    for (; this.missing >= list; this.missing -= list) {
      if (srq === undefined) this.qp.post_recv(works[this.next]);
      else srq.post_srq_recv(works[this.next]);
      if (++this.next === works.length) this.next = 0;
    }
  }
}

/** Keeps the send queue full of signaled requests. */
export class Stream {
  wcs = [];
  unposted = 0;
  pending = 0;

  constructor(side) {
    const { list, depth } = side.spec;
    const requests = side.requests(list);
    this.qp = side.qp;
    this.cq = side.cq;
    this.work = list === 1 ? requests[0] : requests;
    this.list = list;
    this.room = depth;
  }

  start(count) {
    this.unposted = this.pending = count;
    this.advance();
  }

  take(wc) {
    if (wc.status !== WcStatus.SUCCESS) throw failure(wc);
    this.room++;
    this.pending--;
  }

  advance() {
    const { qp, work, list } = this;
    for (; this.room >= list && this.unposted > 0; this.room -= list, this.unposted -= list)
      qp.post_send(work);
  }

  step() {
    const { wcs } = this;
    const count = this.cq.poll_into(wcs, POLL_BATCH);
    for (let i = 0; i < count; i++) this.take(wcs[i]);
    this.advance();
    return count > 0;
  }
}

/** The other end of a stream. On the packet routes its polling also answers one-sided requests. */
export class Sink {
  wcs = [];

  constructor(side, takesReceives) {
    this.cq = side.cq;
    this.receives = takesReceives ? new Receives(side) : undefined;
  }

  take(wc) {
    if (wc.status !== WcStatus.SUCCESS) throw failure(wc);
    this.receives.take(wc);
  }

  advance() {
    this.receives.refill();
  }

  step() {
    const { wcs } = this;
    const count = this.cq.poll_into(wcs, POLL_BATCH);
    if (count === 0) return false;
    for (let i = 0; i < count; i++) this.take(wcs[i]);
    this.advance();
    return true;
  }
}

/** One end of a ping-pong. A plain WRITE has no completion at its target, which watches its last byte instead. */
export class Bounce {
  wcs = [];
  sent = 0;
  /** Round trips still to finish; the end that only answers never runs out. */
  pending = 0;
  isDue = false;

  /** `preamble` is a request to post before each message. */
  constructor(side, leads, preamble) {
    const { watches, offset, size } = side.spec;
    this.qp = side.qp;
    this.cq = side.cq;
    this.leads = leads;
    this.preamble = preamble;
    this.receives = watches ? undefined : new Receives(side);
    this.outMark = side.source.buffer.subarray(offset + size - 1);
    this.inMark = side.destination.buffer.subarray(offset + size - 1);
    this.lastMark = 0;
    [this.quiet] = side.requests(1, false);
    [this.signaled] = side.requests(1);
  }

  start(count) {
    this.pending = count;
    this.isDue = true;
    this.advance();
  }

  take(wc) {
    if (wc.status !== WcStatus.SUCCESS) throw failure(wc);
    if ((wc.opcode & WcOpcode.RECV) === 0) return;
    this.receives.take(wc);
    this.arrived();
  }

  arrived() {
    this.isDue = !this.leads || --this.pending > 0;
  }

  advance() {
    if (!this.isDue) return;
    this.isDue = false;
    this.sent = (this.sent % SIGNAL_EVERY) + 1;
    if (this.receives === undefined) this.outMark[0] = this.sent;
    if (this.preamble !== undefined) this.qp.post_send(this.preamble);
    this.qp.post_send(this.sent === SIGNAL_EVERY ? this.signaled : this.quiet);
    this.receives?.refill();
  }

  step() {
    const { wcs } = this;
    const count = this.cq.poll_into(wcs, POLL_BATCH);
    for (let i = 0; i < count; i++) this.take(wcs[i]);
    if (this.receives === undefined && this.inMark[0] === (this.lastMark % SIGNAL_EVERY) + 1) {
      this.lastMark = this.inMark[0];
      this.arrived();
    }
    const isBusy = count > 0 || this.isDue;
    this.advance();
    return isBusy;
  }
}
