// Interleaved rounds of ours and its peers, and the rows that come of them.
import { runJob, startProcess, TIME_LIMIT_MS } from './actors.js';

/** No cache line takes this long between two cores that are both ours. */
const BUSY_NS = 1000;

/** A line crosses between cores that share a cache in well under this time, and between others in well over. */
const NEAR_NS = 130;

/** Each turns messages a second into a figure. */
export const UNITS = {
  'k/s': (rate) => rate / 1e3,
  'M/s': (rate) => rate / 1e6,
  'GB/s': (rate, size) => (rate * size) / 1e9,
  'MB/s': (rate, size) => (rate * size) / 1e6,
  µs: (rate) => 1e6 / rate,
};

export const isTime = (unit) => unit === 'µs';

export function summarize(samples) {
  const sorted = samples.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  const median = (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
  return { median, min: sorted[0], max: sorted.at(-1), samples };
}

/** What a row's processes may take, which all its rounds share. */
const rowLimitMs = ({ rounds }) => (rounds + 2) * TIME_LIMIT_MS;

/** A contender that runs bench/jobs/traffic.js: once with `run`, or with `open` for many rounds in the same processes. */
export function traffic(spec, name = 'soft-rdma') {
  return {
    name,
    run: (context) => runJob('traffic', spec, context),
    async open(context) {
      const { cpus, node, timing } = context;
      const limitMs = rowLimitMs(context);
      const actor = startProcess('traffic', cpus[0], node, limitMs);
      // If it has died, the call that met that has said so.
      const close = () => actor.call('end').then(actor.stop, actor.stop);
      await actor.call('begin', { cpus, timing, limitMs, ...spec }).catch(async (error) => {
        await close();
        throw error;
      });
      return { run: () => actor.call('round'), close };
    },
  };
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

/** The median ratio of rounds that ran side by side: all, or those in which the cores stayed in one `place`. */
function pairedRatio(ours, peer, place) {
  const ratios = ours.samples
    .map((sample, round) => sample / peer.samples[round])
    .filter((_, round) => !place || (ours.places?.[round] === place && peer.places?.[round] === place));
  return ratios.length > 0 ? { ratio: summarize(ratios).median, pairs: ratios.length } : undefined;
}

/**
 * A row: ours beside the best of the peers. For times the ratio is best below 1 and the goal is a ceiling. A row
 * with a `nearGoal` is judged apart for near and distant cores.
 */
export function verdict({ id, work, unit, goal, nearGoal, note }, ours, peers) {
  const hardestFirst = (a, b) => (isTime(unit) ? b.ratio - a.ratio : a.ratio - b.ratio);
  const ranked = (place) =>
    peers
      .map((peer) => ({ peer, ...pairedRatio(ours, peer, place) }))
      .filter(({ pairs }) => pairs > 0)
      .toSorted(hardestFirst);
  const reaches = (ratio, mark) => mark && (isTime(unit) ? ratio <= mark : ratio >= mark);
  const at = (place, mark) => {
    const [{ ratio, pairs } = {}] = ranked(place);
    return pairs && { ratio, pairs, met: reaches(ratio, mark) };
  };
  const [{ peer, ratio }, ...rest] = ranked();
  const [near, distant] = [at('near', nearGoal ?? goal), at('distant', goal)];
  const apart = nearGoal === undefined ? [] : [near, distant].filter(Boolean);
  const met = apart.length > 0 ? apart.every((place) => place.met) : reaches(ratio, goal);
  const others = rest.map((other) => other.peer);
  return { id, work, unit, ours, peer, others, ratio, near, distant, goal, nearGoal, met, note };
}

/** Where the cores lay during a run, from the probes before and after it. */
function placeOf(probesNs) {
  if (probesNs.every((ns) => ns < NEAR_NS)) return 'near';
  return probesNs.every((ns) => ns >= NEAR_NS) ? 'distant' : 'moved';
}

const blaming = ({ name }, promise) =>
  promise.catch((error) => {
    throw new Error(`${name}: ${error.message}`);
  });

/** Each contender's result in each round, with its `coreNs` before and after. */
async function runRounds(row, contenders, context) {
  const placed = row.sharesCores ? onBothCores(context) : context;
  const cores = startProcess('core-latency', context.cpus[0], context.node, rowLimitMs(context));
  const entrants = [];
  try {
    await cores.call('start', context.cpus[1]);
    for (const contender of contenders) {
      const opened = contender.open && (await blaming(contender, contender.open(placed)));
      entrants.push({ name: contender.name, run: () => contender.run(placed), ...opened, results: [] });
    }
    let before = await cores.call('probe');
    for (let round = 0; round < context.rounds; round++) {
      for (const entrant of inTurn(entrants, round)) {
        const result = await blaming(entrant, entrant.run());
        const after = await cores.call('probe');
        entrant.results.push({ ...result, coreNs: [before, after] });
        before = after;
      }
    }
    return entrants.map(({ results }) => results);
  } finally {
    await Promise.all([cores.stop(), ...entrants.map(({ close }) => close?.())]);
  }
}

/** Runs the contenders of one row, `{ ours, peers }`, in turn for some rounds. */
export async function compare(row, context) {
  const contenders = [row.ours, ...row.peers];
  context.progress(row.id);
  const results = await runRounds(row, contenders, context);
  const coreNs = summarize(results.flat().flatMap((result) => result.coreNs));
  if (coreNs.max > BUSY_NS) context.note('Something else was using the cores; rerun on a quiet machine.');
  const [ours, ...peers] = contenders.map(({ name, setting }, index) => ({
    name,
    setting,
    ...summarize(results[index].map(({ rate }) => UNITS[row.unit](rate, row.size))),
    places: results[index].map((result) => placeOf(result.coreNs)),
  }));
  const [own] = results;
  const total = (end) => own.reduce((sum, result) => sum + result.collectionsByEnd[end], 0);
  const collections = own[0].collectionsByEnd?.map((_, end) => total(end));
  return { ...verdict({ note: row.describe?.(own), ...row }, ours, peers), collections, coreNs };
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
