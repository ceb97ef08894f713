// `await send` and `for await` on one host, beside what a Node program would otherwise use.
import { runJob } from '../harness/actors.js';
import { onBothCores, summarize, verdict, versusTable } from '../harness/compare.js';
import { MiB } from '../harness/workload.js';

async function measure(row, context) {
  context.progress(row.id);
  const without = context.has('zeromq') ? [] : ['zeromq'];
  const spec = { size: row.size, latency: row.unit === 'µs', without, rounds: context.rounds };
  // Workers and zeromq's I/O threads need a second core, so every contender gets both.
  const results = await runJob('messaging', spec, onBothCores(context));
  const entry = ({ name, samples }) => ({ name, ...summarize(samples) });
  const ours = results.find((result) => result.ours && result.peer === 'process');
  const peers = results.filter((result) => !result.ours && (row.threadsCount || result.peer === 'process'));
  return { ...verdict(row, entry(ours), peers.map(entry)), all: results.map(entry) };
}

const ROWS = [
  { id: 'message-rate', work: '64 B message rate', size: 64, unit: 'M/s', goal: 5, threadsCount: true },
  { id: 'message-latency', work: '64 B latency', size: 64, unit: 'µs', goal: 0.1, threadsCount: true },
  { id: 'message-bandwidth', work: '1 MiB bandwidth', size: MiB, unit: 'GB/s', goal: 2 },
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
