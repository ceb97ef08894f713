import { createHash } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { start, succeed } from '../cli/program.js';
import { pattern } from '../connection/behaviours.js';
import { connected, loopbackHost } from '../connection/support.js';
import { temporaryFolder } from '../support/folder.js';

function example(name, ...args) {
  return start(process.execPath, [
    fileURLToPath(new URL(`../../examples/${name}.js`, import.meta.url)),
    ...args,
  ]);
}

async function linesOf(name, ...args) {
  const [{ output }] = await succeed(example(name, ...args));
  return output.trimEnd().split('\n');
}

async function startReceiver() {
  const folder = temporaryFolder();
  const host = loopbackHost();
  const receiver = example('file-copy', 'receive', host, join(folder, 'copy'));
  await receiver.says(/listening/);
  return { folder, host, receiver };
}

test('cluster workers read the cache', async () => {
  expect((await linesOf('cluster-cache')).toSorted()).toEqual(
    [1, 2].map((id) => `worker ${id}: 100 hits in 200 lookups; user:7 is User 7`),
  );
});

test('the pool measures every frame', async () => {
  const brightness = Array.from({ length: 24 }, (_, index) => 10 * index);
  expect(await linesOf('frame-pipeline')).toEqual([`brightness of 24 frames: ${brightness.join(' ')}`]);
});

test('the worker pool carries objects, errors and cancellation, and then exits', async () => {
  expect(await linesOf('worker-pool/main')).toEqual([
    'grey-10: 10 pixels of 200',
    'grey-1000000: 1000000 pixels of 200',
    'RangeError: blank has no pixels',
    'gave up: TimeoutError',
  ]);
});

test('the worker pool outlasts an uncloneable result, a deaf task and a dead Worker', async () => {
  const folder = temporaryFolder();
  writeFileSync(
    join(folder, 'tasks.mjs'),
    `export const echo = (value) => value, uncloneable = () => echo, deaf = () => new Promise(() => {});
    export const crash = () => new Promise(() => setTimeout(() => { throw new Error('boom'); }));`,
  );
  writeFileSync(
    join(folder, 'main.mjs'),
    `import { startPool } from '${new URL('../../examples/worker-pool/pool.js', import.meta.url)}';
    const pool = await startPool(new URL('tasks.mjs', import.meta.url), 2);
    const run = (...args) => pool.run(...args).then(console.log, (error) => console.log(error.message));
    await run('uncloneable');
    await run('crash');
    await run('echo', 'alive');
    await run('deaf', 0, { signal: AbortSignal.timeout(20) });
    await pool.close();`,
  );
  const [{ stdout, stderr }] = await succeed(start(process.execPath, [join(folder, 'main.mjs')]));
  expect(stdout).toMatch(/Cannot stringify a function.*\n.*died.*\nalive\n.*timeout/);
  expect(stderr).toContain('boom');
});

test.each([0, 3_500_000])('a file of %i bytes is copied', async (size) => {
  const { folder, host, receiver } = await startReceiver();
  const bytes = pattern(size, 1);
  writeFileSync(join(folder, 'original'), bytes);
  const results = await succeed(example('file-copy', 'send', host, join(folder, 'original')), receiver);
  expect(readFileSync(join(folder, 'copy')).equals(bytes)).toBe(true);
  expect(results[0].stderr).toContain('#] 100%');
  for (const { stdout } of results)
    expect(stdout).toContain(createHash('sha256').update(bytes).digest('hex'));
});

test('a copy with the wrong checksum leaves no file', async () => {
  const { folder, host, receiver } = await startReceiver();
  const conn = await connected({ host, port: 7471 });
  for (const message of ['contents', '', 'not their checksum']) await conn.send(message);
  expect(await receiver.ended).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('did not arrive whole'),
  });
  expect(readdirSync(folder)).toEqual([]);
});

test('replication outlasts a partition', async () => {
  expect((await linesOf('replication', 7)).join('\n')).toMatch(
    /partitioned\n.*ETIMEDOUT[^]*healed\n[^]*all 200 entries are replicated/,
  );
});

test('the raw verbs do what they say', async () => {
  expect(await linesOf('raw-verbs')).toEqual([
    'SEND: the server received "hello"',
    `WRITE: the server's memory holds "one-sided"`,
    'READ: the client fetched "one-sided"',
    'FETCH_AND_ADD: 40 became 42',
  ]);
});
