import { spawn } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { onTestFinished, vi } from 'vitest';
import { info } from '../../dist/cli/info.js';
import { perf } from '../../dist/cli/perf/command.js';
import { pingpong } from '../../dist/cli/pingpong.js';

const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

/**
 * Starts a program that ends with the test. `ended` gives its `status`, `stdout`, `stderr` and both as `output`;
 * `says(pattern)` gives the match once the program has printed it.
 */
export function start(command, args, options) {
  const child = spawn(command, args.map(String), options);
  const seen = { stdout: '', stderr: '', output: '' };
  for (const name of ['stdout', 'stderr']) {
    child[name].setEncoding('utf8').on('data', (text) => {
      seen[name] += text;
      seen.output += text;
      child.emit('output');
    });
  }
  const ended = new Promise((resolve, reject) => {
    child.on('error', reject).on('close', (status, signal) => resolve({ status: status ?? signal, ...seen }));
  });
  onTestFinished(async () => {
    child.kill('SIGKILL');
    await ended;
  });
  const says = (pattern) =>
    new Promise((resolve, reject) => {
      const look = () => pattern.test(seen.output) && resolve(seen.output.match(pattern));
      child.on('output', look);
      look();
      ended.then(
        () => reject(new Error(`${command} ended without printing ${pattern}:\n${seen.output}`)),
        reject,
      );
    });
  return { child, ended, says };
}

/** Starts the `soft-rdma` command. */
export function softRdma(...args) {
  return start(process.execPath, [MAIN, ...args]);
}

/** Runs a `soft-rdma` command without the cost of a process, and gives what it printed. */
export async function inThisThread(line) {
  const [name, ...args] = line.split(' ');
  const log = vi.spyOn(console, 'log').mockImplementation(() => {});
  try {
    await { info, perf, pingpong }[name](args);
    return log.mock.calls.join('\n');
  } finally {
    log.mockRestore();
  }
}

/** Waits for all the programs and gives their results; fails with its output as soon as one of them does. */
export function succeed(...programs) {
  return Promise.all(
    programs.map(async ({ child, ended }) => {
      const result = await ended;
      if (result.status === 0) return result;
      throw new Error(`${child.spawnargs.join(' ')} ended with ${result.status}:\n${result.output}`);
    }),
  );
}
