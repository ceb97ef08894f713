// `await send` and `for await` on one host, beside what a Node program would otherwise use.
import { runJob } from '../harness/actors.js';
import { compare, verdict, versusTable } from '../harness/compare.js';
import { MiB } from '../harness/workload.js';
import { MESSENGERS } from '../jobs/messengers.js';

/** Over twice what a run takes. */
const zeromqLimitMs = ({ callers = 0 }) => 12_000 + 300 * callers;

/** About one run of zeromq in ten stalls for good, and is repeated. No other way gets a second try. */
export async function runWay(job, spec, context, triesLeft = 3) {
  if (spec.way !== 'zeromq' || triesLeft === 1) return runJob(job, spec, context);
  try {
    return await runJob(job, spec, { ...context, limitMs: zeromqLimitMs(spec) });
  } catch {
    context.progress('zeromq stalled, so its round is repeated');
    return runWay(job, spec, context, triesLeft - 1);
  }
}

async function measure(row, context) {
  const ways = Object.keys(MESSENGERS).filter((way) => context.has(MESSENGERS[way].needs));
  const [ours, ...peers] = ways.map((way) => ({
    name: way,
    run: (placed) => runWay('messaging', { way, size: row.size, ...row.pace }, placed),
  }));
  // Workers and zeromq's I/O threads need a second core, so every contender gets both.
  const result = await compare({ ...row, ours, peers, sharesCores: true }, context);
  const entries = [result.ours, result.peer, ...result.others];
  const all = ways.map((way) => entries.find(({ name }) => name === way));
  const rivals = all.filter(
    ({ name }) => !MESSENGERS[name].ours && row.beside.includes(MESSENGERS[name].peer),
  );
  return { ...result, ...verdict(row, result.ours, rivals), all };
}

const ANY = ['thread', 'process'];

const ROWS = [
  {
    id: 'message-rate',
    work: '64 B message rate',
    size: 64,
    unit: 'M/s',
    goal: 5,
    beside: ANY,
    pace: { group: 4096, window: 4 },
  },
  {
    id: 'message-latency',
    work: '64 B latency',
    size: 64,
    unit: 'µs',
    goal: 0.1,
    beside: ANY,
    pace: { group: 1, window: 1, latency: true },
  },
  {
    id: 'message-bandwidth',
    work: '1 MiB bandwidth',
    size: MiB,
    unit: 'GB/s',
    goal: 2,
    beside: ['process'],
    pace: { group: 4, window: 4 },
  },
].map((row) => ({ ...row, measure, needs: ['two cores'] }));

export async function* connections(context) {
  const caption =
    'Plain `await send` and `for await` between two processes; every receiver reads every byte. Latency is one ' +
    'way. The bandwidth is set beside the best peer that crosses processes.';
  const table = await versusTable({ id: 'connections', title: 'Connections', caption }, ROWS, context);
  yield table;

  const works = table.rows.filter((row) => !row.error);
  yield {
    kind: 'grid',
    id: 'contenders',
    title: 'Every way to send a message',
    caption: 'The medians behind the table above.',
    columns: works.map(({ work, unit }) => ({ label: work, unit })),
    rows: (works[0]?.all ?? []).map(({ name }, index) => ({
      label: name,
      cells: works.map(({ all }) => ({ value: all[index].median })),
    })),
  };
}
