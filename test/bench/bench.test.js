import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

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
