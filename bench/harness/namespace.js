// Network namespaces without a name. Each lasts as long as a process that reads our pipe, so not even a kill leaves
// one behind.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';

/** Root needs only the first. Others get one inside a user namespace, where the system allows that. */
const WAYS = [
  { make: ['-n'], enter: ['-n'] },
  { make: ['-r', '-n'], enter: ['-U', '--preserve-credentials', '-n'] },
];

/** `launcher` runs a command there, and `run` a script. */
export async function openNamespace({ make, enter } = WAYS[0]) {
  const holder = spawn('unshare', [...make, 'sh', '-c', 'echo && exec cat'], { stdio: ['pipe', 'pipe', 2] });
  await once(holder.stdout, 'readable');
  const launcher = ['nsenter', ...enter, '-t', String(holder.pid)];
  const run = (script) => execFileSync(launcher[0], [...launcher.slice(1), 'sh', '-ec', script]);
  return { launcher, run, pid: holder.pid, close: () => holder.stdin.end() };
}

/** One with nothing but a loopback interface, or undefined if none can be made. */
export async function openLoopbackNamespace() {
  const setUp = 'ip link set lo up';
  const way = WAYS.find(({ make }) => spawnSync('unshare', [...make, 'sh', '-c', setUp]).status === 0);
  const namespace = way && (await openNamespace(way));
  namespace?.run(setUp);
  return namespace;
}
