// Puts the sections of one run into the docs, each under its own command and machine. Other sections stay.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { charts } from './charts.js';
import { renderMachine, renderNotes, renderTable } from './tables.js';

const figuresOf = (section) => new RegExp(`(?<=<!-- figures: ${section} -->\n).*?(?=<!-- /figures -->)`, 's');

/** The chart that follows each table, and its description. */
const CHARTS_AFTER = {
  modes: { 'copy-modes': 'Copy modes by working set' },
  'sizes-process': { rate: 'Message rate by size', bandwidth: 'Bandwidth by size' },
  'latency-sizes': { latency: 'Latency by size' },
};

const read = (file) => readFileSync(file, 'utf8');

function pageOf(folder, section) {
  const pages = readdirSync(folder).filter((name) => name.endsWith('.md'));
  const page = pages.map((name) => join(folder, name)).find((file) => figuresOf(section).test(read(file)));
  if (page) return page;
  throw new Error(`no page in ${folder} has <!-- figures: ${section} --> and <!-- /figures -->`);
}

/** A chart may draw on several sections, so the tables of each are kept beside the charts. */
function redrawCharts(folder, { sections, tables }) {
  const store = join(folder, 'tables.json');
  const earlier = existsSync(store) ? JSON.parse(read(store)) : [];
  const all = [...earlier.filter(({ section }) => !sections.includes(section)), ...tables];
  const [before, drawn] = [charts(earlier), charts(all)];
  mkdirSync(folder, { recursive: true });
  writeFileSync(store, `${JSON.stringify(all)}\n`);
  for (const [name, svg] of Object.entries(drawn)) {
    const file = join(folder, `${name}.svg`);
    if (svg) writeFileSync(file, svg);
    else if (before[name]) rmSync(file, { force: true });
  }
  return drawn;
}

/** Checks the pages now, before minutes are spent, and gives the function that writes results into them. */
export function reportWriter(folder, sections) {
  const pages = new Map(sections.map((section) => [section, pageOf(folder, section)]));

  return (results) => {
    const tables = results.tables.filter(({ section }) => pages.has(section));
    // A section in which nothing was measured keeps its figures.
    const measured = [...new Set(tables.map(({ section }) => section))];
    const drawn = redrawCharts(join(folder, 'charts'), { sections: measured, tables });
    const images = (table) =>
      Object.entries(CHARTS_AFTER[table.id] ?? {})
        .filter(([name]) => drawn[name])
        .map(([name, description]) => `![${description}](charts/${name}.svg)\n`);
    for (const section of measured) {
      const own = tables.filter((table) => table.section === section);
      const blocks = [
        ...own.flatMap((table) => [renderTable(table), ...images(table)]),
        renderNotes(results.remarks[section]),
        renderMachine(results),
      ];
      const page = pages.get(section);
      const text = `\n${blocks.filter(Boolean).join('\n')}\n`;
      writeFileSync(
        page,
        read(page).replace(figuresOf(section), () => text),
      );
    }
  };
}
