// Peers on the network that do not keep to the protocol.
import { connectQp } from 'soft-rdma';
import { expect, test } from 'vitest';
import { bareQp, frame, Frame, impostor, record } from './impostor.js';
import { codeOf, connected, listening, simulate } from './support.js';

const MiB = 1 << 20;
const REP = 0x13;

function withImpostor(body) {
  return simulate({}, async ({ net, near, server }) => {
    const listener = await listening(server);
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

test.each([
  ['a length of 4 GiB', sending({ kind: Frame.ASK, length: 2 ** 32 - 1 })],
  ['a length just past the limit', sending({ kind: Frame.ASK, length: 256 * MiB + 1 })],
  ['a second announcement', sending({ kind: Frame.ASK, length: MiB }, { kind: Frame.ASK, length: MiB })],
  ['a message that had no room', sending({ kind: Frame.LANDED, length: MiB })],
  ['a run of grants', sending(...Array.from({ length: 4 }, () => ({ kind: Frame.GRANT, length: MiB })))],
  ['credit that was not spent', sending({ kind: Frame.CREDIT, length: 1 })],
  ['a record longer than its batch', (liar) => liar.batch(record(Buffer.alloc(8), 9))],
  ['a record of 4 GiB', (liar) => liar.batch(record(Buffer.alloc(8), 2 ** 32 - 8))],
])('%s ends the connection, and is granted no memory', (_, lie) =>
  withImpostor(async ({ liar, conn }) => {
    lie(liar);
    expect(await codeOf(conn.recv())).toBe('EPROTO');
    expect(liar.heard().filter(({ kind, length }) => kind === Frame.GRANT && length > MiB)).toEqual([]);
  }),
);

test('messages that are reported but never written are zeros, and stop at the high-water mark', () =>
  withImpostor(async ({ net, liar, conn }) => {
    for (const kind of [Frame.ASK, Frame.LANDED, Frame.ASK]) {
      liar.send(frame({ kind, length: 2 * MiB }));
      await net.sleep(1000);
    }
    expect(liar.heard().filter(({ kind }) => kind === Frame.GRANT)).toHaveLength(1);
    expect((await conn.recv()).equals(Buffer.alloc(2 * MiB))).toBe(true);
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
