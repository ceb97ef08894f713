// Peers on the network that do not keep to the protocol.
import { connectQp } from 'soft-rdma';
import { expect, test } from 'vitest';
import { bareQp, FIRST_BLOCK_BYTES, frame, Frame, impostor } from './impostor.js';
import { codeOf, connected, listening, simulate } from './support.js';

const MiB = 1 << 20;
const REP = 0x13;

function withImpostor(body, options) {
  return simulate({}, async ({ net, near, server }) => {
    const listener = await listening({ ...server, ...options });
    const liar = await impostor(near, listener.address());
    liar.greet();
    const conn = await listener.accept();
    await net.sleep(1000);
    await body({ net, liar, conn });
  });
}

const sending =
  (...frames) =>
  (liar) =>
    frames.forEach((fields) => liar.send(frame(fields)));

const NOTHING = Buffer.alloc(0);
const begin = { kind: Frame.BEGIN, length: 5 * MiB };
const offers = (liar) => liar.heard().filter(({ kind }) => kind === Frame.OFFER);

test.each([
  ['a length of 4 GiB', sending({ kind: Frame.BEGIN, length: 2 ** 32 - 1 })],
  ['a length just past the limit', sending({ kind: Frame.BEGIN, length: 256 * MiB + 1 })],
  ['a second announcement', sending(begin, begin)],
  ['an end in mid-message', sending(begin, { kind: Frame.END })],
  ['a close in mid-message', sending(begin, { kind: Frame.CLOSE })],
  ['a small message in mid-message', (liar) => (sending(begin)(liar), liar.small(NOTHING))],
  ['a wish for a huge block', sending({ kind: Frame.WANT, length: 4 * MiB + 1, rkey: 2 })],
  ['blocks given back that were not on offer', sending({ kind: Frame.WANT, length: 1, rkey: 3 })],
  ['a run of offers', sending(...Array.from({ length: 15 }, () => ({ kind: Frame.OFFER, length: MiB })))],
  ['credit without end', sending({ kind: Frame.CREDIT, length: 5000 })],
  ['a span longer than its block', (liar) => liar.span(NOTHING, { length: FIRST_BLOCK_BYTES + 1 })],
  ['a span past the last block', (liar) => liar.span(NOTHING, { length: 1, skip: 2 })],
])('%s ends the connection, and is granted no memory', (_, lie) =>
  withImpostor(async ({ liar, conn }) => {
    lie(liar);
    expect(await codeOf(conn.recv())).toBe('EPROTO');
    expect(offers(liar).filter(({ length }) => length > MiB)).toEqual([]);
  }),
);

test('messages that are reported but never written are zeros, and stop at the high-water mark', () =>
  withImpostor(async ({ net, liar, conn }) => {
    liar.send(frame({ kind: Frame.WANT, length: 2 * MiB, rkey: 2 }));
    await net.sleep(1000);
    liar.span(NOTHING, { length: 2 * MiB });
    liar.send(frame({ kind: Frame.WANT, length: 2 * MiB, rkey: 1 }));
    await net.sleep(1000);
    expect(offers(liar)).toHaveLength(1);
    expect((await conn.recv()).equals(Buffer.alloc(2 * MiB))).toBe(true);
  }));

test('small messages past the credit end the connection', () =>
  withImpostor(
    async ({ net, liar, conn }) => {
      for (let count = 0; count < 65; count++) liar.small(NOTHING);
      await net.sleep(10_000);
      expect(await codeOf(conn.closed)).toBe('EPROTO');
    },
    { highWaterMark: 1 },
  ));

test('a message that has arrived cannot be changed by its sender', () =>
  withImpostor(async ({ net, liar, conn }) => {
    const next = conn.messages({ reuse: true }).next();
    liar.span(Buffer.alloc(5000, 1));
    const { value } = await next;
    liar.scribble(Buffer.alloc(5000, 2));
    await net.sleep(1000);
    expect(value.equals(Buffer.alloc(5000, 1))).toBe(true);
  }));

test('a peer that takes messages of no size is not let in', () =>
  simulate({}, async ({ net, near, server }) => {
    const listener = await listening(server);
    (await impostor(near, listener.address())).greet(0);
    const outcome = Promise.race([listener.accept(), net.sleep(1e6).then(() => 'nobody')]);
    expect(await outcome).toBe('nobody');
  }));

test('a flood of half-open requests gets a bounded number of answers, and an honest caller gets in', () =>
  simulate({}, async ({ net, far, server, client }) => {
    const listener = await listening(server);
    const flooders = Array.from({ length: 6 }, () => net.open_device());
    const answered = new Map(flooders.map((device) => [device, new Set()]));
    net.drop(({ from, to, bytes }) => {
      if (from !== far || !answered.has(to)) return false;
      if (bytes[37] === REP) answered.get(to).add(bytes.readUInt32BE(44));
      return true;
    });
    const calls = flooders.flatMap((device) =>
      Array.from({ length: 80 }, () =>
        codeOf(connectQp(bareQp(device).qp, { ...listener.address(), timeout: 500 })),
      ),
    );
    // From here on they are silent, and do not even say that they have given up.
    await net.sleep(400_000);
    net.drop(({ from }) => answered.has(from));
    expect(new Set(await Promise.all(calls))).toEqual(new Set(['ETIMEDOUT']));
    expect([...answered.values()].map(({ size }) => size)).toEqual([64, 64, 64, 64, 0, 0]);

    await (await connected({ ...listener.address(), ...client })).send('honest');
    expect(String(await (await listener.accept()).recv())).toBe('honest');
    expect(net.nowUs).toBeLessThan(5e6);
  }));
