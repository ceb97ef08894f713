import { describe, expect, test } from 'vitest';
import { withLocalServer } from '../../dist/cli/perf/local.js';
import { inThisThread } from './program.js';

const ROUTES = { self: 'self', thread: 'host', process: 'host', udp: 'udp' };
const OPERATIONS = {
  self: ['send', 'write', 'read', 'atomic'],
  thread: ['send'],
  process: ['write'],
  udp: ['read'],
};

async function perf(line) {
  const result = JSON.parse(await inThisThread(`perf ${line} --json`));
  expect(result.verified).toBe(true);
  return result;
}

const counts = ({ rows }) => rows.map(({ size, iterations }) => [size, iterations]);

describe.each(Object.keys(ROUTES))('--over %s', (over) => {
  describe.each(OPERATIONS[over])('%s', (operation) => {
    const size = operation === 'atomic' ? 8 : 70_001;

    test('bandwidth', async () => {
      const result = await perf(`${operation} --over ${over} -s ${size} -n 150`);
      expect(result.route).toBe(ROUTES[over]);
      expect(counts(result)).toEqual([[size, 150]]);
      for (const row of result.rows) expect(row.bytesPerSecond * row.seconds).toBeCloseTo(row.size * 150, 3);
    });

    test('latency', async () => {
      const result = await perf(`${operation} --over ${over} -s ${size} -n 5 --latency`);
      expect(counts(result)).toEqual([[size, 5]]);
      for (const { latencyUs, seconds } of result.rows) {
        const { min, median, p99, p999, max, mean } = latencyUs;
        const ranked = [0, min, median, p99, p999, max];
        expect(ranked.toSorted((a, b) => a - b)).toEqual(ranked);
        const legs = operation === 'send' || operation === 'write' ? 2 : 1;
        expect(mean * legs * 5).toBeLessThanOrEqual(seconds * 1e6);
      }
    });
  });
});

test.each([
  'send --over process --memory buffer -s 5000',
  'read --memory buffer -s 5000 -o 1',
  'send --over udp -s 3000 -m 256 -e',
  'send -s 100 -I 128 -r 1',
  'send -s 100 -c UD',
  'send -s 100 -c UD --latency',
  'write -s 9000 -c UC',
  'write -s 64 -t 7 -l 3 -Q 100',
  'write -s 64 -t 16 -l 16 -Q 5',
  'write -s 1M -l 1 --copy cacheless',
  'atomic -A CMP_AND_SWAP',
])('perf %s', async (line) => {
  expect((await perf(`${line} -n 101`)).rows).toMatchObject([{ iterations: 101, lost: 0 }]);
});

test('a timed run accounts for its unsignaled requests', async () => {
  const { rows } = await perf('atomic -D 0.02 -Q 50');
  expect(rows[0].seconds).toBeGreaterThanOrEqual(0.02);
});

test('the table has a line for each size, up to the MTU on UD', async () => {
  const stdout = await inThisThread('perf send -c UD -m 256 -D 0.001');
  const [title, head, ...lines] = stdout.trim().split('\n');
  expect(title).toContain('SEND bandwidth');
  expect(head).toMatch(/bytes +iterations +MB\/s +messages\/s/);
  expect(lines.pop()).toBe('Data verified.');
  expect(lines.map((line) => parseInt(line))).toEqual([2, 4, 8, 16, 32, 64, 128, 256]);
});

test.each(['send', 'write'])('a wrong byte in a %s fails the run', async (operation) => {
  const run = withLocalServer('self', { operation, maxSize: 100_000 }, (client) => {
    const measuring = client.measure(100_000, { iterations: 1 });
    client.session.side.source[99_999] ^= 1;
    return measuring;
  });
  await expect(run).rejects.toThrow('differs from what was sent');
});
