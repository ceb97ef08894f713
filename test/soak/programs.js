// rping, unmodified, under `soft-rdma run`. All rounds share one device, so that what it gathers shows.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { openLoopbackNamespace } from '../../bench/harness/namespace.js';
import { descriptorsOf, resume, stop, until } from '../host/inspect.js';

const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
const PINGS = 50;

// A network of its own gives the soak a device of its own.
const namespace = await openLoopbackNamespace();
assert(namespace, 'the soak needs a network namespace');
let pings = 0;

function startRun(...words) {
  const [command, ...rest] = [...namespace.launcher, process.execPath, MAIN, 'run', ...words];
  const child = spawn(command, rest);
  const run = { child, output: '', ended: once(child, 'close').then(([code, signal]) => signal ?? code) };
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (run.output += text));
  return run;
}

function childrenOf({ pid }) {
  const pids = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').match(/\d+/g);
  return pids.map((child) => ({ pid: Number(child) }));
}

const keeper = startRun('--', 'sh', '-c', 'command -v rping || echo install rdmacm-utils; cat');
await until(() => keeper.output !== '');
assert.match(keeper.output, /rping/);
const [device] = childrenOf(keeper.child);

/** Resolves at the first ping. Both check every byte. */
async function startPair(flags, ...options) {
  const rping = ['stdbuf', '-oL', 'rping', '-V', '-S', randomInt(64, 65_000), ...options];
  const server = startRun('--', ...rping, '-s');
  for (;;) {
    const client = startRun(...flags, '--', ...rping, '-c', '-a', '127.0.0.1', '-v');
    await until(() => /ping data/.test(client.output) || client.child.stdout.closed);
    if (/ping data/.test(client.output)) return [server, client];
    await client.ended;
    assert.match(client.output, /nothing listens/);
  }
}

async function pingToTheEnd(flags) {
  const runs = await startPair(flags, '-C', PINGS);
  for (const run of runs) assert.equal(await run.ended, 0, run.output.slice(-500));
  assert.equal(runs[1].output.match(/ping data/g).length, PINGS);
  pings += PINGS;
}

async function stopAndKill() {
  const runs = await startPair([]);
  const [victim] = childrenOf(runs[randomInt(2)].child);
  await stop(victim);
  await sleep(randomInt(200));
  resume(victim);
  const client = runs[1];
  client.output = '';
  await until(() => /ping data/.test(client.output));
  process.kill(victim.pid, 'SIGKILL');
  for (const run of runs) await run.ended;
  for (const { output } of runs) assert.doesNotMatch(output, /data mismatch|met a bug/);
}

export async function runPrograms() {
  await pingToTheEnd([]);
  await pingToTheEnd(['--loss', '2%', '--reorder', '1%']);
  await stopAndKill();
}

export function deviceHoldings() {
  const residentKiB = readFileSync(`/proc/${device.pid}/status`, 'utf8').match(/^VmRSS:\s+(\d+)/m)[1];
  return { deviceRssMiB: Math.round(residentKiB / 1024), deviceDescriptors: descriptorsOf(device) };
}

/** Returns how many pings were counted. */
export async function endPrograms() {
  keeper.child.stdin.end();
  assert.equal(await keeper.ended, 0, keeper.output);
  namespace.close();
  return pings;
}
