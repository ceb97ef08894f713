// What was sent arrives, and a peer that is stopped or short of something harms nobody else.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Access, alloc, connect } from 'soft-rdma';
import { describe, expect, onTestFinished, test } from 'vitest';
import { succeed } from '../cli/program.js';
import { blockFor } from './behaviours.js';
import { codeOf, connected, failureOf, listening, pair, PLACES, runScript, simulate } from './support.js';

const MiB = 1 << 20;
const BLOCK = 'const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);';

/** Runs a script whose `conn` leads here. */
async function caller(place, source, flags) {
  const listener = await listening({ ...place, keepAlive: 50 });
  const options = JSON.stringify(listener.address());
  const program = runScript(`${BLOCK} const conn = await connect(${options}); ${source}`, flags);
  const conn = await listener.accept();
  onTestFinished(() => conn.destroy());
  return { conn, program };
}

describe.each(Object.keys(PLACES))('by %s', (name) => {
  test.each([
    ['never yields again', 'block()'],
    ['is killed', `process.kill(process.pid, 'SIGKILL')`],
  ])('sends that have resolved arrive, though their sender %s', async (_, ending) => {
    const sizes = [...Array(200).fill(100), 5000, 100_000, 3];
    const { conn } = await caller(
      PLACES[name](),
      `for (const size of ${JSON.stringify(sizes)}) await conn.send(Buffer.alloc(size)); ${ending}`,
    );
    for (const size of sizes) expect((await conn.recv()).length).toBe(size);
  });

  test('a stream gives what had arrived before it tells of a death', async () => {
    const { conn } = await caller(
      PLACES[name](),
      `for (let count = 0; count < 50; count++) await conn.send(Buffer.alloc(3000)); process.exit();`,
    );
    const stream = conn.stream();
    await Promise.all([once(stream, 'readable'), codeOf(conn.closed)]);
    const reading = async () => {
      for await (const chunk of stream) bytes += chunk.length;
    };
    let bytes = 0;
    expect(await codeOf(reading())).toBe('ECONNRESET');
    expect([bytes, stream.bytesRead]).toEqual([150_000, 150_000]);
  });
});

test('two sides that close with unread messages keep them all', () =>
  simulate({}, async ({ server, client }) => {
    const sides = await pair(server, client);
    const sends = sides.flatMap((conn) => Array.from({ length: 600 }, () => conn.send(Buffer.alloc(10_000))));
    await Promise.all([...sends, ...sides.map((conn) => conn.close())]);
    for (const conn of sides) {
      let count = 0;
      while (await conn.recv()) count++;
      expect(count).toBe(600);
    }
  }));

test('a close that a peer answers with endless messages fails on both sides', () =>
  simulate({}, async ({ server, client }) => {
    const [closer, talker] = await pair(server, client);
    const bytes = Buffer.alloc(4 * MiB);
    const talk = async () => {
      for (;;) await talker.send(bytes);
    };
    const outcomes = [talk(), Promise.all([1, 2, 3].map(() => closer.send(bytes))), closer.close()].map(
      codeOf,
    );
    expect(await Promise.all(outcomes)).toEqual(['ECONNRESET', 'ENOBUFS', 'ENOBUFS']);
  }));

test('a send of a blocked peer does not resolve once the closing side has left', async () => {
  const { conn, program } = await caller(
    PLACES.path(),
    `await conn.send('before');
    fs.readSync(0, Buffer.alloc(1));
    const late = await conn.send('after').then(() => 'resolved', (error) => error.code);
    await conn.closed;
    console.log(late);`,
  );
  expect(String(await conn.recv())).toBe('before');
  await conn.close();
  program.child.stdin.end('.');
  expect((await succeed(program))[0].output).toBe('EPIPE\n');
});

test('timers run while a backlog is received', async () => {
  const [sender, receiver] = await pair(PLACES.path());
  for (let count = 0; count < 100; count++) await sender.send('job');
  await sender.close();
  let ticks = 0;
  const timer = setInterval(() => ticks++, 1);
  while (await receiver.recv()) blockFor(2);
  clearInterval(timer);
  expect(ticks).toBeGreaterThan(20);
});

test('destroy does not wait for a peer that is stopped in mid-copy', async () => {
  const { conn, program } = await caller(
    PLACES.path(),
    `const [remote, bytes] = [JSON.parse(await conn.recv()), Buffer.alloc(16 << 20, 1)];
    for (;;) await conn.write(remote, bytes);`,
  );
  const table = conn.expose(alloc(16 * MiB), Access.REMOTE_WRITE);
  await conn.send(JSON.stringify(table.remote()));
  while (table.buffer.at(-1) === 0) await sleep(5);
  program.child.kill('SIGSTOP');
  const pending = codeOf(conn.recv());
  conn.destroy();
  expect(await pending).toBe('ECANCELED');
  const [near, far] = await pair(PLACES.path());
  await near.send(Buffer.alloc(MiB));
  expect((await far.recv()).length).toBe(MiB);
  program.child.kill('SIGCONT');
  await expect.poll(() => table.closed, { timeout: 20_000 }).toBe(true);
});

test('a listener that is out of descriptors turns callers away, says why, and recovers', async () => {
  const address = PLACES.path();
  const program = runScript(
    `const listener = await listen(${JSON.stringify(address)});
    const held = [];
    process.stdin.on('data', () => {
      fs.closeSync(held.pop());
      console.log('left', held.length);
    });
    try { for (;;) held.push(fs.openSync('/dev/null')); } catch { console.log('left', held.length); }
    for await (const conn of listener) await conn.send('welcome');`,
    [],
    ['prlimit', '--nofile=100:100'],
  );
  let [, left] = await program.says(/left (\d+)/);
  expect(await failureOf(connect(address))).toMatchObject({
    code: 'ECONNREFUSED',
    message: expect.stringContaining('EMFILE'),
  });
  await program.says(/turning callers away/);
  // Whichever descriptor of a connection is the one that is missing, the caller hears of it.
  for (let conn; !conn;) {
    program.child.stdin.write('.');
    await program.says(new RegExp(`left ${--left}\\n`));
    conn = await connected(address).catch((error) => void expect(error.code).toBe('ECONNREFUSED'));
    if (conn) expect(String(await conn.recv())).toBe('welcome');
  }
});

test('messages that the receiver keeps do not count in the memory of their sender', async () => {
  const { conn, program } = await caller(
    PLACES.path(),
    `const bytes = Buffer.alloc(1 << 20, 1); for (let count = 0; count < 200; count++) await conn.send(bytes);`,
  );
  const kept = [];
  while (kept.length < 200) kept.push(await conn.recv());
  const status = readFileSync(`/proc/${program.child.pid}/status`, 'utf8');
  expect(/RssShmem:\s*(\d+)/.exec(status)[1] / 1024).toBeLessThan(64);
  expect(kept.every((message) => message.indexOf(0) < 0)).toBe(true);
});

test.each(['tcp', 'tls'])(
  'by %s, large sends reach a slow receiver though their sender has exited',
  async (name) => {
    const { conn } = await caller(
      PLACES[name](),
      `for (let count = 0; count < 20; count++) await conn.send(Buffer.alloc(${MiB})); process.exit();`,
    );
    for (let count = 0; count < 20; count++) {
      expect((await conn.recv()).length).toBe(MiB);
      blockFor(20);
    }
  },
);
