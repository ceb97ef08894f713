import { Occupancy } from './completion-queue.js';
import { RangeList } from '../memory/range.js';
import type { Row } from '../memory/rows.js';
import { ReceiveRing, type ReceiveSource } from './receive-ring.js';

/** A requester of this thread that waits for the responder to become ready. */
export interface Waiter {
  retryNow(): void;
}

const moving = new RangeList();

/** The owner's side of a receive queue, shared (SRQ) or not. */
export class ReceiveQueue implements ReceiveSource {
  readonly oldest = new RangeList();
  ring: ReceiveRing;
  readonly slots: Occupancy;
  private ids: unknown[] = [];
  posted = 0;
  /** Receives whose ids have been handed on. It lags the ring while a direct peer's records are unread. */
  claimed = 0;
  /** SR-3 */
  limit = 0;
  onLimit: (() => void) | undefined = undefined;
  /** Called inside the engine when the queue holds fewer than messages need, for an owner that posts without telling. */
  refill: ((wanted?: number) => void) | undefined = undefined;
  private waiters: Set<Waiter> | undefined = undefined;

  constructor(
    depth: number,
    readonly maxSge: number,
    /** The protection domain that its lkeys are checked against (SR-2). */
    readonly pd: number,
  ) {
    this.ring = new ReceiveRing(depth, maxSge);
    this.slots = new Occupancy(depth);
  }

  get held(): number {
    return (this.posted - this.claimed) | 0;
  }

  add(id: unknown, list: RangeList): void {
    this.ring.write(this.posted, list);
    this.keepId(this.posted, id);
    this.posted = (this.posted + 1) | 0;
    this.slots.used++;
  }

  /** Shows what `add` wrote to requesters. */
  publish(): void {
    this.ring.publish(this.posted);
    if (this.waiters !== undefined) this.wakeWaiters(true);
  }

  /** Reads the oldest receive, if there is one. It goes by our own counts, since a peer can write to the ring's. */
  peek(into = this.oldest): boolean {
    if (this.held === 0) {
      this.refill?.();
      if (this.held === 0) return false;
    }
    this.ring.read(this.claimed, into);
    return true;
  }

  /** Whether a receive that has yet to complete names this key. */
  names(key: number): boolean {
    for (let index = this.claimed; index !== this.posted; index = (index + 1) | 0) {
      this.ring.read(index, moving);
      for (let range = moving.first, left = moving.count; left > 0; range = range.extend(), left--)
        if (range.key === key) return true;
    }
    return false;
  }

  /** The id of the oldest receive, which has been taken from the ring. */
  claim(): unknown {
    const slot = this.claimed & (this.ring.slots - 1);
    const id = this.ids[slot];
    this.ids[slot] = undefined;
    this.claimed = (this.claimed + 1) | 0;
    if (this.limit !== 0) this.checkLimit();
    return id;
  }

  /** The same for each row. An SRQ, which may have a limit, gets none. */
  claimRows(first: Row, count: number): void {
    const { ids } = this;
    const mask = this.ring.slots - 1;
    const end = (this.claimed + count) | 0;
    for (let row = first, index = this.claimed | 0; index !== end; index = (index + 1) | 0, row = row.next) {
      row.id = ids[index & mask];
      ids[index & mask] = undefined;
    }
    this.claimed = end;
  }

  /** Carries the receives over to another ring: a larger one, or one in shared memory. */
  moveTo(ring: ReceiveRing): void {
    const { ring: old, ids } = this;
    this.ring = ring;
    this.ids = [];
    for (let index = this.claimed; index !== this.posted; index = (index + 1) | 0) {
      old.read(index, moving);
      ring.write(index, moving);
      this.keepId(index, ids[index & (old.slots - 1)]);
    }
    ring.expectedPsn = old.expectedPsn;
    ring.restart(this.claimed);
    ring.publish(this.posted);
  }

  clear(): void {
    this.ids = [];
    this.posted = this.claimed = this.slots.used = 0;
    this.ring.restart(0);
  }

  addWaiter(waiter: Waiter): void {
    (this.waiters ??= new Set()).add(waiter);
  }

  removeWaiter(waiter: Waiter): void {
    if (this.waiters?.delete(waiter) && this.waiters.size === 0) this.waiters = undefined;
  }

  /** LB-1. Each waiter leaves the set as it runs, and joins at the end if it has to wait again. */
  wakeWaiters(whileReceivesLast: boolean): void {
    let left = this.waiters?.size ?? 0;
    for (const waiter of this.waiters ?? []) {
      if (left-- === 0 || (whileReceivesLast && this.held === 0)) return;
      waiter.retryNow();
    }
  }

  private checkLimit(): void {
    if (this.held >= this.limit) return;
    this.limit = 0;
    this.onLimit?.();
  }

  private keepId(index: number, id: unknown): void {
    const slot = index & (this.ring.slots - 1);
    while (this.ids.length < slot) this.ids.push(undefined);
    this.ids[slot] = id;
  }
}
