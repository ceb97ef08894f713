// Interleaved rounds of ours and its peers, and the rows that come of them.
import { runJob } from './actors.js';

/** No cache line takes this long between two cores that are both ours. */
const BUSY_NS = 1000;

/** Each turns messages a second into a figure. */
export const UNITS = {
  'M/s': (rate) => rate / 1e6,
  'GB/s': (rate, size) => (rate * size) / 1e9,
  µs: (rate) => 1e6 / rate,
};

export const isTime = (unit) => unit === 'µs';

export function summarize(samples) {
  const sorted = samples.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  const median = (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
  return { median, min: sorted[0], max: sorted.at(-1), samples };
}

/** A contender that runs bench/jobs/traffic.js. */
export function traffic(spec, name = 'soft-rdma') {
  return { name, run: (context) => runJob('traffic', spec, context) };
}

/** `items`, starting from another one in each round, so that none always goes first. */
export function inTurn(items, round) {
  const first = round % items.length;
  return [...items.slice(first), ...items.slice(0, first)];
}

/** The same context, with each process free to use either core. */
export function onBothCores(context) {
  return { ...context, cpus: context.cpus.map(() => context.cpus.join()) };
}

/** A row: ours beside the best of the peers. For times the ratio is best below 1 and the goal is a ceiling. */
export function verdict({ id, work, unit, goal, floor, note }, ours, peers) {
  const ranked = peers.toSorted((a, b) => (isTime(unit) ? a.median - b.median : b.median - a.median));
  const [peer, ...others] = ranked;
  const ratio = ours.median / peer.median;
  const reaches = (mark) => mark && (isTime(unit) ? ratio <= mark : ratio >= mark);
  const marks = { goal, met: reaches(goal), floor, floorMet: reaches(floor) };
  return { id, work, unit, ours, peer, others, ratio, ...marks, note };
}

/** Runs the contenders of one row, `{ ours, peers }`, in turn for some rounds. */
export async function compare(row, context) {
  const contenders = [row.ours, ...row.peers];
  const results = new Map(contenders.map((contender) => [contender, []]));
  const coreNs = [];
  const placed = row.sharesCores ? onBothCores(context) : context;
  for (let round = 0; round < context.rounds; round++) {
    context.progress(`${row.id}, round ${round + 1} of ${context.rounds}`);
    coreNs.push(await runJob('core-latency', {}, context));
    for (const contender of inTurn(contenders, round)) {
      const result = await contender.run(placed).catch((error) => {
        throw new Error(`${contender.name}: ${error.message}`);
      });
      results.get(contender).push(result);
    }
  }
  if (Math.max(...coreNs) > BUSY_NS)
    context.note('Something else was using the cores; rerun on a quiet machine.');
  const [ours, ...peers] = contenders.map((contender) => ({
    name: contender.name,
    setting: contender.setting,
    ...summarize(results.get(contender).map(({ rate }) => UNITS[row.unit](rate, row.size))),
  }));
  const note = row.describe?.(results.get(row.ours));
  return { ...verdict({ note, ...row }, ours, peers), coreNs: summarize(coreNs) };
}

/** What `measure` gives, or `{ error }`: one failure does not cost the rest of the run. */
export async function attempt(id, context, measure) {
  try {
    return await measure();
  } catch (error) {
    context.fail(`${id}: ${error.message}`);
    return { error: error.message };
  }
}

/** A table of the rows that the filter selects. A row is measured by `compare`, unless it has its own `measure`. */
export async function versusTable(table, rows, context) {
  const measured = [];
  for (const row of rows.filter(({ id }) => context.selects(id))) {
    if (row.needs?.some((need) => !context.has(need))) continue;
    const result = await attempt(row.id, context, () => (row.measure ?? compare)(row, context));
    measured.push({ id: row.id, work: row.work, ...result });
  }
  return { kind: 'versus', ...table, rows: measured };
}
