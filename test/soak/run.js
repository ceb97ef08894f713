// Usage: npm run soak -- [SECONDS]
// Runs all routes at once through one device, with loss, stopped peers, kills and reconnects, and beside them programs
// under `soft-rdma run`. Ten minutes by default. It needs rdmacm-utils, ibverbs-providers and a network namespace.
import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { holdings } from '../host/routines.js';
import { LANES, lossyPeer, lossySide, openFlow, tally } from './lanes.js';
import { deviceHoldings, endPrograms } from './programs.js';

const [seconds = '600'] = process.argv.slice(2);
if (!(Number(seconds) > 0)) throw new RangeError(`SECONDS is ${seconds}; it must be a number above 0`);
const STALL_MS = 180_000;
/** How far the floor of each measure may rise from the middle third of the run to the last. */
const ALLOWED_RISE = {
  heapMiB: 2,
  externalMiB: 4,
  rssMiB: 32,
  descriptors: 2,
  segments: 4,
  deviceRssMiB: 32,
  deviceDescriptors: 2,
};

const folder = mkdtempSync(join(tmpdir(), 'soft-rdma-soak-'));
process.on('exit', () => rmSync(folder, { recursive: true }));
const hub = lossySide();
const steadyPeer = await lossyPeer('process');
// These last for the whole run, so that what a queue pair gathers shows too.
const steadyFlows = await Promise.all(['host', 'udp'].map((route) => openFlow(hub, steadyPeer, route)));

async function watched(name, work) {
  const watchdog = setTimeout(() => assert.fail(`${name} has stalled`), STALL_MS);
  await work;
  clearTimeout(watchdog);
}

async function measure() {
  const held = await holdings();
  const { heapUsed, external, rss } = process.memoryUsage();
  const [heapMiB, externalMiB, rssMiB] = [heapUsed, external, rss].map(
    (bytes) => +(bytes / 2 ** 20).toFixed(1),
  );
  return { heapMiB, externalMiB, rssMiB, ...held, ...deviceHoldings() };
}

const samples = [];
while (process.uptime() < Number(seconds) || samples.length < 3) {
  await Promise.all([
    ...Object.entries(LANES).map(([name, lane]) => watched(`the lane "${name}"`, lane({ hub, folder }))),
    ...steadyFlows.map((flow) => watched('a steady flow', flow.advance(100))),
  ]);
  samples.push(await measure());
  console.log(`${Math.round(process.uptime())} s`, JSON.stringify(samples.at(-1)));
}
await Promise.all(steadyFlows.map((flow) => flow.end()));
await steadyPeer.kill();
const { timeouts, resent_packets } = hub.counters();
hub.close();
console.log({ ...tally, pings: await endPrograms(), timeouts, resent_packets });

const third = Math.floor(samples.length / 3);
for (const [name, allowed] of Object.entries(ALLOWED_RISE)) {
  const floor = (part) => Math.min(...part.map((sample) => sample[name]));
  const [early, late] = [floor(samples.slice(third, -third)), floor(samples.slice(-third))];
  assert(late - early <= allowed, `${name} rose from ${early} to ${late}`);
}
console.log('No completion was lost or doubled, and memory stayed flat.');
