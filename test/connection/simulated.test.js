// What needs a grip on time and on the network: back-pressure, silence, and closing under loss.
import { connect } from 'soft-rdma';
import { describe, expect, test } from 'vitest';
import { pattern } from './behaviours.js';
import { codeOf, pair, simulate } from './support.js';

const KiB = 1 << 10;
const MiB = 1 << 20;
const SECOND = 1e6;
const HARSH = { loss: 0.15, duplicate: 0.1, reorder: 0.1, delayUs: 200 };
const SEEDS = Array.from({ length: 25 }, (_, seed) => seed);

async function sizesUntilEnd(conn) {
  const sizes = [];
  for await (const message of conn) sizes.push(message.length);
  return sizes;
}

describe('back-pressure', () => {
  test.each([0, 64, 20 * KiB, 300 * KiB, 3 * MiB])('holds back a producer of %i-byte messages', (size) =>
    simulate({}, async ({ net, server, client }) => {
      const [producer, consumer] = await pair({ ...server, highWaterMark: '512KiB' }, client);
      const message = Buffer.alloc(size);
      let sent = 0;
      const producing = (async () => {
        for (; ; sent++) await producer.send(message);
      })();
      await net.sleep(60 * SECOND);
      const held = sent;
      // The mark, the message that crosses it, and the window.
      expect(held * (size + 8)).toBeLessThanOrEqual(512 * KiB + size + 8 + 256 * KiB);
      expect(held * (size + 8)).toBeGreaterThan(256 * KiB);
      let bytes = 0;
      for (let count = 0; count < 2 * held; count++) bytes += (await consumer.recv()).length;
      expect(bytes).toBe(2 * held * size);
      producer.destroy();
      expect(await codeOf(producing)).toBe('ECANCELED');
    }),
  );

  test('lets both sides send a message of any size before either receives', () =>
    simulate({}, async ({ server, client }) => {
      const sides = await pair({ ...server, highWaterMark: 1 }, { ...client, highWaterMark: 1 });
      await Promise.all(sides.map((conn) => conn.send(pattern(8 * MiB, 1))));
      for (const conn of sides) expect((await conn.recv()).equals(pattern(8 * MiB, 1))).toBe(true);
    }));

  test.each([KiB, 100 * KiB, MiB])('messages of %i bytes fill a long path', (size) =>
    simulate({ delayUs: 10_000 }, async ({ net, server, client }) => {
      const [sender, receiver] = await pair(server, client);
      const received = sizesUntilEnd(receiver);
      const count = Math.min(5000, Math.ceil((24 * MiB) / size));
      const startUs = net.nowUs;
      for (let sent = 0; sent < count; sent++) await sender.send(Buffer.alloc(size));
      await sender.close();
      expect(await received).toHaveLength(count);
      expect((net.nowUs - startUs) / 20_000, 'round trips').toBeLessThan(23);
    }),
  );

  test('copes with runs of large messages, pauses between them, and changes of size', () =>
    simulate({ loss: 0.02 }, async ({ net, server, client }) => {
      const [sender, receiver] = await pair(server, client);
      const received = sizesUntilEnd(receiver);
      const sizes = [];
      for (const pauseUs of [0, 15, SECOND - 20, SECOND, SECOND + 20, 3 * SECOND]) {
        for (const size of [200, 200, 200, 101, 100, 100, 100, 400].map((count) => count * KiB)) {
          await sender.send(Buffer.alloc(size));
          sizes.push(size);
          await net.sleep(pauseUs);
        }
      }
      await sender.close();
      expect(await received).toEqual(sizes);
    }));
});

describe('silence', () => {
  test('a short partition is outlasted, and a long one fails both idle sides', () =>
    simulate({}, async ({ net, near, far, server, client }) => {
      const sides = await pair(server, client);
      const cut = net.partition(near, far);
      await sides[0].send('across');
      await net.sleep(10 * SECOND);
      cut.close();
      expect(String(await sides[1].recv())).toBe('across');
      await net.sleep(120 * SECOND);

      const startUs = net.nowUs;
      net.partition(near, far);
      const pending = sides.flatMap((conn) => [conn.recv(), conn.closed]);
      expect(await Promise.all(pending.map(codeOf))).toEqual(Array(4).fill('ETIMEDOUT'));
      expect(net.nowUs - startUs).toBeLessThan(30 * SECOND);
    }));

  test('keepAlive and peerTimeout set how soon', () =>
    simulate({}, async ({ net, near, far, server, client }) => {
      const [hasty, patient] = await pair(
        { ...server, keepAlive: false },
        { ...client, keepAlive: 100, peerTimeout: 500 },
      );
      const cut = net.partition(near, far);
      const startUs = net.nowUs;
      expect(await codeOf(hasty.recv())).toBe('ETIMEDOUT');
      expect(net.nowUs - startUs).toBeGreaterThan(0.5 * SECOND);
      expect(net.nowUs - startUs).toBeLessThan(1.2 * SECOND);
      const fate = codeOf(patient.closed);
      expect(await Promise.race([fate, net.sleep(100 * SECOND).then(() => 'open')])).toBe('open');
      cut.close();
      await patient.send('anyone?');
      // The other side has given the connection up, and says so when asked.
      expect(await fate).toBe('ECONNRESET');
    }));

  test('a device without a listener refuses, and one that is cut off times out', () =>
    simulate({}, async ({ net, near, far }) => {
      const options = { device: near, host: far.address, port: 1 };
      expect(await codeOf(connect(options))).toBe('ECONNREFUSED');
      expect(net.nowUs, 'the first request is answered, and not a resend').toBeLessThan(1000);
      net.partition(near, far);
      const startUs = net.nowUs;
      expect(await codeOf(connect({ ...options, timeout: 3000 }))).toBe('ETIMEDOUT');
      expect(net.nowUs - startUs).toBeCloseTo(3 * SECOND);
    }));
});

describe('closing', () => {
  const SIZES = [5, 100 * KiB, 0, 30 * KiB];

  test('both sides at once delivers everything, under heavy loss', async () => {
    for (const seed of SEEDS) {
      const outcome = await simulate({ ...HARSH, seed }, async ({ server, client }) => {
        const sides = await pair(server, client);
        const sends = sides.flatMap((conn) => SIZES.map((size) => conn.send(Buffer.alloc(size))));
        const received = Promise.all(sides.map(sizesUntilEnd));
        await Promise.all([...sends, ...sides.map((conn) => conn.close())]);
        return received;
      });
      expect(outcome, `seed ${seed}`).toEqual([SIZES, SIZES]);
    }
  });

  test('a send to a closing peer either arrives or is EPIPE, under heavy loss', async () => {
    for (const seed of SEEDS) {
      await simulate({ ...HARSH, seed }, async ({ net, server, client }) => {
        const [leaver, talker] = await pair(server, client);
        const received = sizesUntilEnd(leaver);
        const sent = [];
        const talking = (async () => {
          for (let count = 0; ; count++) {
            await talker.send(Buffer.alloc(SIZES[count % 4]));
            sent.push(SIZES[count % 4]);
          }
        })();
        const [code] = await Promise.all([
          codeOf(talking),
          net.sleep(seed * 400).then(() => leaver.close()),
          talker.closed,
        ]);
        expect(code).toBe('EPIPE');
        expect(await received, `seed ${seed}`).toEqual(sent);
      });
    }
  });

  test('waits for a receiver that is far behind', () =>
    simulate({}, async ({ net, server, client }) => {
      const [sender, receiver] = await pair(server, client);
      const sizes = Array(5).fill(MiB);
      const done = Promise.all([...sizes.map((size) => sender.send(Buffer.alloc(size))), sender.close()]);
      await net.sleep(100 * SECOND);
      expect(await sizesUntilEnd(receiver)).toEqual(sizes);
      await done;
    }));

  test('two sides that only send do not wait for each other for ever', () =>
    simulate({}, async ({ server, client }) => {
      const sides = await pair(server, client);
      const sends = sides.flatMap((conn) => Array.from({ length: 5 }, () => conn.send(Buffer.alloc(MiB))));
      await expect(Promise.all([...sends, ...sides.map((conn) => conn.close())])).resolves.toHaveLength(12);
    }));

  test('rejects if what was sent cannot be delivered', () =>
    simulate({}, async ({ net, near, far, server, client }) => {
      const [sender] = await pair(server, client);
      net.partition(near, far);
      await sender.send('into the void');
      expect(await codeOf(sender.close())).toBe('ETIMEDOUT');
    }));
});

test("a wildcard on a given device is that device's address", () =>
  simulate({}, async ({ far, server, client }) => {
    const [caller] = await pair({ ...server, host: '0.0.0.0' }, client);
    expect(caller.remoteAddress).toBe(far.address);
  }));

test('the same seed gives the same run', async () => {
  const run = () =>
    simulate({ ...HARSH, seed: 9 }, async ({ net, server, client }) => {
      const packets = [];
      net.drop(({ bytes }) => void packets.push(`${net.nowUs} ${bytes.toString('base64', 0, 64)}`));
      const [sender, receiver] = await pair(server, client);
      const received = sizesUntilEnd(receiver);
      for (let count = 0; count < 40; count++) await sender.send(pattern(count * 2000, count));
      await Promise.all([sender.close(), received]);
      return packets;
    });
  expect((await run()).join() === (await run()).join()).toBe(true);
});

test('an empty message reaches a caller whose buffer was transferred while it waited', () =>
  simulate({}, async ({ server, client }) => {
    const [sender, receiver] = await pair(server, client);
    const into = new ArrayBuffer(8);
    const message = receiver.recv({ into });
    structuredClone(into, { transfer: [into] });
    await sender.send('');
    expect(await message).toHaveLength(0);
  }));
