// The copy core, in one thread.
import { attempt, compare, verdict, versusTable } from '../harness/compare.js';
import { cacheShareName, GiB, KiB, MiB, sizeName } from '../harness/workload.js';
import { bandwidth, besideBufferCopy, besideUcx, race } from './beside.js';

const MODES = ['adaptive', 'memcpy', 'cacheless'];
const ADAPTIVE_GOAL = 0.9;

async function withoutGarbage(row, context) {
  const result = await compare(row, context);
  return { ...result, met: result.met && result.collections.every((count) => count === 0) };
}

const SMALL_WRITE = { route: 'self', op: 'RDMA_WRITE', size: 64 };

const ROWS = [
  besideBufferCopy('spread', '1 MiB WRITEs, from 1 GiB into 1 GiB', MiB, GiB, GiB, 1.3),
  besideBufferCopy('hot-source', '1 MiB WRITEs, from one hot source into 1 GiB', MiB, MiB, GiB),
  besideBufferCopy('large', '64 MiB WRITEs, from 256 MiB into 256 MiB', 64 * MiB, 256 * MiB, 256 * MiB),
  {
    ...besideBufferCopy(
      'large-two-cores',
      '64 MiB WRITEs, with a second core free',
      64 * MiB,
      256 * MiB,
      256 * MiB,
    ),
    sharesCores: true,
    needs: ['two cores'],
  },
  besideBufferCopy('in-cache', '64 KiB WRITEs, in cache', 64 * KiB, 64 * KiB, 64 * KiB, 0.9),
  besideUcx('small-write', '64 B signaled WRITEs, lists of 32', SMALL_WRITE, 1, { measure: withoutGarbage }),
];

const halves = (bytes) => ({ sourceBytes: bytes / 2, destinationBytes: bytes / 2 });

async function modes(context) {
  const sizes = context.quick ? [4 * KiB, MiB] : [4 * KiB, 64 * KiB, MiB, 64 * MiB];
  const shares = context.quick ? [1 / 8, 8] : [1 / 8, 1 / 2, 1, 2, 8, 32];
  const rows = [];
  for (const size of sizes) {
    for (const share of shares) {
      const workingSet = context.machine.cacheBytes * share;
      const id = `modes ${sizeName(size)} ${cacheShareName(share)}x`;
      if (workingSet < 2 * size || !context.selects(id)) continue;
      const result = await attempt(id, context, async () => {
        const spec = { size, ...halves(workingSet), ways: MODES };
        const [ours, ...fixed] = await race(id, spec, context, 1 / 12, bandwidth(size));
        return {
          ...verdict({ id, unit: 'GB/s', goal: ADAPTIVE_GOAL }, ours, fixed),
          modes: [ours, ...fixed],
        };
      });
      rows.push({ id, size, share, ...result, work: `${sizeName(size)}, ${cacheShareName(share)} × cache` });
    }
  }
  const caption =
    'GB/s. The working set is sources and destinations together, half each, and both are walked. The ratio is ' +
    'adaptive to the better fixed mode.';
  return { kind: 'modes', id: 'modes', title: 'Copy modes by message size and working set', caption, rows };
}

async function hotTable(context) {
  const { cacheBytes } = context.machine;
  const ways = ['none', ...MODES, 'Buffer.copy'];
  const tableBytes = 2 ** Math.floor(Math.log2(cacheBytes / 8));
  const burst = Math.ceil(cacheBytes / MiB);
  const cases = [
    ['hot-table hot-source', 'from one hot source', MiB],
    ['hot-table walked-source', 'from walked sources', 8 * cacheBytes],
  ];
  const rows = [];
  for (const [id, label, sourceBytes] of cases.filter(([name]) => context.selects(name))) {
    const spec = { size: MiB, sourceBytes, destinationBytes: 8 * cacheBytes, ways, tableBytes, burst };
    const result = await attempt(id, context, () => race(id, spec, context, 1 / 8, Number));
    rows.push({
      id,
      label,
      cells: ways.map((_, i) => (result.error ? result : { value: result[i].median })),
    });
  }
  const caption =
    `The time of each dependent read of a ${sizeName(tableBytes)} table, which the thread reads through ` +
    `after every ${burst} WRITEs of 1 MiB into ${sizeName(8 * cacheBytes)}. Lower is better.`;
  const columns = ['no copies', ...ways.slice(1)].map((label) => ({ label, unit: 'ns' }));
  return { kind: 'grid', id: 'hot-table', title: 'What copying does to a hot table', caption, columns, rows };
}

export async function* copy(context) {
  const caption =
    'Buffer.copy, which is the C library’s memmove, works on the same addresses. UCX puts between two processes, ' +
    'singly.';
  yield versusTable({ id: 'copy', title: 'In one thread', caption }, ROWS, context);
  yield modes(context);
  yield hotTable(context);
}
