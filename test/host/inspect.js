// What the kernel says of a process.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

/** Waits for a condition. The test's time limit is the only one, so a loaded machine cannot fail it. */
export async function until(condition) {
  while (!(await condition())) await sleep(2);
}

export function block(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

/** Waits without a turn of the event loop. */
export function awaitFile(path) {
  for (let waitedMs = 0; !existsSync(path); waitedMs += 2) {
    if (waitedMs > 50_000) throw new Error(`${path} never came`);
    block(2);
  }
}

function threadsOf(pid) {
  try {
    return readdirSync(`/proc/${pid}/task`).map((id) =>
      readFileSync(`/proc/${pid}/task/${id}/status`, 'utf8'),
    );
  } catch (error) {
    if (!readdirSync('/proc').includes(String(pid))) throw error;
    return threadsOf(pid); // a thread ended meanwhile
  }
}

export async function stop({ pid }) {
  process.kill(pid, 'SIGSTOP');
  await until(() => threadsOf(pid).every((status) => /^State:\tT/m.test(status)));
}

export function resume({ pid }) {
  process.kill(pid, 'SIGCONT');
}

/** Waits until no thread of the process has been given a CPU for a quarter of a second. */
export async function untilIdle({ pid }) {
  const look = () => threadsOf(pid).flatMap((status) => status.match(/^State.*|ctxt_switches.*/gm));
  await until(async () => {
    const before = look().join();
    await sleep(250);
    return !before.includes('running') && look().join() === before;
  });
}

/** The sizes of the shared segments that a process has mapped. */
export function segmentsOf({ pid }) {
  const lines = readFileSync(`/proc/${pid}/maps`, 'utf8').matchAll(/^(\w+)-(\w+) .*memfd:soft-rdma/gm);
  return [...lines].map(([, start, end]) => parseInt(end, 16) - parseInt(start, 16));
}

export function descriptorsOf({ pid }) {
  return readdirSync(`/proc/${pid}/fd`).length;
}

/** Under `--expose-gc`. Finalizers run a turn later, and may set more free. */
export async function collectGarbage() {
  for (let round = 0; round < 3; round++) {
    globalThis.gc();
    await sleep(5);
  }
}
