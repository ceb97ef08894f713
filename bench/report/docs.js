// Puts one run into the docs. Whatever an earlier run left there goes, so that no two runs are mixed.
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { charts } from './charts.js';
import { renderMachine, renderNotes, renderTable } from './tables.js';

const FIGURES = /(?<=<!-- figures -->\n).*(?=<!-- \/figures -->)/s;

/** The chart that follows each table, and its description. */
const CHARTS_AFTER = {
  scoreboard: { headline: 'Messages between two processes, beside the best peer' },
  modes: { 'copy-modes': 'Copy modes by working set' },
  'sizes-process': { rate: 'Message rate by size', bandwidth: 'Bandwidth by size' },
  'latency-sizes': { latency: 'Latency by size' },
};

/** Checks the page now, before minutes are spent, and gives the function that writes results into it. */
export function reportWriter(folder) {
  const page = join(folder, 'performance.md');
  const read = () => readFileSync(page, 'utf8');
  if (!FIGURES.test(read())) throw new Error(`${page} lacks <!-- figures --> and <!-- /figures -->`);

  return (results) => {
    const drawn = charts(results);
    mkdirSync(join(folder, 'charts'), { recursive: true });
    for (const [name, svg] of Object.entries(drawn)) {
      const file = join(folder, 'charts', `${name}.svg`);
      if (svg) writeFileSync(file, svg);
      else rmSync(file, { force: true });
    }
    const images = (table) =>
      Object.entries(CHARTS_AFTER[table.id] ?? {})
        .filter(([name]) => drawn[name])
        .map(([name, description]) => `![${description}](charts/${name}.svg)\n`);
    const tables = results.tables.flatMap((table) => [renderTable(table), ...images(table)]);
    const blocks = [renderMachine(results), renderNotes(results), ...tables].filter(Boolean);
    writeFileSync(
      page,
      read().replace(FIGURES, () => `\n${blocks.join('\n')}\n`),
    );
  };
}
