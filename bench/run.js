// npm run bench. docs/performance.md has the method.
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { runJob } from './harness/actors.js';
import { canMakeLink, LINK_MISSING } from './harness/lossy-link.js';
import { UCX_MISSING, ucxVersion } from './harness/ucx.js';
import { reportWriter } from './report/docs.js';
import { renderMachine, renderNotes, renderTable } from './report/tables.js';
import { connections } from './sections/connections.js';
import { copy } from './sections/copy.js';
import { everyday } from './sections/everyday.js';
import { footprint } from './sections/footprint.js';
import { loss } from './sections/loss.js';
import { network } from './sections/network.js';
import { programs } from './sections/programs.js';
import { sweep } from './sections/sweep.js';
import { mixed, table } from './sections/table.js';

const SECTIONS = { table, mixed, loss, connections, everyday, network, footprint, programs, copy, sweep };

const USAGE = `Usage: npm run bench -- [${Object.keys(SECTIONS).join('] [')}] [options]

  --only TEXT    only the rows whose id holds every word of TEXT; may be repeated
  --quick        one short round, and fewer sizes
  --rounds N     rounds of each comparison (default 5)
  --json         print the results as JSON (use npm run -s bench)
  --node PATH    measure under this Node
  --report       replace the figures and charts of the sections that were run, in docs/
  --docs DIR     the folder that --report writes to, in place of docs/
  --from FILE    measure nothing, and take the results from a saved --json file

Progress goes to stderr and shows each row's id. UCX_PERFTEST names ucx_perftest if it is not on PATH.`;

const OPTIONS = {
  only: { type: 'string', multiple: true },
  quick: { type: 'boolean', default: false },
  rounds: { type: 'string' },
  json: { type: 'boolean' },
  node: { type: 'string' },
  report: { type: 'boolean' },
  docs: { type: 'string', default: fileURLToPath(new URL('../docs', import.meta.url)) },
  from: { type: 'string' },
  help: { type: 'boolean', short: 'h' },
};

const TIMING = { warmSeconds: 0.5, seconds: 0.3 };
const QUICK_TIMING = { warmSeconds: 0.3, seconds: 0.08 };

function readArguments() {
  const { values, positionals } = parseArgs({ options: OPTIONS, allowPositionals: true });
  const unknown = positionals.find((name) => !Object.hasOwn(SECTIONS, name));
  if (unknown) throw new Error(`there is no section '${unknown}'; try ${Object.keys(SECTIONS).join(', ')}`);
  const rounds = Number(values.rounds ?? (values.quick ? 1 : 5));
  if (!Number.isInteger(rounds) || rounds < 1)
    throw new Error(`--rounds is ${values.rounds}, not a count from 1`);
  return { ...values, rounds, sections: positionals.length > 0 ? positionals : Object.keys(SECTIONS) };
}

/** The first two CPUs that this process may use, so `taskset -c 4,6 npm run bench` chooses them. */
function chooseCpus() {
  const [, list] = /Cpus_allowed_list:\s*(\S+)/.exec(readFileSync('/proc/self/status', 'utf8'));
  const allowed = list.split(',').flatMap((range) => {
    const [first, last = first] = range.split('-').map(Number);
    return last > first ? [first, first + 1] : [first];
  });
  return allowed.slice(0, 2);
}

/** The arguments that bear on the figures, and so no path. */
function commandOf({ sections, only = [], quick, rounds }) {
  const words = [
    ...(sections.length < Object.keys(SECTIONS).length ? sections : []),
    ...only.map((text) => `--only '${text}'`),
    ...(quick ? ['--quick'] : []),
    ...(rounds === (quick ? 1 : 5) ? [] : [`--rounds ${rounds}`]),
  ];
  return ['npm run bench', ...(words.length > 0 ? ['--', ...words] : [])].join(' ');
}

const progress = (text) => console.error(`[${process.uptime().toFixed(0).padStart(3)} s] ${text}`);

function isInstalled(name) {
  try {
    return Boolean(import.meta.resolve(name));
  } catch {
    return false;
  }
}

async function measure(options, show) {
  const { quick, rounds, node, only = [''] } = options;
  const settings = { quick, rounds, node, cpus: chooseCpus(), timing: quick ? QUICK_TIMING : TIMING };
  const machine = { ...(await runJob('machine', {}, settings)), ucx: ucxVersion() };
  const date = new Date().toISOString();
  const results = {
    command: commandOf(options),
    date,
    rounds,
    machine,
    tables: [],
    notes: [],
    failures: [],
    remarks: {},
  };
  const lacks = {
    ucx: !machine.ucx && UCX_MISSING,
    zeromq:
      !isInstalled('zeromq') && 'zeromq is missing, so it is left out. Install it with `npm install zeromq`.',
    'birpc and piscina':
      !['birpc', 'devalue', 'piscina'].every(isInstalled) &&
      'The worker pool is left out. It needs `npm install birpc devalue piscina`.',
    'lossy link': !canMakeLink() && LINK_MISSING,
    'two cores': settings.cpus.length < 2 && 'There is only one core, so rows that need two are left out.',
  };
  /** Those of the section that is being measured. */
  let remarks;
  const note = (text) => {
    for (const { notes } of [results, remarks]) if (!notes.includes(text)) notes.push(text);
  };
  const filters = only.map((text) => text.toLowerCase().split(' '));
  const context = {
    ...settings,
    machine,
    progress,
    note,
    selects: (id) => filters.some((words) => words.every((word) => id.toLowerCase().includes(word))),
    has(need) {
      if (lacks[need]) note(lacks[need]);
      return !lacks[need];
    },
    fail(text) {
      progress(`failed: ${text}`);
      for (const { failures } of [results, remarks]) failures.push(text);
    },
  };
  show(renderMachine(results));
  for (const section of options.sections) {
    remarks = results.remarks[section] = { notes: [], failures: [] };
    for await (const result of SECTIONS[section](context)) {
      if (result.rows.length === 0) continue;
      results.tables.push({ section, ...result });
      show(renderTable(result));
    }
  }
  if (results.tables.length + results.notes.length === 0) throw new Error('--only matches no row');
  return results;
}

async function main() {
  const options = readArguments();
  if (options.help) return console.log(USAGE);
  const report = options.report && reportWriter(options.docs, options.sections);
  const show = (text) => options.json || text === '' || console.log(text);
  const results = options.from
    ? JSON.parse(readFileSync(options.from, 'utf8'))
    : await measure(options, show);
  if (options.from) [renderMachine(results), ...results.tables.map(renderTable)].forEach(show);
  show(renderNotes(results));
  if (options.json) console.log(JSON.stringify(results, undefined, 2));
  if (report) report(results);
  if (results.failures.length > 0) process.exitCode = 1;
}

await main().catch((error) => {
  console.error(`bench: ${error.message}`);
  process.exitCode = 2;
});
