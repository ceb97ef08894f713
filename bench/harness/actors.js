// Runs a module of bench/jobs/ in a fresh process or a Worker, and calls its exports there.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readlinkSync } from 'node:fs';
import { basename } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Worker } from 'node:worker_threads';

const ENTRY = fileURLToPath(new URL('actor-main.js', import.meta.url));

/** Only a measurement that hangs takes this long. */
export const TIME_LIMIT_MS = 90_000;

const jobUrl = (job) => new URL(`../jobs/${job}.js`, import.meta.url).href;

/** `cpu` is a CPU list as taskset takes it. */
export function spawnPinned(cpu, command, args, options) {
  return spawn('taskset', ['-c', String(cpu), command, ...args], options);
}

export function pinThisThread(cpu) {
  execFileSync('taskset', ['-pc', String(cpu), basename(readlinkSync('/proc/thread-self'))]);
}

/** One call at a time. */
function actorOn(target, send, end) {
  const exit = once(target, 'exit');
  const death = exit.then(([code, signal]) => [{ error: `the job ended early (${signal ?? code})` }]);
  return {
    async call(name, ...args) {
      send({ name, args });
      const [{ value, error }] = await Promise.race([once(target, 'message'), death]);
      if (error !== undefined) throw new Error(error);
      return value;
    },
    async stop() {
      end();
      await exit;
    },
  };
}

/**
 * Node's own flags are handed on, so `node --cpu-prof bench/run.js` profiles every process. `launcher` is a command
 * that starts Node.
 */
export function startProcess(job, cpu, node = process.execPath, limitMs = TIME_LIMIT_MS, launcher = []) {
  const flags = new Set([...process.execArgv, '--expose-gc']);
  const [command, ...args] = [...launcher, node, ...flags, ENTRY, jobUrl(job)];
  const child = spawnPinned(cpu, command, args, {
    stdio: ['ignore', 2, 2, 'ipc'],
    timeout: limitMs,
    killSignal: 'SIGKILL',
  });
  return actorOn(
    child,
    // A call to a dead process is rejected by its exit.
    (message) => child.send(message, () => {}),
    () => child.connected && child.disconnect(),
  );
}

/** Without a `cpu` it runs where this thread does. */
export function startThread(job, cpu) {
  const worker = new Worker(ENTRY, { argv: cpu === undefined ? [jobUrl(job)] : [jobUrl(job), cpu] });
  const send = (message) =>
    worker.postMessage(
      message,
      message.args.filter((arg) => arg instanceof MessagePort),
    );
  return actorOn(worker, send, () => worker.terminate());
}

/** Calls a job's `measure` in a process of its own. */
export async function runJob(job, spec, { cpus, node, timing, limitMs }) {
  const actor = startProcess(job, cpus[0], node, limitMs);
  try {
    return await actor.call('measure', { cpus, timing, ...spec });
  } finally {
    await actor.stop();
  }
}
