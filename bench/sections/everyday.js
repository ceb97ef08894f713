// Connections under the loads of real services: sparse, mixed, crowded, and in a process with a heap.
import { runJob } from '../harness/actors.js';
import { compare, versusTable } from '../harness/compare.js';
import { payloads } from '../harness/payloads.js';
import { KiB, MiB, sizeName } from '../harness/workload.js';
import { SERVICES } from '../jobs/services.js';
import { runWay } from './connections.js';

const PROCESSES = ['Unix socket', 'zeromq'];
const ANY = ['postMessage', ...PROCESSES];
const HEAP_BYTES = 250e6;
const number = (value) => value.toLocaleString('en-US');

/** Rows that show different figures of one load share its runs: by load and way, a result for each round. */
const results = new Map();

function contender(way, row) {
  const { figure = 'rate', oneCore, spec } = row;
  const key = JSON.stringify([way, spec, oneCore]);
  const runs = results.get(key) ?? results.set(key, []).get(key);
  let round = 0;
  async function run(context) {
    const cpus = oneCore ? [context.cpus[0], context.cpus[0]] : context.cpus;
    const quick = context.quick ? row.quickSpec : {};
    const result = (runs[round++] ??= await runWay(
      'everyday',
      { way, ...spec, ...quick },
      { ...context, cpus },
    ));
    return figure === 'rate' ? result : { rate: 1e6 / result[figure] };
  }
  return { name: way, run };
}

/** Workers and zeromq's I/O threads need a second core, so every contender gets both. */
function measure(row, context) {
  const { way = 'soft-rdma', beside } = row;
  const peers = beside
    .filter((peer) => context.has(SERVICES[peer].needs))
    .map((peer) => contender(peer, row));
  return compare({ ...row, ours: contender(way, row), peers, sharesCores: !row.oneCore }, context);
}

const PACED_FIGURES = { cpu: 'CPU of both ends', p99: 'p99 round trip', delay: 'p99 event-loop delay' };
const paced = [100, 1000, 20_000].flatMap((perSecond) =>
  Object.entries(PACED_FIGURES).map(([figure, label]) => ({
    id: `echo-${perSecond}/s-${figure}`,
    work: `${number(perSecond)} echoes a second: ${label}`,
    spec: { load: 'paced', perSecond },
    figure,
    unit: 'µs',
    goal: 1.1,
    beside: ANY,
  })),
);

const pacedMixed = [100, 1000].map((perSecond) => ({
  id: `echo-mixed-${perSecond}/s-cpu`,
  work: `${number(perSecond)} mixed echoes a second: CPU of both ends`,
  spec: { load: 'paced', perSecond, size: 'mixed' },
  figure: 'cpu',
  unit: 'µs',
  goal: 1,
  beside: PROCESSES,
}));

function flood(id, work, size, goal, more) {
  const sizes = payloads(size).map(({ length }) => length);
  const mean = sizes.reduce((sum, each) => sum + each) / sizes.length;
  const group = sizes.length * Math.min(4096, Math.ceil((4 * MiB) / mean / sizes.length));
  const spec = { load: 'flood', size, group, heapBytes: more?.heapBytes };
  return { id, work, spec, size: mean, unit: 'GB/s', goal, beside: PROCESSES, ...more };
}

const describe = (own) => `${Math.max(...own.map((run) => run.fullCollections))} full collections`;

const intoHeap = [MiB, 'mixed'].flatMap((size) => {
  const [id, name] = size === MiB ? ['1m', '1 MiB'] : ['mixed', 'Mixed sizes'];
  const more = { heapBytes: HEAP_BYTES, describe };
  return [
    flood(`heap-${id}`, `${name} into a 250 MB heap`, size, 2, more),
    flood(`heap-${id}-reuse`, `${name} into a 250 MB heap, with \`reuse\``, size, 4, {
      ...more,
      way: 'soft-rdma with reuse',
    }),
  ];
});

const crowds = [24, 64].map((callers) => ({
  id: `callers-${callers}`,
  work: `${callers} processes calling one`,
  spec: { load: 'crowd', callers },
  quickSpec: { callers: callers / 8 },
  unit: 'k/s',
  goal: 1.5,
  beside: PROCESSES,
}));

const oneCore = ['median', 'p99'].map((figure) => ({
  id: `one-core-${figure}`,
  work: `Both ends on one core: ${figure} round trip`,
  spec: { load: 'roundTrips' },
  figure,
  oneCore: true,
  unit: 'µs',
  goal: 1,
  beside: ANY,
}));

const churn = [0, 10_000].map((open) => ({
  id: `connect-${open}-open`,
  work: `Connect, echo and close, with ${number(open)} open`,
  spec: { load: 'churn', open },
  quickSpec: { open: open / 50 },
  unit: 'µs',
  goal: 3,
  beside: ['Unix socket'],
}));

const pool = (name, spec, setting) => ({ name, setting, run: (context) => runJob('pool', spec, context) });

const WORKER_POOL = {
  id: 'worker-pool',
  work: 'The worker pool of the examples, mixed sizes',
  unit: 'k/s',
  goal: 1.5,
  ours: pool('soft-rdma', { pool: 'example' }),
  peers: [1, 4].map((count) =>
    pool(
      'piscina',
      { pool: 'piscina', concurrentTasksPerWorker: count },
      `${count} at a time for each Worker`,
    ),
  ),
  sharesCores: true,
  needs: ['two cores', 'birpc and piscina'],
};

const ROWS = [
  ...paced,
  ...pacedMixed,
  flood('flat-64', '64 B flat out', 64, 10, { unit: 'M/s', beside: ANY }),
  ...[4, 24, 64].map((count) => flood(`flat-${count}k`, `${sizeName(count * KiB)} flat out`, count * KiB, 3)),
  ...intoHeap,
  ...crowds,
  ...oneCore,
  ...churn,
].map((row) => ({ ...row, measure, needs: ['two cores'] }));

export async function* everyday(context) {
  const caption =
    'Default settings, and receivers that read every byte. The peer is the best of a Unix socket with length framing, ' +
    'zeromq and, in the rows of 300 B echoes, 64 B and one core, `postMessage` to a Worker. CPU is for each echo. ' +
    'Mixed sizes run from 100 B to 2 MB, evenly by their logarithm. The event-loop delay includes its 1 ms timer.';
  const table = { id: 'everyday', title: 'Connections under everyday load', caption };
  yield versusTable(table, [...ROWS, WORKER_POOL], context);
}
