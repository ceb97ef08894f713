import { reactor } from '../runtime/reactor.js';

const FIRST_LOOK_US = 500;
const RAREST_LOOK_US = 500_000;

export interface Task {
  perform(): void;
}

/** What the device has to do besides answering doorbells. */
export class Agenda {
  /** Receive rings that a message found empty. */
  readonly starved = new Set<{ retry(): boolean }>();
  /** Queue pairs in ERR. A receive that is posted to one has to be flushed, and rings no doorbell. */
  private readonly failed = new Set<{ flushReceives(): boolean }>();
  private readonly lookTimer = reactor.timer(() => this.look());
  private lookUs = FIRST_LOOK_US;
  private tasks: Task[] = [];
  /** Someone is going to call `performAll`. */
  private isPerformDue = false;

  /** Has a task performed once, as soon as no engine is running. */
  add(task: Task): void {
    this.tasks.push(task);
    if (this.isPerformDue) return;
    this.isPerformDue = true;
    reactor.defer(() => this.performAll());
  }

  /** The caller is going to call `performAll`, so no other call need be arranged. */
  willPerformAll(): void {
    this.isPerformDue = true;
  }

  /** Returns whether there were any. What they add in turn waits for the next call, which is arranged. */
  performAll(): boolean {
    const { tasks } = this;
    this.isPerformDue = false;
    if (tasks.length === 0) return false;
    this.tasks = [];
    for (const task of tasks) task.perform();
    return true;
  }

  watchFailed(qp: { flushReceives(): boolean }): void {
    if (this.failed.has(qp)) return;
    this.failed.add(qp);
    qp.flushReceives();
    this.lookSoon();
  }

  watchStarved(feed: { retry(): boolean }): void {
    if (this.starved.has(feed)) return;
    this.starved.add(feed);
    this.lookSoon();
  }

  /** Returns whether any had a receive. */
  retryStarved(): boolean {
    return this.starved.size > 0 && [...this.starved].filter((feed) => feed.retry()).length > 0;
  }

  unwatchFailed(qp: { flushReceives(): boolean }): void {
    this.failed.delete(qp);
  }

  private lookSoon(): void {
    if (this.lookUs === FIRST_LOOK_US && this.lookTimer.running) return;
    this.lookUs = FIRST_LOOK_US;
    this.lookTimer.start(FIRST_LOOK_US);
  }

  /** Ever more rarely, so that a device with nothing else to do stays idle. */
  private look(): void {
    this.retryStarved();
    const found = [...this.failed].filter((qp) => qp.flushReceives()).length > 0;
    this.lookUs = found ? FIRST_LOOK_US : Math.min(2 * this.lookUs, RAREST_LOOK_US);
    if (this.failed.size + this.starved.size > 0) this.lookTimer.start(this.lookUs);
  }
}
