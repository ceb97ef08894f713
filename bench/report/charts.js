// Which results go into which chart. A chart whose tables were not measured is undefined.
import { isTime, UNITS } from '../harness/compare.js';
import { cacheShareName, KiB, MiB, sizeName } from '../harness/workload.js';
import { barChart, COLOURS, lineChart } from './svg.js';

const { blue, orange, green, grey } = COLOURS;

function linesOrNothing(chart) {
  const panels = chart.panels
    .map(({ heading, series }) => ({ heading, series: series.filter(({ points }) => points.length > 0) }))
    .filter(({ series }) => series.length > 0);
  return panels.length > 0 ? lineChart({ ...chart, panels }) : undefined;
}

/** One row of a table whose columns are sizes. */
function curve(table, label, unit, fits = () => true) {
  const cells = table?.rows.find((row) => row.label === label)?.cells ?? [];
  return cells.flatMap((cell, index) => {
    const { size } = table.columns[index];
    return cell?.rate && fits(size) ? [[size, UNITS[unit](cell.rate, size)]] : [];
  });
}

const SPEED_LINES = [
  { name: 'SEND', colour: blue },
  { name: 'UCX tag_bw', colour: blue, dashed: true },
  { name: 'WRITE', colour: orange },
  { name: 'UCX ucp_put_bw', colour: orange, dashed: true },
];

const HEADINGS = { process: 'Between processes', udp: 'Loopback: our UDP, UCX’s TCP' };

function speed(tables, title, unit, fits, log) {
  const panels = Object.entries(HEADINGS).map(([route, heading]) => ({
    heading,
    series: SPEED_LINES.map((line) => ({
      ...line,
      points: curve(tables[`sizes-${route}`], line.name, unit, fits),
    })),
  }));
  return linesOrNothing({ title, panels, xName: sizeName, log });
}

function latency(tables) {
  const panel = (heading, ours, theirs) => ({
    heading,
    series: [
      { name: 'SEND', colour: blue, points: curve(tables['latency-sizes'], ours, 'µs') },
      {
        name: 'UCX tag_lat',
        colour: orange,
        dashed: true,
        points: curve(tables['latency-sizes'], theirs, 'µs'),
      },
    ],
  });
  const panels = [
    panel(HEADINGS.process, 'SEND', 'UCX tag_lat'),
    panel(HEADINGS.udp, 'SEND over UDP', 'UCX tag_lat over TCP'),
  ];
  const title = 'One-way latency by message size, µs (lower is better)';
  return linesOrNothing({ title, panels, xName: sizeName, log: true });
}

function copyModes(tables) {
  const rows = (tables.modes?.rows ?? []).filter((row) => !row.error);
  const styles = [{ colour: blue }, { colour: orange, dashed: true }, { colour: green, dashed: true }];
  const panels = [...new Set(rows.map(({ size }) => size))].map((size) => {
    const ofSize = rows.filter((row) => row.size === size);
    const series = ofSize[0].modes.map(({ name }, index) => ({
      name,
      ...styles[index],
      points: ofSize.map(({ share, modes }) => [share, modes[index].median]),
    }));
    return { heading: `${sizeName(size)} WRITEs`, series };
  });
  const title = 'Copy modes by working set, in multiples of the cache, GB/s';
  return linesOrNothing({ title, panels, xName: (share) => `${cacheShareName(share)}×` });
}

/** Fixed in advance, whatever their results. */
const HEADLINE_ROWS = [
  ['connections', 'message-rate', 'await send, 64 B'],
  ['connections', 'message-latency', 'await send, latency'],
  ['connections', 'message-bandwidth', 'await send, 1 MiB'],
  ['requests', 'send-64-lists', 'Verbs, 64 B in lists of 32'],
  ['requests', 'send-latency', 'Verbs, latency'],
  ['bulk', 'send-read-1m', 'Verbs, 1 MiB, every byte read'],
];

function headline(tables) {
  const groups = HEADLINE_ROWS.flatMap(([table, id, heading]) => {
    const { ours, peer, unit } = tables[table]?.rows.find((row) => row.id === id) ?? {};
    if (!ours) return [];
    const bars = [
      { name: 'soft-rdma', value: ours.median, unit, colour: blue },
      { name: peer.name, value: peer.median, unit, colour: grey },
    ];
    return [{ heading, remark: `${isTime(unit) ? 'lower' : 'higher'} is better`, bars }];
  });
  const title = 'Messages between two processes, beside the best peer';
  return groups.length > 0 ? barChart({ title, groups }) : undefined;
}

/** The SVG of each chart, by file name. */
export function charts(all) {
  const tables = Object.fromEntries(all.map((table) => [table.id, table]));
  return {
    headline: headline(tables),
    rate: speed(tables, 'Message rate by size, millions a second', 'M/s', (size) => size <= MiB, true),
    bandwidth: speed(tables, 'Bandwidth by message size, GB/s', 'GB/s', (size) => size >= 4 * KiB, false),
    latency: latency(tables),
    'copy-modes': copyModes(tables),
  };
}
