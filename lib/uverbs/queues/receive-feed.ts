import { RangeList } from '../../core/memory/range.js';
import type { ReceiveQueue } from '../../core/queues/receive-queue.js';
import { ReceiveWord } from '../abi/verbs.js';
import type { Agenda } from '../agenda.js';
import { addressIn, type Regions, type Ring, type RingFile } from './ring.js';
import { Ticket } from './ticket.js';

const list = new RangeList();

export function makeReceiveRing(file: RingFile, depth: number, maxSge: number): Ring {
  return file.makeRing(depth, (ReceiveWord.DATA + 4 * maxSge) * 4);
}

/** Moves receives from a program's ring to a receive queue. Posting one rings no doorbell, so each is fetched when a message needs it. */
export class ReceiveFeed {
  /** Called after each receive that has been taken. */
  onTaken: (() => void) | undefined = undefined;
  private next = 0;

  constructor(
    public ring: Ring,
    private readonly queue: ReceiveQueue,
    private readonly agenda: Agenda,
    private readonly regions: Regions,
  ) {
    queue.refill = (wanted = 1) => {
      while (queue.held < wanted && this.take());
      // Not `queue.publish`, which would run other waiting requesters in the middle of this one.
      if (queue.held > 0) queue.ring.publish(queue.posted);
      else agenda.watchStarved(this);
    };
  }

  /** How many the ring holds. */
  get count(): number {
    return (this.ring.producer - this.next) & this.ring.mask;
  }

  /** Lets requesters that found no receive go on, if there is one now. False if there is none. */
  retry(): boolean {
    if (this.queue.held === 0 && !this.take()) return false;
    this.agenda.starved.delete(this);
    this.queue.publish();
    return true;
  }

  take(): boolean {
    const { ring, queue } = this;
    if (ring.producer === this.next || queue.slots.used >= queue.slots.capacity) return false;
    const { words } = ring;
    const at = ring.at(this.next);
    const end = at + ReceiveWord.DATA + 4 * Math.min(words[at + ReceiveWord.SGE_COUNT] >>> 0, queue.maxSge);
    list.count = list.bytes = 0;
    for (let entry = at + ReceiveWord.DATA, range = list.first; entry < end; entry += 4) {
      const length = words[entry + 2] >>> 0;
      if (length === 0) continue;
      if (list.count++ > 0) range = range.extend();
      range.addr = addressIn(this.regions.regionWithKey(words[entry + 3] >>> 0), words, entry);
      range.length = length;
      range.key = words[entry + 3];
      list.bytes += length;
    }
    queue.add(new Ticket(words[at], words[at + 1], undefined, 0), list);
    ring.consumer = this.next = (this.next + 1) & ring.mask;
    this.onTaken?.();
    return true;
  }

  discard(): void {
    this.ring.consumer = this.next = this.ring.producer;
  }

  moveTo(ring: Ring): void {
    ring.takeOver(this.ring, this.next, Math.min(this.count, ring.mask));
    this.ring = ring;
    this.next = 0;
  }

  close(): void {
    this.queue.refill = undefined;
    this.agenda.starved.delete(this);
    this.ring.free();
  }
}
