import { EventType } from '../../base/constants.js';
import { invalid } from '../../base/errors.js';
import { LIMITS } from '../../base/limits.js';
import { integer } from '../../verbs/arguments.js';
import type { Pd, Srq } from '../../verbs/objects.js';
import type { EventSource } from '../event-file.js';
import { makeReceiveRing, ReceiveFeed } from '../queues/receive-feed.js';
import type { UserContext } from './context.js';

/** A ring of 2^n places holds one less. */
export const MAX_SRQ_WR = LIMITS.max_srq_wr - 1;

/** A program's shared receive queue. Its receives wait in the ring, so that is what the limit goes by. */
export class UserSrq {
  readonly srq: Srq;
  readonly feed: ReceiveFeed;
  readonly events: EventSource;
  limit = 0;

  constructor(
    private readonly context: UserContext,
    pd: Pd,
    depth: number,
    readonly maxSge: number,
    userHandle: bigint,
  ) {
    integer('max_sge', maxSge, 0, LIMITS.max_srq_sge);
    const ring = makeReceiveRing(context.rings, integer('max_wr', depth, 1, MAX_SRQ_WR), maxSge);
    try {
      this.srq = pd.create_srq({ max_wr: ring.mask, max_sge: maxSge });
    } catch (error) {
      ring.free();
      throw error;
    }
    this.feed = new ReceiveFeed(ring, this.srq.queue, context.owner.nic.agenda, context);
    this.feed.onTaken = () => this.checkLimit();
    this.events = context.forwardEvents(this.srq, userHandle);
  }

  modify(depth: number | undefined, limit = this.limit): void {
    const { feed } = this;
    integer('srq_limit', limit, 0, depth ?? feed.ring.mask);
    if (depth !== undefined) {
      if (depth < feed.count) throw invalid(`max_wr is ${depth}, but the queue holds ${feed.count} receives`);
      feed.moveTo(makeReceiveRing(this.context.rings, integer('max_wr', depth, 1, MAX_SRQ_WR), this.maxSge));
    }
    this.limit = limit;
  }

  close(): void {
    this.srq.close();
    this.feed.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  private checkLimit(): void {
    if (this.limit === 0 || this.feed.count >= this.limit) return;
    this.limit = 0;
    this.srq.pd.device.raise(EventType.SRQ_LIMIT_REACHED, this.srq);
  }
}
