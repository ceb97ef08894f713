// What connections cost in memory, descriptors and idle CPU, and whether that stays flat.
import { setTimeout as sleep } from 'node:timers/promises';
import { startProcess } from '../harness/actors.js';
import { attempt } from '../harness/compare.js';
import { KiB, MiB, withSocketPath } from '../harness/workload.js';

const FULL = {
  connections: 1000,
  idleSeconds: 10,
  seconds: 60,
  cycles: 10_000,
  requests: 20_000,
  forgeries: 100,
};
const QUICK = { connections: 50, idleSeconds: 0.5, seconds: 2, cycles: 100, requests: 500, forgeries: 10 };
const STAGES = 5;
const LIMIT_MS = 600_000;

const PLACES = {
  path: (path) => ({ path }),
  TCP: () => ({ host: '127.0.0.1', port: 0 }),
  UDP: () => ({ host: '127.0.0.1', port: 0, udpPort: 0 }),
};
const EITHER = Object.keys(PLACES);

const number = (value) => value.toLocaleString('en-US');

/** Gives `work` a call to the caller, and one to both ends. */
function withEnds(route, { cpus, node }, work) {
  return withSocketPath(async (path) => {
    const ends = [cpus[0], cpus.at(-1)].map((cpu) => startProcess('footprint', cpu, node, LIMIT_MS));
    const [caller, listener] = ends;
    try {
      const address = await listener.call('open', PLACES[route](path));
      return await work(
        (name, count) => caller.call(name, address, count),
        (...args) => Promise.all(ends.map((end) => end.call(...args))),
      );
    } finally {
      for (const end of ends) await end.stop();
    }
  });
}

async function hold(call, both, { connections, idleSeconds }) {
  await call('hold', 1);
  const before = await both('usage');
  await call('hold', connections);
  const after = await both('usage');
  const idle = await both('idleCpu', idleSeconds);
  return ['caller', 'listener'].map((end, index) => {
    const each = (key) => (after[index][key] - before[index][key]) / connections;
    return [end, [each('bytes') / KiB, each('descriptors'), (idle[index] * 1e6) / connections]];
  });
}

/** The usage of both ends after each fifth of the work. */
async function stages(both, step) {
  const usages = [];
  for (let stage = 0; stage < STAGES; stage++) {
    await step();
    usages.push(await both('usage'));
  }
  return ['caller', 'listener'].map((end, index) => {
    const own = usages.map((usage) => usage[index]);
    return [end, [...own.map(({ bytes }) => bytes / MiB), own[0].descriptors, own.at(-1).descriptors]];
  });
}

async function outrun(call, both, { seconds }) {
  await call('outrun');
  return stages(both, () => sleep((1000 * seconds) / STAGES));
}

/** Afterwards an honest caller must still be served. */
const abuse = (name, key) => async (call, both, sizes) => {
  const [, listener] = await stages(both, () => call(name, sizes[key] / STAGES));
  await call('cycle', 1);
  return [listener];
};

const cycle = (call, both, { cycles }) => stages(both, () => call('cycle', cycles / STAGES));

function tablesFor(sizes) {
  return [
    {
      id: 'idle-connections',
      title: 'Idle connections',
      caption: `The cost of each of ${number(sizes.connections)} connections that have echoed one message.`,
      columns: [
        { label: 'Memory', unit: 'KiB' },
        { label: 'Descriptors', unit: 'count' },
        { label: 'Idle CPU', unit: 'µs a second' },
      ],
      works: [['Idle', EITHER, hold]],
    },
    {
      id: 'flat-memory',
      title: 'Memory over time',
      caption:
        'The memory of the whole process after each fifth of the work, and its descriptors. Memory is measured after a ' +
        'full collection, without mapped files; a page that both ends share counts half for each.',
      columns: [
        ...Array.from({ length: STAGES }, (_, stage) => ({ label: `${stage + 1}/${STAGES}`, unit: 'MiB' })),
        { label: 'Descriptors', unit: `1/${STAGES}` },
        { label: 'Descriptors', unit: `${STAGES}/${STAGES}` },
      ],
      works: [
        [`Producers outrun consumers for ${sizes.seconds} s`, EITHER, outrun],
        [`${number(sizes.cycles)} cycles of connect and close`, EITHER, cycle],
        [`${number(sizes.requests)} half-open requests`, ['UDP'], abuse('flood', 'requests')],
        [`${sizes.forgeries} connections with forged lengths`, ['UDP'], abuse('forge', 'forgeries')],
      ],
    },
  ];
}

async function rowsOf(table, label, route, work, context) {
  const id = `${table.id}: ${label}`;
  if (!context.selects(id)) return [];
  context.progress(id);
  const ends = await attempt(id, context, () => withEnds(route, context, work));
  if (ends.error) return [{ label, cells: table.columns.map(() => ends) }];
  return ends.map(([end, values]) => ({
    label: `${label}, ${end}`,
    cells: values.map((value) => ({ value })),
  }));
}

export async function* footprint(context) {
  const sizes = context.quick ? QUICK : FULL;
  for (const { works, ...table } of tablesFor(sizes)) {
    const rows = [];
    for (const [name, routes, work] of works) {
      for (const route of routes) {
        const measured = rowsOf(
          table,
          `${name}, ${route}`,
          route,
          (...calls) => work(...calls, sizes),
          context,
        );
        // These mostly sleep, and only their memory is measured, so their routes run side by side.
        rows.push(work === outrun ? measured : await measured);
      }
      await Promise.all(rows);
    }
    yield { kind: 'grid', ...table, rows: (await Promise.all(rows)).flat() };
  }
}
