import { Access } from '../../base/constants.js';
import { native } from '../../base/native.js';
import { alloc } from '../../verbs/alloc.js';
import type { Mr, Qp } from '../../verbs/objects.js';
import { MAX_SMALL_BYTES } from './protocol.js';

/** Where the greeting begins. */
export const HELLO_SLOT = -2;

/** Slots for receives, in one region. */
export class ReceiveSlots {
  readonly words: Int32Array;
  readonly addr: number;
  readonly lkey: number;

  constructor(
    readonly bytes: Buffer<ArrayBuffer>,
    mr: Mr,
    /** The offset of slot 0, which need not be one of these. */
    private readonly origin: number,
  ) {
    this.words = new Int32Array(bytes.buffer);
    this.addr = mr.addr;
    this.lkey = mr.lkey;
  }

  offsetOf(slot: number): number {
    return this.origin + slot * MAX_SMALL_BYTES;
  }
}

// Requests are copied as they are posted, so every connection of a thread can fill in the same one.
const sge = { addr: 0, length: 0, lkey: 0 };
const request = { wr_id: 0, sg_list: [sge] };

/** The receives of a connection: a few at first, and more for a peer that needs them. A `wr_id` is a slot. */
export class Receives {
  private added: ReceiveSlots | undefined;

  /** The first receive is for the greeting, which is longer than a slot. It has the slots below 0 as well. */
  constructor(
    private readonly qp: Qp,
    private readonly first: ReceiveSlots,
    private readonly firstCount: number,
  ) {
    this.post(HELLO_SLOT, (1 - HELLO_SLOT) * MAX_SMALL_BYTES);
    this.postAll(first, 1, firstCount);
  }

  slotsOf(slot: number): ReceiveSlots {
    return slot < this.firstCount ? this.first : this.added!;
  }

  post(slot: number, length = MAX_SMALL_BYTES): void {
    const slots = this.slotsOf(slot);
    sge.addr = slots.addr + slots.offsetOf(slot);
    sge.length = length;
    sge.lkey = slots.lkey;
    request.wr_id = slot;
    this.qp.post_recv(request);
  }

  /** Fills the receive queue, and returns how many receives that has added. */
  grow(): number {
    const { qp, firstCount } = this;
    const count = qp.cap.max_recv_wr - firstCount;
    const bytes = alloc(count * MAX_SMALL_BYTES);
    this.added = new ReceiveSlots(
      bytes,
      qp.pd.reg_mr(bytes, Access.LOCAL_WRITE),
      -firstCount * MAX_SMALL_BYTES,
    );
    this.postAll(this.added, firstCount, firstCount + count);
    return count;
  }

  discard(): void {
    if (this.added) native.discard(this.added.bytes.buffer);
  }

  private postAll(slots: ReceiveSlots, from: number, to: number): void {
    const { addr, lkey } = slots;
    const list = [];
    for (let slot = from; slot < to; slot++)
      list.push({
        wr_id: slot,
        sg_list: [{ addr: addr + slots.offsetOf(slot), length: MAX_SMALL_BYTES, lkey }],
      });
    this.qp.post_recv(list);
  }
}
