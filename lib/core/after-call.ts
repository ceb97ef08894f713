// Work that must not run in the middle of an engine's pass, because it calls user code or tears down the
// queues that the pass is walking. It runs as the verbs call returns.

const tasks: (() => void)[] = [];
let running = false;

export function afterCall(task: () => void): void {
  if (tasks.push(task) === 1) queueMicrotask(endCall);
}

export function endCall(): void {
  if (tasks.length !== 0 && !running) runTasks();
}

function runTasks(): void {
  let started = 0;
  running = true;
  try {
    while (started < tasks.length) tasks[started++]();
  } finally {
    tasks.splice(0, started);
    running = false;
    // One has thrown, and `afterCall` schedules nothing while others are queued.
    if (tasks.length > 0) queueMicrotask(endCall);
  }
}
