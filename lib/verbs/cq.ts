import { EventEmitter } from 'node:events';
import { inspect, type InspectOptions } from 'node:util';
import { endCall } from '../core/after-call.js';
import { Armed, CompletionQueue } from '../core/queues/completion-queue.js';
import type { WorkCompletion } from '../base/completion.js';
import { EventType } from '../base/constants.js';
import { badArgument, invalid } from '../base/errors.js';
import { LIMITS } from '../base/limits.js';
import type { Runtime } from '../core/runtime.js';
import { fields, flag, integer } from './arguments.js';
import { CqWaiters } from './cq-waiters.js';
import type { ParentDevice } from './parents.js';
import { Lifetime } from './lifetime.js';
import { summary } from './summary.js';

function checkMax(max: number): void {
  if (max !== Infinity && (!Number.isInteger(max) || max < 0))
    throw badArgument('max', max, 'an integer from 0');
}

/** A completion queue. After `req_notify_cq` it emits `'notify'`, once. */
export class Cq<Id = number, Device extends ParentDevice = ParentDevice>
  extends EventEmitter<{ notify: []; newListener: unknown[]; removeListener: unknown[] }>
  implements Disposable, AsyncIterable<WorkCompletion<Id>>
{
  /** Its device. */
  readonly device: Device;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly queue: CompletionQueue;
  readonly #runtime: Runtime;
  readonly #waiters: CqWaiters;
  #holds = false;
  #watchesListeners = false;
  readonly #onListenerChange = (): void => queueMicrotask(() => this.#updateHold());

  /** @internal */
  constructor(device: Device, cqe: number) {
    super();
    this.device = device;
    this.#runtime = device.context.runtime;
    this.queue = new CompletionQueue(cqe, {
      notify: () => this.#runtime.defer(() => this.#notify()),
      overrun: () =>
        device.raise(EventType.CQ_ERR, this, `more than ${this.cqe} completions were waiting to be polled`),
    });
    const destroy = (): void => {
      this.queue.armed = Armed.NO;
      this.#updateHold();
      this.#waiters.close();
    };
    this.lifetime = new Lifetime('completion queue', { destroy }, device.lifetime.quotas, 'max_cq', [
      device.lifetime,
    ]);
    this.#waiters = new CqWaiters(this.queue, this.#runtime, this.lifetime);
  }

  /** How many completions it can hold. */
  get cqe(): number {
    return this.queue.capacity;
  }

  /** Whether it has been closed. */
  get closed(): boolean {
    return this.lifetime.closed;
  }

  /** Takes up to `max` completions, oldest first; by default all. It never blocks. */
  poll_cq(max = Infinity): WorkCompletion<Id>[] {
    const completions: WorkCompletion<Id>[] = [];
    this.poll_into(completions, max);
    return completions;
  }

  /** The same without garbage: fills `array` from index 0, reusing its objects, and returns how many it took. */
  poll_into(array: WorkCompletion<Id>[], max: number): number {
    const { queue } = this;
    if (!Array.isArray(array)) throw badArgument('array', array, 'an array');
    checkMax(max);
    this.lifetime.check();
    queue.wanted = max > 0 && max < LIMITS.max_cqe ? max | 0 : LIMITS.max_cqe;
    this.#runtime.poll(queue.networkUsers > 0, queue.count === 0, queue);
    endCall();
    const taken = queue.count === 0 ? 0 : queue.popInto(array, max);
    endCall();
    return taken;
  }

  /** Changes its size and keeps what it holds. */
  resize_cq(cqe: number): void {
    integer('cqe', cqe, 1, LIMITS.max_cqe);
    this.#catchUp();
    const { count } = this.queue;
    if (cqe < count) throw invalid(`cqe is ${cqe}, but the queue holds ${count} completions`);
    this.queue.resize(cqe);
  }

  /**
   * Asks for one `'notify'` when the next completion is added, or with `solicited_only` the next solicited or
   * failed one. With `report_missed` it returns whether completions are waiting already.
   */
  req_notify_cq(options: { solicited_only?: boolean; report_missed?: boolean } = {}): boolean {
    const given = fields('options', options, ['solicited_only', 'report_missed']);
    const wanted = flag('solicited_only', given.solicited_only ?? false) ? Armed.SOLICITED : Armed.ANY;
    const reportMissed = flag('report_missed', given.report_missed ?? false);
    const { queue } = this;
    this.#catchUp();
    if (wanted > queue.armed) queue.armed = wanted;
    if (!this.#watchesListeners) this.#watchListeners();
    this.#updateHold();
    this.#runtime.expect();
    return reportMissed && queue.count > 0;
  }

  /** Waits until it holds a completion, and takes nothing. Rejects with ECANCELED if it is closed meanwhile. */
  ready(options?: { signal?: AbortSignal }): Promise<void> {
    return this.#waiters.ready(options);
  }

  /** Waits for the oldest completion and takes it. A failed request is a completion too, not a rejection. */
  next(options?: { signal?: AbortSignal }): Promise<WorkCompletion<Id>> {
    // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- `Id` is the caller's word for what it posts
    return this.#waiters.next(options) as Promise<WorkCompletion<Id>>;
  }

  /** Yields each completion, and ends when the queue is closed. */
  async *[Symbol.asyncIterator](): AsyncGenerator<WorkCompletion<Id>, void> {
    while (!this.closed) {
      let completion: WorkCompletion<Id>;
      try {
        completion = await this.next();
      } catch (error) {
        if (this.closed) return;
        throw error;
      }
      yield completion;
    }
  }

  /** Destroys it. Throws EBUSY while a queue pair uses it; a second call does nothing. */
  close(): void {
    this.lifetime.close();
  }

  /** Closes the queue pairs that use it, and then it. */
  [Symbol.dispose](): void {
    this.lifetime.dispose();
  }

  /** @internal */
  [inspect.custom](_depth: number, options: InspectOptions): string {
    return summary(this, options);
  }

  /** As on any emitter. */
  override removeAllListeners(...event: [unknown?]): this {
    super.removeAllListeners(...event);
    if (this.#watchesListeners) this.#watchListeners();
    return this;
  }

  #catchUp(): void {
    this.#runtime.progress(this.queue.networkUsers > 0);
    endCall();
    this.lifetime.check();
  }

  #notify(): void {
    this.#updateHold();
    if (!this.closed) this.emit('notify');
  }

  #watchListeners(): void {
    this.#watchesListeners = true;
    const changed = this.#onListenerChange;
    this.off('newListener', changed).on('newListener', changed);
    this.off('removeListener', changed).on('removeListener', changed);
  }

  /** Someone who listens to an armed queue is waiting for it. */
  #updateHold(): void {
    const holds = this.queue.armed !== Armed.NO && this.listenerCount('notify') > 0;
    if (holds === this.#holds) return;
    this.#holds = holds;
    if (holds) this.#runtime.hold();
    else this.#runtime.release();
  }
}
