// One suite, on every route.
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { Access, alloc } from 'soft-rdma';
import { describe, expect, test } from 'vitest';
import { exchange, pattern, recvJson, sendJson } from './behaviours.js';
import { codeOf, failureOf, ROUTES } from './support.js';

const KiB = 1 << 10;
const MiB = 1 << 20;
/** `LARGEST_MIB=256` tries the default limit. */
const LARGEST_MIB = Number(process.env.LARGEST_MIB ?? 17);
/** Each side of every size at which the way of sending changes. */
const EDGES = [
  0,
  1,
  7,
  8,
  9,
  256,
  257,
  4095,
  4096,
  16 * KiB,
  16 * KiB + 1,
  32 * KiB - 1,
  32 * KiB,
  32 * KiB + 1,
  64 * KiB + 1,
  4 * MiB,
  4 * MiB + 1,
];

async function exchangeWithPeer(open, sizes) {
  const conn = await open('exchange');
  await sendJson(conn, sizes);
  expect(await exchange(conn, sizes, 0, 5000)).toEqual([]);
  expect(await recvJson(conn)).toEqual([]);
  await conn.close();
}

async function exposed(open, wish) {
  const conn = await open('expose');
  await sendJson(conn, wish);
  return [conn, await recvJson(conn)];
}

describe.each(ROUTES)('$name', ({ route, run }) => {
  const it = (name, body) => test(name, () => run(body));
  const local = route === 'self' || route === 'host';
  // A refusal is sent once. If it is lost, all that is left to see is the peer's reset.
  const denied = route === 'sim' ? /^(EACCES|ECONNRESET)$/ : /^EACCES$/;

  it('carries messages of every size, whole and in order, in both directions at once', async (open) => {
    const bursts = Array.from({ length: 4000 }, (_, index) => (index * 37) % 300);
    const runs = [MiB, MiB, MiB, 5, MiB - 1, 600 * KiB, 200 * KiB, 200 * KiB, 200 * KiB, 2 * MiB, 0];
    await exchangeWithPeer(open, [...EDGES, ...bursts, ...runs, ...EDGES.toReversed()]);
  });

  it(`carries ${LARGEST_MIB} MiB in both directions at once`, (open) =>
    exchangeWithPeer(open, [1, LARGEST_MIB * MiB, 1]));

  it('takes any kind of bytes, lets them be reused, and hands out Buffers that stay as they are', async (open) => {
    const conn = await open('echo');
    expect(conn.route).toBe(route);
    const words = Uint16Array.of(0x6968, 0x2121);
    const shared = new Uint8Array(new SharedArrayBuffer(2)).fill(0x61);
    for (const bytes of [words, new DataView(words.buffer, 1, 2), words.buffer, shared.buffer, 'grüß']) {
      await conn.send(bytes);
      expect(await conn.recv()).toEqual(
        Buffer.from(bytes.buffer ?? bytes, bytes.byteOffset, bytes.byteLength),
      );
    }
    const kept = [];
    for (const reused of [Buffer.alloc(100), Buffer.alloc(200 * KiB)]) {
      for (let round = 0; round < 20; round++) {
        await conn.send(reused.fill(round));
        reused.fill(0xff);
        kept.push(await conn.recv());
      }
    }
    expect(kept.every((message, index) => message.equals(Buffer.alloc(message.length, index % 20)))).toBe(
      true,
    );
  });

  it('receives into the memory of the caller, and keeps a message that does not fit', async (open) => {
    const conn = await open('echo');
    for (const into of [Buffer.alloc(MiB), alloc(MiB), new Float64Array(MiB / 8)]) {
      for (const size of [10, 300 * KiB, 300 * KiB, 300 * KiB, MiB]) {
        const [message] = await Promise.all([conn.recv({ into }), conn.send(pattern(size, size))]);
        expect(message.buffer).toBe(into.buffer);
        expect(message.equals(pattern(size, size))).toBe(true);
      }
    }
    for (const size of [10, 300 * KiB]) {
      await conn.send(pattern(size, 1));
      await expect(conn.recv({ into: Buffer.alloc(size - 1) })).rejects.toThrow(RangeError);
      expect((await conn.recv()).equals(pattern(size, 1))).toBe(true);
    }
  });

  it('delivers what was sent before a close, in either direction', async (open) => {
    const sizes = [3, 5 * MiB, 0, ...Array(300).fill(2000), 100 * KiB, 1];
    const closing = await open('collect');
    await closing.send('parting');
    await closing.recv();
    const sends = sizes.map((size) => closing.send(Buffer.alloc(size)));
    await Promise.all([closing.close(), ...sends]);
    expect(await codeOf(closing.send('late'))).toBe('EPIPE');
    const reporting = await open('report');
    await reporting.send('parting');
    expect(await recvJson(reporting)).toEqual(sizes);

    const left = await open('farewell');
    await sendJson(left, sizes);
    const intact = [];
    for await (const message of left)
      intact.push(message.equals(pattern(sizes[intact.length], intact.length)));
    expect(intact).toEqual(sizes.map(() => true));
    expect(await left.recv()).toBeNull();
    await left.closed;
  });

  it('rejects all that is pending when the peer resets', async (open) => {
    const conn = await open('reset');
    const pending = [conn.recv(), conn.recv(), conn.closed].map(codeOf);
    await conn.send('now');
    expect(await Promise.all(pending)).toEqual(Array(3).fill('ECONNRESET'));
    expect(await codeOf(conn.send('late'))).toBe('ECONNRESET');
    expect(await codeOf(conn.recv())).toBe('ECONNRESET');
  });

  describe.each([
    { memory: 'alloc memory', shared: true },
    { memory: 'an ordinary buffer', shared: false },
  ])('on $memory', ({ shared }) => {
    it('reads and writes, in call order', async (open) => {
      const size = 5 * MiB;
      const [conn, remote] = await exposed(open, { size, shared });
      const model = pattern(size, 1);
      for (const [offset, length] of [
        [0, 0],
        [3, 1],
        [9, 4096],
        [11, 4097],
        [1, size - 1],
        [size, 0],
      ]) {
        const bytes = pattern(length, offset + 2);
        const [before, , after] = await Promise.all([
          conn.read(remote, { offset, length }),
          conn.write(remote, bytes, { offset }),
          conn.read(remote, { offset, into: new Uint8Array(length) }),
        ]);
        expect(before.equals(model.subarray(offset, offset + length))).toBe(true);
        expect(after.equals(bytes)).toBe(true);
        bytes.copy(model, offset);
      }
      expect((await conn.read(remote)).equals(model)).toBe(true);
      conn.write(remote, 'ahead of the message');
      await conn.send('look');
      expect((await conn.recv()).toString('latin1', 0, 20)).toBe('ahead of the message');
    });

    it('lets a call that follows a read find what the read has brought', async (open) => {
      const [conn, remote] = await exposed(open, { size: 64 * KiB, shared });
      const model = pattern(64 * KiB, 1);
      const sizes = [8, 4096, 4097];
      for (const [round, [first, second]] of sizes.flatMap((a) => sizes.map((b) => [a, b])).entries()) {
        const bytes = Buffer.alloc(8 * KiB);
        const [one, other, copy] = [round, 16 * KiB + 100 + round, 32 * KiB];
        await Promise.all([
          conn.read(remote, { offset: one, length: first, into: bytes }),
          conn.read(remote, { offset: other, length: second, into: bytes }),
          conn.write(remote, bytes.subarray(0, first), { offset: copy }),
        ]);
        const expected = Buffer.alloc(8 * KiB);
        model.copy(expected, 0, one, one + first);
        model.copy(expected, 0, other, other + second);
        expect(bytes.equals(expected), `reads of ${first} and ${second}`).toBe(true);
        const written = await conn.read(remote, { offset: copy, length: first });
        expect(written.equals(expected.subarray(0, first)), `a write of ${first}`).toBe(true);
      }
    });

    it('runs each atomic once', async (open) => {
      const [conn, remote] = await exposed(open, { size: 64, shared });
      const at = { offset: 8 };
      await conn.write(remote, new BigUint64Array(1), at);
      const olds = await Promise.all(Array.from({ length: 300 }, () => conn.fetchAdd(remote, 1n, at)));
      expect(olds).toEqual(olds.map((_, index) => BigInt(index)));
      expect(await conn.compareSwap(remote, 1n, 7n, at)).toBe(300n);
      expect(await conn.compareSwap(remote, 300n, 0, at)).toBe(300n);
      expect(await conn.fetchAdd(remote, -1, at)).toBe(0n);
      expect(await conn.fetchAdd(remote, 0n, at)).toBe(2n ** 64n - 1n);
    });

    it('refuses a range outside the memory and lives on, but not an access after revocation', async (open) => {
      const [conn, remote] = await exposed(open, { size: 64, shared });
      const outside = [
        conn.read(remote, { offset: 65 }),
        conn.read(remote, { offset: -1, length: 1 }),
        conn.read(remote, { length: 8, into: Buffer.alloc(7) }),
        conn.write(remote, Buffer.alloc(2), { offset: 63 }),
        conn.fetchAdd(remote, 1n, { offset: 64 }),
        conn.compareSwap(remote, 1n, 2n, { offset: 4 }),
      ];
      for (const error of await Promise.all(outside.map(failureOf))) expect(error).toBeInstanceOf(RangeError);
      expect(await conn.read(remote)).toEqual(pattern(64, 1));
      await conn.send('revoke');
      await conn.recv();
      expect(await codeOf(conn.read(remote))).toMatch(denied);
      expect(await codeOf(conn.closed)).toMatch(denied);
    });

    it('maps only what can be mapped', async (open) => {
      const [conn, remote] = await exposed(open, { size: 64, shared });
      const [other, readOnly] = await exposed(open, { size: 64, shared, access: Access.REMOTE_READ });
      expect(() => other.map(readOnly)).toThrow(expect.objectContaining({ code: 'EINVAL' }));
      expect(() => other.map(remote)).toThrow(expect.objectContaining({ code: 'EINVAL' }));
      if (!local || !shared)
        return void expect(() => conn.map(remote)).toThrow(/alloc memory of a peer on this host/);
      const mapped = conn.map(remote);
      mapped.write('the very same bytes');
      await conn.send('look');
      expect(await conn.recv()).toEqual(mapped);
    });
  });

  it('keeps one client from the memory exposed to another', async (open) => {
    const [owner, remote] = await exposed(open, { size: 64, shared: true });
    for (const attempt of [
      (conn) => conn.read(remote),
      (conn) => conn.write(remote, 'x'),
      (conn) => conn.fetchAdd(remote, 1),
    ]) {
      const [stranger] = await exposed(open, { size: 64, shared: true });
      expect(await codeOf(attempt(stranger))).toMatch(denied);
    }
    expect(await owner.read(remote)).toEqual(pattern(64, 1));
  });

  it('streams, with half-close', async (open) => {
    const conn = await open('digest');
    const chunks = [1, 70 * KiB, 3 * MiB, 500].map(pattern);
    const stream = conn.stream();
    await pipeline(Readable.from(chunks), stream);
    const digest = createHash('sha256').update(Buffer.concat(chunks)).digest();
    expect(Buffer.concat(await stream.toArray())).toEqual(digest);
    await conn.closed;
  });

  it('serves and fetches HTTP', async (open) => {
    const conn = await open('http');
    let dials = 0;
    const agent = Object.assign(new Agent({ keepAlive: true, maxSockets: 1 }), {
      createConnection: () => (dials++, conn.stream()),
    });
    for (const [index, size] of [0, 100, 2 * MiB, 5].entries()) {
      const headers = index === 3 ? { connection: 'close' } : {};
      const outgoing = request({ agent, method: 'POST', path: `/${index}`, headers }).end(
        pattern(size, index),
      );
      const [response] = await once(outgoing, 'response');
      expect(response.headers['x-url']).toBe(`/${index}`);
      expect(Buffer.concat(await response.toArray()).equals(pattern(size, index))).toBe(true);
    }
    expect(dials).toBe(1);
    await conn.closed;
  });
});
