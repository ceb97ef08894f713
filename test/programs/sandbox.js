import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, inject, onTestFinished } from 'vitest';
import { temporaryFolder } from '../support/folder.js';

/** The sandbox's address besides 127.0.0.1. Its interface leads nowhere. */
export const ADDRESS = '198.18.0.1';
export const PROJECT = inject('project');
/** Where conda-forge's rdma-core is installed. */
export const NEWER = inject('newer');

const LIMIT_MS = 150_000;
const NETWORK = `ip link set lo up && ip link add near type veth peer name far && ip address add ${ADDRESS}/24 dev near &&
  ip link set near up && ip link set far up`;
const AS_NOBODY = 'setpriv --reuid=65534 --regid=65534 --clear-groups';

/**
 * Runs a bash script, which can use shell.sh, as nobody. It has a network and processes of its own, so that its
 * servers reach no one and all that it starts ends with it. `asRoot` runs first, in a mount namespace.
 */
export async function attempt(script, { env, asRoot = 'true' } = {}) {
  const folder = temporaryFolder();
  chmodSync(folder, 0o777);
  const PATH = [
    join(PROJECT, 'bin'),
    join(PROJECT, 'node_modules/.bin'),
    '/usr/bin',
    '/usr/sbin',
    '/bin',
    '/sbin',
  ];
  const enter = `${NETWORK} && ${asRoot} && ${AS_NOBODY} bash -c ". ${PROJECT}/shell.sh; eval \\"\\$0\\"" "$0"; exit $?`;
  const child = spawn(
    'unshare',
    ['--net', '--pid', '--fork', '--kill-child', '--mount-proc', 'bash', '-c', enter, script],
    {
      cwd: folder,
      env: { PATH: PATH.join(':'), HOME: folder, TMPDIR: folder, ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
      timeout: Number(process.env.PROGRAM_LIMIT_MS ?? LIMIT_MS),
      killSignal: 'SIGKILL',
    },
  );
  onTestFinished(() => void child.kill('SIGKILL'));
  const [stdout, stderr, [status]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, 'exit'),
  ]);
  return { status, stdout, stderr, folder };
}

export async function succeed(script, options) {
  const result = await attempt(script, options);
  expect(result.status, `${script}\n${result.stdout.slice(-3000)}\n${result.stderr.slice(-3000)}`).toBe(0);
  expect(result.stderr).not.toContain('met a bug');
  return result;
}

/** Runs a server and its client in one run. Neither command has a single quote. */
export function pair(server, client, { flags = '', launcher = '', ...options } = {}) {
  return succeed(`${launcher} $RUN ${flags} -- bash -c 'pair "$0" "$1"' '${server}' '${client}'`, options);
}
