import type { Cq } from './cq.js';

/** Calls `poll` whenever the queue holds completions: in a microtask, unless the event loop is owed a turn. */
export function pollOnWork(cq: Cq<unknown>, poll: () => void): void {
  const { runtime } = cq.device.context;
  let scheduled = false;
  const run = (): void => {
    if (!cq.closed) poll();
    scheduled = false;
    if (!cq.closed && cq.queue.count > 0) schedule();
  };
  const schedule = (): void => {
    if (scheduled) return;
    scheduled = true;
    runtime.defer(run);
  };
  cq.queue.onWork = schedule;
}
