// Two kinds of chart. Their colours are mid-tones on no background, so one file serves light and dark pages.
import { figure } from './tables.js';

const INK = '#7b8490';
export const COLOURS = { blue: '#2f81f7', orange: '#d9730d', green: '#2a9d63', grey: INK };

const WIDTH = 760;

const escape = (text) => String(text).replace(/[&<>"]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function tag(name, attributes, content = '') {
  const pairs = Object.entries(attributes)
    .filter(([, value]) => value !== undefined)
    .map(
      ([key, value]) => ` ${key}="${escape(typeof value === 'number' ? Number(value.toFixed(2)) : value)}"`,
    );
  return `<${name}${pairs.join('')}>${content}</${name}>`;
}

const text = (x, y, words, more) => tag('text', { x, y, ...more }, escape(words));
const END = { 'text-anchor': 'end' };
const MIDDLE = { 'text-anchor': 'middle' };
const BOLD = { 'font-weight': 600 };

function rule(x1, y1, x2, y2) {
  return tag('line', { x1, y1, x2, y2, stroke: INK, 'stroke-opacity': 0.25 });
}

function picture(title, height, parts) {
  const attributes = {
    xmlns: 'http://www.w3.org/2000/svg',
    width: WIDTH,
    height,
    viewBox: `0 0 ${WIDTH} ${height}`,
    role: 'img',
    'font-family': 'system-ui, Helvetica, Arial, sans-serif',
    'font-size': 13,
    fill: INK,
  };
  const heading = [tag('title', {}, escape(title)), text(0, 18, title, { ...BOLD, 'font-size': 16 })];
  return `${tag('svg', attributes, `\n${[...heading, ...parts].join('\n')}\n`)}\n`;
}

const strokeOf = ({ colour, dashed }) => ({
  fill: 'none',
  stroke: colour,
  'stroke-width': 2,
  'stroke-dasharray': dashed ? '5 4' : undefined,
});

function legend(entries) {
  let x = 0;
  return entries.flatMap((entry) => {
    const parts = [
      tag('line', { x1: x, y1: 40, x2: x + 24, y2: 40, ...strokeOf(entry) }),
      text(x + 30, 44, entry.name),
    ];
    x += 54 + entry.name.length * 7;
    return parts;
  });
}

/** Maps `[from, to]` onto `[start, end]`, after `warp`. */
function scale([from, to], [start, end], warp) {
  return (value) => start + ((end - start) * (warp(value) - warp(from))) / (warp(to) - warp(from) || 1);
}

function logTicks(values) {
  const first = Math.floor(Math.log10(Math.min(...values)));
  const last = Math.max(first + 1, Math.ceil(Math.log10(Math.max(...values))));
  return Array.from({ length: last - first + 1 }, (_, index) => 10 ** (first + index));
}

function linearTicks(values) {
  const top = Math.max(...values);
  const power = 10 ** Math.floor(Math.log10(top / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size * 6 >= top);
  return Array.from({ length: Math.ceil(top / step) + 1 }, (_, index) => index * step);
}

function panel({ heading, series }, { xName, log }, left, right, top, bottom) {
  const points = series.flatMap((line) => line.points);
  const xTicks = [...new Set(points.map(([x]) => x))].toSorted((a, b) => a - b);
  const yTicks = (log ? logTicks : linearTicks)(points.map(([, y]) => y));
  const toX = scale([xTicks[0], xTicks.at(-1)], [left + 14, right - 14], Math.log);
  const toY = scale([yTicks[0], yTicks.at(-1)], [bottom, top], log ? Math.log : Number);
  const small = { 'font-size': 11 };
  return [
    text((left + right) / 2, top - 12, heading, { ...MIDDLE, ...BOLD }),
    ...yTicks.flatMap((y) => [
      rule(left, toY(y), right, toY(y)),
      text(left - 6, toY(y) + 4, figure(y), { ...END, ...small }),
    ]),
    ...xTicks.map((x) => text(toX(x), bottom + 17, xName(x), { ...MIDDLE, ...small })),
    ...series.flatMap((line) => {
      const places = line.points.map(([x, y]) => [toX(x), toY(y)]);
      const path = places.map((place) => place.map((value) => value.toFixed(1))).join(' ');
      const dots = places.map(([cx, cy]) => tag('circle', { cx, cy, r: 2.5, fill: line.colour }));
      return [tag('polyline', { points: path, ...strokeOf(line) }), ...dots];
    }),
  ];
}

/**
 * Panels, two abreast, each `{ heading, series }`; a series is `{ name, colour, dashed, points }`. The x axis is
 * logarithmic and named by `xName`; `log` makes the y axis so too.
 */
export function lineChart({ title, panels, ...axes }) {
  const [header, rowHeight] = [56, 260];
  const width = WIDTH / Math.min(2, panels.length);
  const named = new Map(panels.flatMap(({ series }) => series.map((line) => [line.name, line])));
  const parts = panels.flatMap((content, index) => {
    const [x, y] = [(index % 2) * width, header + Math.floor(index / 2) * rowHeight];
    return panel(content, axes, x + 44, x + width - 10, y + 30, y + rowHeight - 30);
  });
  return picture(title, header + Math.ceil(panels.length / 2) * rowHeight, [
    ...legend([...named.values()]),
    ...parts,
  ]);
}

/** Groups of bars, each `{ heading, remark, bars }` on a scale of its own; a bar is `{ name, value, unit, colour }`. */
export function barChart({ title, groups }) {
  const [left, longest, barPitch] = [330, 340, 20];
  let y = 40;
  const parts = groups.flatMap(({ heading, remark, bars }) => {
    const top = y;
    const most = Math.max(...bars.map(({ value }) => value));
    y += bars.length * barPitch + 16;
    return [
      text(0, top + 13, heading, BOLD),
      text(0, top + 13 + barPitch, remark, { 'font-size': 12 }),
      ...bars.flatMap(({ name, value, unit, colour }, index) => {
        const [barY, width] = [top + index * barPitch, Math.max(1, (longest * value) / most)];
        return [
          text(left - 8, barY + 13, name, END),
          tag('rect', { x: left, y: barY + 1, width, height: barPitch - 4, rx: 2, fill: colour }),
          text(left + width + 6, barY + 13, `${figure(value)} ${unit}`),
        ];
      }),
    ];
  });
  return picture(title, y - 8, parts);
}
