import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, inject } from 'vitest';

/** The sandbox's address besides 127.0.0.1. Its interface leads nowhere. */
export const ADDRESS = '198.18.0.1';
export const PROJECT = inject('project');

/** Where programs have to work. Each is a set of options for a sandbox. */
export const DEBIAN = { name: "Debian's rdma-core" };
export const CONDA = { name: "conda-forge's rdma-core", prefix: join(PROJECT, 'conda') };
export const NO_PROCESS_VM = { name: 'process_vm refused', launcher: 'without-process-vm' };

const LIMIT_MS = Number(process.env.PROGRAM_LIMIT_MS ?? 150_000);
const NETWORK = `ip link set lo up && ip link add near type veth peer name far && ip address add ${ADDRESS}/24 dev near &&
  ip link set near up && ip link set far up`;
const AS_NOBODY = 'setpriv --reuid=65534 --regid=65534 --clear-groups';
const PATH = `${PROJECT}/bin:${PROJECT}/node_modules/.bin:/usr/bin:/usr/sbin:/bin:/sbin`;

/** A folder for a script to run in. It goes with the project. */
export function sandboxFolder() {
  const folder = mkdtempSync(join(PROJECT, 'sandbox-'));
  chmodSync(folder, 0o777);
  return folder;
}

/**
 * Runs a bash script, which can use shell.sh, as nobody. It has processes of its own, so that all that it starts ends
 * with it, and unless it `sharesNetwork` a network of its own, so that its servers reach no one. `asRoot` runs first, in
 * a mount namespace. The programs and libraries under `prefix` come before the system's.
 */
export async function attempt(
  script,
  { prefix, launcher = '', asRoot = 'true', sharesNetwork = false, folder = sandboxFolder() } = {},
) {
  const namespaces = ['--pid', '--fork', '--kill-child', '--mount-proc', ...(sharesNetwork ? [] : ['--net'])];
  const enter = `${sharesNetwork ? 'true' : NETWORK} && ${asRoot} &&
    ${AS_NOBODY} ${launcher} bash -c ". ${PROJECT}/shell.sh; eval \\"\\$0\\"" "$0"; exit $?`;
  const paths = prefix ? { PATH: `${prefix}/bin:${PATH}`, LD_LIBRARY_PATH: `${prefix}/lib` } : { PATH };
  const child = spawn('unshare', [...namespaces, 'bash', '-c', enter, script], {
    cwd: folder,
    env: { ...paths, PROJECT, HOME: folder, TMPDIR: folder },
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: LIMIT_MS,
    killSignal: 'SIGKILL',
  });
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

/** Runs a script in one run. It has no single quote. */
export function inRun(script, { flags = '', ...options } = {}) {
  return succeed(`$RUN ${flags} -- bash -ec '${script}'`, options);
}

/** Runs a server and its client in one run. Neither command has a quote. */
export function pair(server, client, options) {
  return inRun(`pair "${server}" "${client}"`, options);
}
