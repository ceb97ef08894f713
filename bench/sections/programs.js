// Unmodified programs under `soft-rdma run`.
import { attempt, summarize, versusTable } from '../harness/compare.js';
import { openLoopbackNamespace } from '../harness/namespace.js';
import { isInstalled, runPair } from '../harness/programs.js';
import { KiB, MiB, sizeName } from '../harness/workload.js';

const UCX_PERFTEST = process.env.UCX_PERFTEST ?? 'ucx_perftest';
const NO_NAMESPACE =
  'No network namespace could be made, so the programs, which listen everywhere, are left out.';
const NO_PERFTEST = 'perftest is missing, so its rows are left out. Install perftest and ibverbs-providers.';

/** The programs count messages and not time: about a second's worth, or with --quick a tenth. */
const countOf = (size, { quick }) => Math.ceil(1 / (2e-6 + size / 5e9) / (quick ? 10 : 1));

function ucx(name, size, env, onDevice) {
  return {
    name,
    async run(context) {
      const count = countOf(size, context);
      const client = [
        UCX_PERFTEST,
        '127.0.0.1',
        '-f',
        '-v',
        '-t',
        'tag_bw',
        '-s',
        size,
        '-n',
        count,
        '-w',
        count >> 3,
      ];
      const lines = (await runPair({ server: [UCX_PERFTEST], client, env, onDevice }, context))
        .trim()
        .split('\n');
      const column = lines
        .find((line) => line.startsWith('iterations'))
        .split(',')
        .indexOf('overall_mr');
      return { rate: Number(lines.at(-1).split(',')[column]) };
    },
  };
}

const UCX_ROWS = [64, 64 * KiB, MiB].map((size) => ({
  id: `run ucx ${size}`,
  work: `tag_bw, ${sizeName(size)}`,
  unit: size < KiB ? 'M/s' : 'GB/s',
  size,
  goal: 2,
  needs: ['ucx', 'two cores'],
  ours: ucx('soft-rdma run', size, { UCX_TLS: 'rc_verbs,ud_verbs', UCX_NET_DEVICES: 'rxe0:1' }, true),
  peers: [ucx('UCX on TCP', size, { UCX_TLS: 'tcp', UCX_NET_DEVICES: 'lo' }, false)],
}));

/** The numbers of perftest's one line of results. */
async function perftest(program, size, count, context) {
  const server = [program, '-F', '-s', size, '-n', count];
  const words = program.endsWith('bw') ? [...server, '--report_gbits'] : server;
  const output = await runPair({ server: words, client: [...words, '127.0.0.1'], onDevice: true }, context);
  return /^ \d+ .*/m.exec(output)[0].trim().split(/\s+/).map(Number);
}

const bandwidth = (program, size) => ({
  program,
  size,
  measure: async (context) => [(await perftest(program, size, countOf(size, context), context))[3] / 8],
});

const latency = (program) => ({
  program,
  size: 64,
  measure: async (context) =>
    (await perftest(program, 64, context.quick ? 1000 : 20_000, context)).slice(4, 6),
});

const PERFTEST_TABLES = [
  {
    id: 'run-bandwidth',
    title: 'perftest bandwidth',
    caption: 'The goal is 6 GB/s.',
    figures: ['Bandwidth'],
    unit: 'GB/s',
    rows: ['ib_write_bw', 'ib_read_bw', 'ib_send_bw'].flatMap((name) =>
      [64 * KiB, MiB].map((size) => bandwidth(name, size)),
    ),
  },
  {
    id: 'run-latency',
    title: 'perftest latency',
    caption: 'One way. The goal is a median of at most 10 µs, and a mean under 20.',
    figures: ['Median', 'Mean'],
    unit: 'µs',
    rows: ['ib_write_lat', 'ib_send_lat'].map(latency),
  },
];

/** For each figure: its median over the rounds, and the lowest and highest. */
async function gridOf({ figures, unit, rows, ...table }, context) {
  const columns = figures.flatMap((name) => [name, 'lowest', 'highest'].map((label) => ({ label, unit })));
  const measured = [];
  for (const { program, size, measure } of rows) {
    const id = `run ${program} ${size}`;
    if (!context.selects(id)) continue;
    context.progress(id);
    const cells = await attempt(id, context, async () => {
      const rounds = [];
      while (rounds.length < context.rounds) rounds.push(await measure(context));
      const summaries = figures.map((_, index) => summarize(rounds.map((round) => round[index])));
      return summaries.flatMap(({ median, min, max }) => [median, min, max].map((value) => ({ value })));
    });
    measured.push({
      label: `${program}, ${sizeName(size)}`,
      cells: cells.error ? columns.map(() => cells) : cells,
    });
  }
  return { kind: 'grid', ...table, columns, rows: measured };
}

export async function* programs(given) {
  const namespace = await openLoopbackNamespace();
  if (!namespace) return given.note(NO_NAMESPACE);
  const context = { ...given, launcher: namespace.launcher };
  try {
    const caption =
      'The same ucx_perftest on our device and on TCP. Its two ends, and the device, share two cores.';
    yield versusTable({ id: 'run-ucx', title: 'UCX under soft-rdma run', caption }, UCX_ROWS, context);
    if (!isInstalled('ib_write_bw')) return context.note(NO_PERFTEST);
    for (const table of PERFTEST_TABLES) yield gridOf(table, context);
  } finally {
    namespace.close();
  }
}
