// Usage: node terminate-workers.js COUNT with|without
// Terminates Workers in mid-transfer, and prints what they left behind. `with` loads the addon here too.
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { descriptorsOf, segmentsOf } from './inspect.js';
import { startFlow, startPeer } from './peer.js';

const [count, how] = process.argv.slice(2);
const device = { address: '127.0.0.1', udp_port: 0 };
if (how === 'with') await import('soft-rdma');

async function terminatePair(round) {
  const pair = [startPeer('worker', { device }), startPeer('worker', { device })];
  // The longest copies use the second core, whose thread all Workers share.
  const [number] = await startFlow(
    ...pair,
    { route: round % 3 === 2 ? 'udp' : 'host' },
    round % 3 === 1 ? 2 ** 24 : 4096,
  );
  await pair[0].awaitFlow(number, 20);
  const codes = await Promise.all(pair.map((peer) => sleep(10 * Math.random()).then(peer.kill)));
  return codes.filter((code) => code === 1).length;
}

await terminatePair(2);
const before = descriptorsOf(process);
let terminated = 0;
for (let round = 1; round <= count / 2; round++) terminated += await terminatePair(round);
console.log(
  JSON.stringify({
    terminated,
    loaded: Object.keys(createRequire(import.meta.url).cache).some((file) => file.endsWith('.node')),
    descriptors: descriptorsOf(process) - before,
    segments: segmentsOf(process).length,
  }),
);
