import { execFile } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { summarize, verdict } from '../../bench/harness/compare.js';

const RUN = fileURLToPath(new URL('../../bench/run.js', import.meta.url));
const bench = (...args) => promisify(execFile)(process.execPath, [RUN, ...args]);

test('the smallest quick run gives well-formed JSON, and its progress on stderr', async () => {
  const { stdout, stderr } = await bench('copy', '--quick', '--only', 'in-cache', '--json');
  const { machine, tables, failures } = JSON.parse(stdout);
  expect(machine.node).toBe(process.version);
  expect(failures).toEqual([]);
  expect(tables).toMatchObject([
    { section: 'copy', rows: [{ id: 'in-cache', unit: 'GB/s', peer: { name: 'Buffer.copy' } }] },
  ]);
  const [{ ours, peer, ratio, goal, met }] = tables[0].rows;
  expect(ours.samples).toEqual([ours.median]);
  expect(ratio).toBe(ours.median / peer.median);
  expect(met).toBe(ratio >= goal);
  expect(stderr).toContain('in-cache');
});

test('a report replaces the sections that were run, and keeps the others', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'soft-rdma-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const block = (name, text) => `<!-- figures: ${name} -->\n${text}\n<!-- /figures -->\n`;
  const page = join(folder, 'page.md');
  writeFileSync(page, block('table', 'kept') + block('mixed', 'outdated') + block('copy', 'kept too'));
  await bench('mixed', '--quick', '--only', 'write-96k', '--report', '--docs', folder);
  const text = readFileSync(page, 'utf8');
  expect(text.startsWith(block('table', 'kept')) && text.endsWith(block('copy', 'kept too'))).toBe(true);
  expect(text).not.toContain('outdated');
  expect(text).toMatch(/96 KiB WRITE.*Buffer\.copy.*`npm run bench -- mixed --only 'write-96k' --quick` on/s);
});

test('each round is set beside its own pair, apart for near and distant cores', () => {
  const rounds = (samples, places) => ({ ...summarize(samples), places });
  const ours = rounds([20, 10, 12, 9], ['near', 'distant', 'distant', 'moved']);
  const peer = rounds([50, 10, 8, 90], ['near', 'distant', 'distant', 'near']);
  expect(verdict({ unit: 'M/s', goal: 1, nearGoal: 0.5 }, ours, [peer])).toMatchObject({
    ratio: 0.7,
    near: { ratio: 0.4, pairs: 1, met: false },
    distant: { ratio: 1.25, pairs: 2, met: true },
    met: false,
  });
});
