import { endCall } from '../core/after-call.js';
import { EventType } from '../base/constants.js';
import { invalid } from '../base/errors.js';
import { LIMITS } from '../base/limits.js';
import { ReceiveQueue } from '../core/queues/receive-queue.js';
import { ReceiveRing } from '../core/queues/receive-ring.js';
import { fields, integer } from './arguments.js';
import type { SrqAttr } from './attributes.js';
import { Resource, type Lifetime } from './lifetime.js';
import type { ParentPd } from './parents.js';
import { ReceivePoster } from './requests/post-recv.js';
import type { RecvWr } from './memory-types.js';

/** A receive queue that several queue pairs take from. */
export class Srq<Pd extends ParentPd = ParentPd> extends Resource {
  /** Its protection domain, which the lkeys of its receives have to be in. */
  readonly pd: Pd;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly queue: ReceiveQueue;
  readonly #poster: ReceivePoster;

  /** @internal */
  constructor(pd: Pd, depth: number, maxSge: number) {
    super();
    const queue = new ReceiveQueue(depth, maxSge, pd.domain.id);
    queue.onLimit = () => pd.device.raise(EventType.SRQ_LIMIT_REACHED, this);
    this.pd = pd;
    this.queue = queue;
    this.lifetime = pd.adopt('shared receive queue', 'max_srq', { destroy: () => queue.clear() });
    this.#poster = new ReceivePoster(queue, {
      qpNum: undefined,
      checkAccepts: () => this.lifetime.check(),
      onPosted() {
        queue.publish();
        endCall();
      },
    });
  }

  /** Posts one receive or a list. A refused one throws, with its index in `bad_wr`. */
  post_srq_recv(wr: RecvWr | readonly RecvWr[]): void {
    // A datagram from this host that came before must not find this receive (U-2). One on the network may (LB-5).
    if (this.queue.held === 0) this.pd.device.context.runtime.progress(false);
    this.#poster.post(wr);
  }

  /** Resizes it, or with a non-zero `srq_limit` asks for one event when fewer receives than that are left. */
  modify_srq(attr: { max_wr?: number; srq_limit?: number }): void {
    const given = fields('attr', attr, ['max_wr', 'srq_limit']);
    const { max_wr: oldDepth, srq_limit: oldLimit } = this.query_srq();
    const { queue } = this;
    const depth = integer('max_wr', given.max_wr ?? oldDepth, 1, LIMITS.max_srq_wr);
    const limit = integer('srq_limit', given.srq_limit ?? oldLimit, 0, depth);
    if (depth < queue.held) throw invalid(`max_wr is ${depth}, but the queue holds ${queue.held} receives`);
    if (depth !== oldDepth) queue.moveTo(new ReceiveRing(depth, queue.maxSge));
    queue.slots.capacity = depth;
    queue.limit = limit;
  }

  /** Its size, and its limit; that reads 0 again once the event has fired. */
  query_srq(): SrqAttr {
    this.pd.device.catchUp();
    this.lifetime.check();
    const { queue } = this;
    return { max_wr: queue.slots.capacity, max_sge: queue.maxSge, srq_limit: queue.limit };
  }
}
