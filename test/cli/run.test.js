// `soft-rdma run` as a command. What RDMA programs do under it is in test/programs.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
const run = (words, options) =>
  spawnSync(process.execPath, [MAIN, 'run', ...words], { encoding: 'utf8', ...options });

test('input, output, arguments and the exit status pass through', () => {
  const words = ['--', 'sh', '-c', 'cat; echo "$0" >&2; exit 7', '--loss $HOME'];
  expect(run(words, { input: 'in' })).toMatchObject({ status: 7, stdout: 'in', stderr: '--loss $HOME\n' });
  expect(run(['--seed', '1', 'echo', '--help']).stdout).toContain('--help');
});

test('the command sees the device in /sys, in a folder that goes with the run', () => {
  const { stdout } = run(['sh', '-c', 'ls /sys/class/infiniband /dev/infiniband; echo "$SOFT_RDMA_RUN"']);
  expect(stdout).toMatch(/rdma_cm\nuverbs0\n.*rxe0\n/s);
  expect(existsSync(stdout.trim().split('\n').at(-1))).toBe(false);
});

test('a signal reaches the command, and one that ends the command ends the run', async () => {
  const script = 'trap "exit 9" USR2; echo up; while :; do sleep 0.05; done';
  const child = spawn(process.execPath, [MAIN, 'run', 'sh', '-c', script]);
  await once(child.stdout, 'data');
  child.kill('SIGUSR2');
  expect(await once(child, 'exit')).toEqual([9, null]);
  expect(run(['sh', '-c', 'kill $$']).signal).toBe('SIGTERM');
});

test.each([
  [[], 2, /give a command/],
  [['--loss', '5', 'true'], 2, /--loss is '5'; it must be a share/],
  [['--delay', '5', 'true'], 2, /with its unit/],
  [['--address', 'here', 'true'], 1, /--address is 'here'/],
  [['--capture', '/no/such/folder/x', 'true'], 1, /cannot write the capture/],
  [['no-such-command'], 127, /command not found/],
])('%j is refused', (words, status, stderr) => {
  expect(run(words)).toMatchObject({ status, stderr: expect.stringMatching(stderr) });
});
