// Results as Markdown, which serves the terminal and the docs alike.
import { markdownTable } from '../../dist/third-party/markdown-table/index.js';
import { isTime } from '../harness/compare.js';
import { GiB, sizeName } from '../harness/workload.js';

const THREE_DIGITS = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 3 });

export const figure = (value) => THREE_DIGITS.format(value);

const range = ({ min, max }) => (min === max ? figure(min) : `${figure(min)}–${figure(max)}`);

function spread(summary, unit) {
  const median = [figure(summary.median), unit].join(' ').trim();
  return summary.min === summary.max ? median : `${median} (${range(summary)})`;
}

const mark = (row, value) => `${isTime(row.unit) ? '≤' : '≥'} ${value}×`;

function outcome({ goal, nearGoal, met, near, distant }) {
  if (goal === undefined) return '';
  if (nearGoal === undefined || !(near || distant)) return met ? 'met' : 'short';
  if (near && distant && near.met === distant.met) return met ? 'met' : 'short';
  const places = Object.entries({ near, distant }).filter(([, place]) => place);
  return places.map(([name, place]) => `${place.met ? 'met' : 'short'} ${name}`).join(', ');
}

const placed = (place) => place && `${place.ratio.toFixed(2)}× (${place.pairs})`;

const RATIO = ['Ratio', (row) => `${row.ratio.toFixed(2)}×`];
const GOAL = [
  'Goal',
  (row) => row.goal && mark(row, row.goal) + (row.nearGoal ? `, near ${row.nearGoal}×` : ''),
];
const RESULT = ['Result', outcome];

const VERSUS = [
  ['soft-rdma', (row) => spread(row.ours, row.unit)],
  ['Peer', (row) => spread(row.peer, row.unit)],
  RATIO,
  ['Near (pairs)', (row) => placed(row.near)],
  ['Distant (pairs)', (row) => placed(row.distant)],
  GOAL,
  RESULT,
  ['Collections', (row) => row.collections?.join(' + ')],
  ['Best peer', ({ peer }) => (peer.setting ? `${peer.name} (${peer.setting})` : peer.name)],
  ['Core to core', (row) => row.coreNs && `${range(row.coreNs)} ns`],
  ['Note', (row) => row.note],
];

const MODES = [
  ...['adaptive', 'memcpy', 'cacheless'].map((mode, index) => [mode, (row) => spread(row.modes[index])]),
  RATIO,
  GOAL,
  RESULT,
];

/** Columns that no row fills are left out. */
function cellsBy(columns, rows) {
  const measured = rows.filter((row) => !row.error);
  const used = columns.filter(([, cell], index) => index === 0 || measured.some(cell));
  const cellsOf = (row) =>
    used.map(([, cell], index) => (row.error ? index === 0 && 'failed' : cell(row)) || '');
  return [['Work', ...used.map(([title]) => title)], ...rows.map((row) => [row.work, ...cellsOf(row)])];
}

function gridCell(cell) {
  if (!cell) return '';
  if (cell.error) return 'failed';
  return cell.slow ? `**${figure(cell.value)}**` : figure(cell.value);
}

const LAYOUTS = {
  versus: ({ rows }) => cellsBy(VERSUS, rows),
  modes: ({ rows }) => cellsBy(MODES, rows),
  grid: ({ columns, rows }) => [
    ['Work', ...columns.map(({ label, unit }) => `${label}, ${unit}`)],
    ...rows.map(({ label, cells }) => [label, ...cells.map(gridCell)]),
  ],
};

export function renderTable(table) {
  const align = table.kind === 'grid' ? ['', ...table.columns.map(() => 'r')] : undefined;
  return `### ${table.title}\n\n${table.caption}\n\n${markdownTable(LAYOUTS[table.kind](table), { align })}\n`;
}

export function renderMachine({ command, date, rounds, machine }) {
  const { cpu, cores, cacheBytes, copyIsa, memoryBytes, kernel, node, ucx } = machine;
  return (
    `\`${command}\` on ${date.slice(0, 10)}: ${cpu}, ${cores} cores, ${sizeName(cacheBytes)} of last-level ` +
    `cache, ${copyIsa}, ${Math.round(memoryBytes / GiB)} GiB of memory, Linux ${kernel}, Node ${node}` +
    `${ucx ? `, UCX ${ucx}` : ''}. ` +
    `${rounds === 1 ? 'One round.' : `Medians of ${rounds} rounds, with the lowest and highest in brackets.`}\n`
  );
}

export function renderNotes({ notes, failures }) {
  return [...notes, ...failures.map((failure) => `Failed: ${failure}`)].map((line) => `- ${line}\n`).join('');
}
