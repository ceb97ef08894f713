// Gathered sends, trySend, bufferedAmount, messages, end and signals, on every route.
import { describe, expect, test } from 'vitest';
import { pattern, recvJson } from './behaviours.js';
import { codeOf, failureOf, pair, PLACES, ROUTES, simulate } from './support.js';

const KiB = 1 << 10;
const MiB = 1 << 20;

/** Sends more than a peer that does not read will take. */
async function clogged(open) {
  const conn = await open('idle');
  const sends = Array.from({ length: 8 }, () => conn.send(Buffer.alloc(MiB)));
  await sends[0];
  return { conn, outcomes: Promise.allSettled(sends) };
}

describe.each(ROUTES)('$name', ({ run }) => {
  const it = (name, body) => test(name, () => run(body));

  it('sends pieces of any kind and size as one message', async (open) => {
    const conn = await open('echo');
    const shapes = [
      [],
      [0],
      [3, 0, 5],
      [100, 200],
      [8, 40 * KiB, 8],
      Array(300).fill(33 * KiB),
      [5 * MiB, 1],
    ];
    for (const sizes of shapes) {
      const pieces = sizes.map(pattern);
      await conn.send(pieces);
      expect((await conn.recv()).equals(Buffer.concat(pieces))).toBe(true);
    }
    await conn.send(['a', Uint16Array.of(0x6362), Uint8Array.of(0x64).buffer]);
    expect(String(await conn.recv())).toBe('abcd');
    for (const bad of [['a', ['b']], Object.assign([], { length: 2 ** 32 - 1 })])
      expect(await codeOf(conn.send(bad))).toBe('EINVAL');
  });

  it('trySend sends whole or not at all, and leaves the bytes free', async (open) => {
    const conn = await open('echo');
    for (const size of [0, 100, 5000, 100 * KiB, 2 * MiB]) {
      const bytes = pattern(size, 1);
      // A round trip gives the peer time to make room.
      while (!conn.trySend(bytes)) await conn.send('').then(() => conn.recv());
      bytes.fill(0);
      expect((await conn.recv()).equals(pattern(size, 1))).toBe(true);
    }
    expect(() => conn.trySend(7)).toThrow(expect.objectContaining({ code: 'EINVAL' }));
    await conn.close();
    expect(() => conn.trySend('late')).toThrow(expect.objectContaining({ code: 'EPIPE' }));
  });

  it('counts and withdraws the sends that wait', async (open) => {
    const { conn, outcomes } = await clogged(open);
    const before = conn.bufferedAmount;
    const stop = new AbortController();
    const waiting = conn.send(['ab', 'c'], { signal: stop.signal });
    expect(before).toBeGreaterThanOrEqual(4 * MiB);
    expect(conn.bufferedAmount).toBe(before + 3);
    expect(conn.trySend('x')).toBe(false);
    stop.abort('enough');
    expect(conn.bufferedAmount).toBe(before);
    expect(await failureOf(waiting)).toMatchObject({ name: 'AbortError', cause: 'enough' });
    expect((await failureOf(conn.send('x', { signal: stop.signal }))).name).toBe('AbortError');
    conn.destroy();
    await outcomes;
    expect(conn.bufferedAmount).toBe(0);
  });

  it('gives up a close when its signal aborts', async (open) => {
    const { conn, outcomes } = await clogged(open);
    const stop = new AbortController();
    const closing = conn.close({ signal: stop.signal });
    stop.abort();
    expect((await failureOf(closing)).name).toBe('AbortError');
    expect((await outcomes).at(-1).status).toBe('rejected');
  });

  it('ends one direction, and closes when both have ended', async (open) => {
    const conn = await open('tally');
    for (const size of [1, 100 * KiB]) void conn.send(Buffer.alloc(size));
    void conn.end();
    expect(await codeOf(conn.send('late'))).toBe('EPIPE');
    expect(await recvJson(conn)).toEqual([1, 100 * KiB]);
    expect(await conn.recv()).toBeNull();
    await conn.closed;
  });

  it('reuses memory for a loop that allows it, and leaves a loop that is aborted', async (open) => {
    const conn = await open('echoInPlace');
    const stop = new AbortController();
    const messages = conn.messages({ reuse: true, signal: stop.signal });
    for (const size of [200, 3000, 300 * KiB]) {
      const buffers = new Set();
      for (let round = 0; round < 120; round++) {
        const [{ value }] = await Promise.all([messages.next(), conn.send(pattern(size, round))]);
        expect(value.equals(pattern(size, round))).toBe(true);
        if (round >= 60) buffers.add(value.buffer);
      }
      expect(buffers.size).toBeLessThan(20);
    }
    const waiting = messages.next();
    stop.abort();
    expect(await failureOf(waiting)).toBe(stop.signal.reason);
    await conn.send('kept');
    expect(String(await conn.recv())).toBe('kept');
  });
});

test('an unknown option is an error', async () => {
  const [conn] = await pair(PLACES.path());
  const calls = [conn.send('x', { singal: 1 }), conn.send('x', { signal: 1 }), conn.close({ force: true })];
  expect(await Promise.all(calls.map(codeOf))).toEqual(calls.map(() => 'EINVAL'));
  for (const options of [{ reused: true }, { reuse: 'yes' }, { signal: 1 }])
    expect(() => conn.messages(options)).toThrow(expect.objectContaining({ code: 'EINVAL' }));
  await conn.send('still open');
});

test.each([10, 100 * KiB, 9 * MiB])('a message of %i bytes that is next in line can be withdrawn', (size) =>
  simulate({}, async ({ net, server, client }) => {
    const [sender, receiver] = await pair({ ...server, highWaterMark: 1 }, client);
    const stop = new AbortController();
    let sent = 0;
    const sending = (async () => {
      for (; ; sent++) await sender.send(pattern(size, sent), { signal: stop.signal });
    })();
    await net.sleep(1e6);
    stop.abort();
    expect(await failureOf(sending)).toBe(stop.signal.reason);
    void sender.send('next');
    for (let index = 0; index < sent; index++)
      expect((await receiver.recv()).equals(pattern(size, index))).toBe(true);
    expect(String(await receiver.recv())).toBe('next');
  }),
);
