// Two network namespaces joined by a link that delays packets, and may lose them.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { openNamespace } from './namespace.js';

const SOURCE = fileURLToPath(new URL('delay-line.c', import.meta.url));
const ADDRESSES = ['192.0.2.1', '192.0.2.2'];

export const LONG_LINK_MISSING =
  'The long links are left out. They need root, /dev/net/tun, and `apt-get install iproute2 gcc`.';

export const canMakeLongLink = () =>
  existsSync('/dev/net/tun') &&
  spawnSync('unshare', ['-n', 'sh', '-c', 'ip -V && cc --version']).status === 0;

let program;

function delayLine() {
  if (program) return program;
  const folder = mkdtempSync(join(tmpdir(), 'soft-rdma-'));
  process.once('exit', () => rmSync(folder, { recursive: true }));
  execFileSync('cc', ['-O2', '-o', join(folder, 'delay-line'), SOURCE]);
  return (program = join(folder, 'delay-line'));
}

/** Calls `use` with the two ends. Each has its `address`, and a `launcher` that runs a command there. */
export async function withLongLink({ roundTripMs, loss }, use) {
  const command = delayLine();
  const ends = await Promise.all(ADDRESSES.map(async (address) => ({ address, ...(await openNamespace()) })));
  const args = [ends[0].pid, ends[1].pid, 500 * roundTripMs, loss].map(String);
  const line = spawn(command, args, { stdio: ['pipe', 'pipe', 2] });
  try {
    await once(line.stdout, 'readable');
    for (const { run, address } of ends)
      run(`ip address add ${address}/24 dev wire; ip link set wire txqueuelen 16384 up`);
    return await use(ends);
  } finally {
    line.stdin.end();
    for (const end of ends) end.close();
  }
}
