// What connections cost over time, between this process and a child, by path and over UDP.
//
//     node --expose-gc bench/connection-footprint.js [--seconds 60] [--cycles 10000] [--connections 1000]
//
// Memory is the proportional set size, in which a shared page counts half for each side, after a full collection.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { connect, listen } from 'soft-rdma';

const SAMPLES = 5;
const IDLE_MS = 10_000;
const round = (value) => Number(value.toFixed(2));

async function usage() {
  globalThis.gc();
  await sleep(50);
  const mib = /^Pss:\s*(\d+)/m.exec(readFileSync('/proc/self/smaps_rollup', 'utf8'))[1] / 1024;
  return { mib, descriptors: readdirSync('/proc/self/fd').length };
}

async function idleCpuPercent() {
  const before = process.cpuUsage();
  await sleep(IDLE_MS);
  const { user, system } = process.cpuUsage(before);
  return (user + system) / IDLE_MS / 10;
}

/** The child: it echoes, or dawdles over each message, and measures itself when asked. */
async function runListener(place) {
  const listener = await listen(place);
  process.on('message', async (name) => process.send(await { usage, idleCpuPercent }[name]()));
  process.on('disconnect', () => listener.close().then(() => process.exit()));
  process.send(listener.address());
  const serve = async (conn) => {
    const slow = conn.privateData.length > 0;
    for await (const message of conn) await (slow ? sleep(1) : conn.send(message));
  };
  for await (const conn of listener) serve(conn).catch(() => {});
}

async function withListener(place, measure) {
  const child = fork(fileURLToPath(import.meta.url), ['--listen', JSON.stringify(place)]);
  const [address] = await once(child, 'message');
  const both = (probe) => {
    child.send(probe.name);
    return Promise.all([probe(), once(child, 'message').then(([figure]) => figure)]);
  };
  const rows = await measure(address, both);
  child.disconnect();
  await once(child, 'exit');
  return rows;
}

async function row(both) {
  const [caller, listener] = await both(usage);
  return {
    'caller MiB': round(caller.mib),
    'listener MiB': round(listener.mib),
    'caller fds': caller.descriptors,
    'listener fds': listener.descriptors,
  };
}

async function echoed(address) {
  const conn = await connect(address);
  await conn.send('hello');
  await conn.recv();
  return conn;
}

async function outrun(address, both, seconds) {
  const conns = [];
  for (const size of [64, 1 << 20]) {
    const conn = await connect({ ...address, privateData: 'slow' });
    const message = Buffer.alloc(size, 1);
    conns.push(conn);
    void (async () => {
      for (;;) await conn.send(message);
    })().catch(() => {});
  }
  const rows = {};
  for (let sample = 1; sample <= SAMPLES; sample++) {
    await sleep((1000 * seconds) / SAMPLES);
    rows[`${(sample * seconds) / SAMPLES} s`] = await row(both);
  }
  for (const conn of conns) conn.destroy();
  return rows;
}

async function cycle(address, both, cycles) {
  const rows = {};
  for (let done = 1; done <= cycles; done++) {
    await (await echoed(address)).close();
    if (done % Math.ceil(cycles / SAMPLES) === 0) rows[`${done} cycles`] = await row(both);
  }
  return rows;
}

async function hold(address, both, count) {
  const conns = [await echoed(address)];
  const before = await both(usage);
  while (conns.length <= count) conns.push(await echoed(address));
  const after = await both(usage);
  const idle = await both(idleCpuPercent);
  await Promise.all(conns.map((conn) => conn.close()));
  const side = (index) => ({
    'KiB each': round(((after[index].mib - before[index].mib) * 1024) / count),
    'fds each': round((after[index].descriptors - before[index].descriptors) / count),
    'idle CPU of all, %': round(idle[index]),
  });
  return { caller: side(0), listener: side(1) };
}

const { values } = parseArgs({
  options: {
    seconds: { type: 'string', default: '60' },
    cycles: { type: 'string', default: '10000' },
    connections: { type: 'string', default: '1000' },
    listen: { type: 'string' },
  },
});

if (!globalThis.gc) throw new Error('run this with node --expose-gc');
if (values.listen) await runListener(JSON.parse(values.listen));

const places = {
  path: { path: join(tmpdir(), `soft-rdma-${process.pid}.sock`) },
  UDP: { host: '127.0.0.1', port: 0, udpPort: 0 },
};
const works = [
  [`${values.connections} idle connections`, hold, Number(values.connections)],
  ['producers of 64 B and 1 MiB that outrun their consumers', outrun, Number(values.seconds)],
  ['connect, echo and close', cycle, Number(values.cycles)],
];
for (const [title, work, amount] of works.filter((entry) => entry[2] > 0)) {
  for (const [route, place] of Object.entries(places)) {
    console.log(`${route}: ${title}`);
    console.table(await withListener(place, (address, both) => work(address, both, amount)));
  }
}
