import { endCall } from '../core/after-call.js';
import type { CompletionQueue } from '../core/queues/completion-queue.js';
import type { WorkCompletion } from '../base/completion.js';
import { VerbsError } from '../base/errors.js';
import type { Runtime } from '../core/runtime.js';
import { abortSignal, fields } from './arguments.js';
import type { Lifetime } from './lifetime.js';

interface CqWaiter {
  resolve(completion?: WorkCompletion<unknown>): void;
  reject(error: unknown): void;
  /** Stops listening to its abort signal. */
  detach: (() => void) | undefined;
}

/** The promises that wait on a completion queue. They leave the user's own arming alone (CQ-7). */
export class CqWaiters {
  /** In the order that they asked. */
  private readonly takers = new Set<CqWaiter>();
  private readonly lookers = new Set<CqWaiter>();
  private waiting = false;

  constructor(
    private readonly queue: CompletionQueue,
    private readonly runtime: Runtime,
    private readonly lifetime: Lifetime,
  ) {}

  ready(options: unknown): Promise<void> {
    return new Promise((resolve, reject) =>
      this.wait(this.lookers, { resolve: () => resolve(), reject, detach: undefined }, options),
    );
  }

  next(options: unknown): Promise<WorkCompletion<unknown> | undefined> {
    return new Promise((resolve, reject) =>
      this.wait(this.takers, { resolve, reject, detach: undefined }, options),
    );
  }

  close(): void {
    this.rejectAll(new VerbsError('ECANCELED', 'the completion queue was closed'));
  }

  private wait(group: Set<CqWaiter>, waiter: CqWaiter, options: unknown): void {
    const { queue, runtime } = this;
    const signal =
      options === undefined ? undefined : abortSignal(fields('options', options, ['signal']).signal);
    if (queue.count === 0) runtime.progress(queue.networkUsers > 0);
    endCall();
    if (this.lifetime.closed) throw new VerbsError('ECANCELED', 'the completion queue is closed');
    const available = queue.count > 0 || queue.hasOverrun;
    // A loop that always finds work would otherwise starve timers and I/O.
    if (queue.count > 0 && !this.waiting && !runtime.mustYield()) {
      waiter.resolve(group === this.takers ? this.take() : undefined);
      return;
    }
    group.add(waiter);
    if (signal !== undefined) this.abortOn(signal, group, waiter);
    this.updateHold();
    if (available) runtime.defer(this.serve);
    else runtime.expect();
  }

  private abortOn(signal: AbortSignal, group: Set<CqWaiter>, waiter: CqWaiter): void {
    const abort = (): void => {
      this.dismiss(group, waiter).reject(signal.reason);
      this.updateHold();
    };
    signal.addEventListener('abort', abort);
    waiter.detach = () => signal.removeEventListener('abort', abort);
  }

  private take(): WorkCompletion<unknown> {
    const taken: WorkCompletion<unknown>[] = [];
    this.queue.popInto(taken, 1);
    return taken[0];
  }

  private dismiss(group: Set<CqWaiter>, waiter: CqWaiter): CqWaiter {
    group.delete(waiter);
    waiter.detach?.();
    return waiter;
  }

  private readonly onWork = (): void => this.runtime.defer(this.serve);

  private readonly serve = (): void => {
    const { queue, lookers, takers } = this;
    if (queue.count > 0) for (const waiter of lookers) this.dismiss(lookers, waiter).resolve();
    for (const waiter of takers) {
      if (queue.count === 0) break;
      this.dismiss(takers, waiter).resolve(this.take());
    }
    if (queue.hasOverrun)
      this.rejectAll(new VerbsError('EOVERFLOW', 'the completion queue has overrun, and takes no more'));
    this.updateHold();
  };

  private rejectAll(error: VerbsError): void {
    for (const group of [this.lookers, this.takers])
      for (const waiter of group) this.dismiss(group, waiter).reject(error);
    this.updateHold();
  }

  private updateHold(): void {
    const waiting = this.takers.size + this.lookers.size > 0;
    if (waiting === this.waiting) return;
    this.waiting = waiting;
    this.queue.onWork = waiting ? this.onWork : undefined;
    if (waiting) this.runtime.hold();
    else this.runtime.release();
  }
}
