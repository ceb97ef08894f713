// Tables with one short measurement in each cell.
import { attempt, summarize, UNITS } from './compare.js';

/** A cell is marked when it is this many times slower than the median of its column. */
export const SLOW_FACTOR = 3;

function markSlow(cells) {
  const measured = cells.filter((cell) => cell?.rate !== undefined);
  const { median } = summarize(measured.map(({ rate }) => rate));
  for (const cell of measured) if (cell.rate * SLOW_FACTOR < median) cell.slow = true;
}

/**
 * A row is `{ label, contenders(column) }`, and its cell is the best of those contenders, or empty with none.
 * A column is `{ label, unit, size }`. `needs` on either says what the machine must have.
 */
export async function gridTable({ marksSlow = true, ...table }, rows, columns, context) {
  const { warmSeconds, seconds } = context.timing;
  const brief = {
    ...context,
    timing: { warmSeconds: Math.min(0.3, warmSeconds), seconds: seconds / 3 },
  };
  const measureCell = (row, column) => {
    const id = `${table.id}: ${row.label}, ${column.label}`;
    const contenders = context.selects(id) ? row.contenders(column) : [];
    const needs = [table, row, column].flatMap((part) => part.needs ?? []);
    if (contenders.length === 0 || !needs.every(context.has)) return null;
    context.progress(id);
    return attempt(id, context, async () => {
      let rate = 0;
      for (const contender of contenders) rate = Math.max(rate, (await contender.run(brief)).rate);
      return { rate, value: UNITS[column.unit](rate, column.size) };
    });
  };
  const measured = [];
  for (const row of rows) {
    const cells = [];
    for (const column of columns) cells.push(await measureCell(row, column));
    if (cells.some(Boolean)) measured.push({ label: row.label, cells });
  }
  const used = (_, index) => measured.some(({ cells }) => cells[index]);
  if (marksSlow) columns.forEach((_, index) => markSlow(measured.map(({ cells }) => cells[index])));
  return {
    kind: 'grid',
    ...table,
    columns: columns.filter(used).map(({ label, unit, size }) => ({ label, unit, size })),
    rows: measured.map(({ label, cells }) => ({ label, cells: cells.filter(used) })),
  };
}
