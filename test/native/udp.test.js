import { randomFillSync } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { native } from '../../dist/base/native.js';
import { expectedIcrc, failed, gidOf, owned } from './net-support.js';

function open(address, { port = 0, group = null, offload = true } = {}) {
  const socket = native.udpOpen(gidOf(address), port, group && gidOf(group), offload);
  owned(socket.fd ?? socket);
  return { ...socket, address: group ?? address };
}

/** Lays packets of these lengths back to back, and returns their bytes and the table's rows. */
function lay(socket, packets) {
  let end = 0;
  return packets.map(({ to, length, trafficClass = 0, hopLimit = 0, offset = end }, index) => {
    const row = new Int32Array(socket.sendTable, index * 32, 8);
    row.set([offset, length, ...new Int32Array(gidOf(to.address).buffer)]);
    row[6] = to.port | (trafficClass << 16) | (hopLimit << 24);
    const bytes = randomFillSync(Buffer.from(socket.sendBytes).subarray(end, end + Math.max(length, 0)));
    if (offset === end) end += bytes.length;
    return { row, bytes };
  });
}

function send(socket, packets) {
  const laid = lay(socket, packets);
  expect(native.udpSend(socket.fd, 0, laid.length)).toBe(laid.length);
  return laid.map(({ row, bytes }) => ({ bytes: Buffer.from(bytes), outcome: row[7] }));
}

async function receive(socket, count) {
  const packets = [];
  await vi.waitUntil(
    () => {
      for (let rows; (rows = native.udpReceive(socket.fd)) > 0;) {
        for (let index = 0; index < rows; index++) {
          const row = new Int32Array(socket.receiveTable, index * 32, 8);
          packets.push({
            bytes: Buffer.from(socket.receiveBytes.slice(row[0], row[0] + row[1])),
            gid: new Uint8Array(row.slice(2, 6).buffer),
            port: row[6] & 0xffff,
            trafficClass: (row[6] >> 16) & 0xff,
            hopLimit: row[6] >>> 24,
            outcome: row[7],
          });
        }
      }
      return packets.length >= count;
    },
    { timeout: 10_000, interval: 1 },
  );
  expect(packets).toHaveLength(count);
  return packets;
}

/** A sender that leaves the ICRC to the test. */
async function plainSocket(address) {
  const socket = createSocket(address.includes(':') ? 'udp6' : 'udp4').bind(0, address);
  onTestFinished(() => socket.close());
  await once(socket, 'listening');
  return {
    address,
    port: socket.address().port,
    send: (to, bytes) => new Promise((resolve) => socket.send(bytes, to.port, to.address, resolve)),
  };
}

function sealed(from, to, length, id) {
  const bytes = Buffer.alloc(length, 'payload');
  bytes.writeUInt32LE(expectedIcrc(from, to, bytes, id), length - 4);
  return bytes;
}

const outcomes = (packets) => packets.map(({ outcome }) => outcome);
const contents = (packets) => packets.map(({ bytes, outcome }) => [bytes.toString('hex'), outcome]);
const repeat = (count, packet) => Array(count).fill(packet);

describe.each([
  ['127.0.0.2', '127.9.8.7'],
  ['::1', '::1'],
])('from %s to %s', (source, destination) => {
  const ipv4 = source !== '::1';

  describe.each([
    [true, true],
    [true, false],
    [false, true],
    [false, false],
  ])('with GSO %s and GRO %s', (gso, gro) => {
    const openBoth = () => [open(source, { offload: gso }), open(destination, { offload: gro })];

    test('any mix of sizes arrives in order with the right ICRCs', async () => {
      const [from, to] = openBoth();
      const run = fc.tuple(fc.integer({ min: 1, max: 8 }), fc.constantFrom(16, 17, 80, 83, 1040, 4112));
      for (const runs of fc.sample(fc.array(run, { minLength: 1, maxLength: 5 }), { seed: 3, numRuns: 20 })) {
        const sent = send(
          from,
          runs.flatMap(([count, length]) => repeat(count, { to, length })),
        );
        const received = await receive(to, sent.length);
        expect(contents(received)).toEqual(contents(sent));
        for (const { bytes, outcome, gid, port } of received) {
          expect(bytes.readUInt32LE(bytes.length - 4)).toBe(expectedIcrc(from, to, bytes, outcome));
          expect([gid, port]).toEqual([gidOf(source), from.port]);
        }
      }
    });

    test.each([
      [200, 16],
      [30, 4112],
    ])('%i packets of %i bytes outgrow one datagram', async (count, length) => {
      const [from, to] = openBoth();
      const sent = send(from, repeat(count, { to, length }));
      expect(contents(await receive(to, count))).toEqual(contents(sent));
    });

    test('the traffic class and hop limit travel with each packet', async () => {
      const [from, to] = openBoth();
      const marked = { to, length: 32, trafficClass: 0xb8, hopLimit: 200 };
      send(from, [marked, marked, { to, length: 32 }]);
      expect(await receive(to, 3)).toMatchObject([
        { trafficClass: 0xb8, hopLimit: 200 },
        { trafficClass: 0xb8, hopLimit: 200 },
        { trafficClass: 0, hopLimit: expect.toSatisfy((hops) => hops > 0 && hops !== 200) },
      ]);
    });
  });

  test('a refused row is passed over, and does not turn GSO off', async () => {
    const [from, to] = [open(source), open(destination)];
    const good = { to, length: 64 };
    const sent = send(from, [
      ...repeat(2, { to: { ...to, port: 0 }, length: 64 }),
      { to: { ...to, address: ipv4 ? '::1' : '127.0.0.1' }, length: 64 },
      { to, length: 65_520 },
      { to, length: 70_000 },
      { to, length: 15 },
      { to, length: -1 },
      { ...good, offset: -1 },
      { ...good, offset: from.sendBytes.byteLength - 63 },
      good,
    ]);
    const { EINVAL, EAFNOSUPPORT, EMSGSIZE } = failed;
    expect(outcomes(sent)).toEqual([
      EINVAL,
      EINVAL,
      EAFNOSUPPORT,
      EMSGSIZE,
      EMSGSIZE,
      ...repeat(4, EINVAL),
      0,
    ]);
    expect(contents(await receive(to, 1))).toEqual(contents(sent.slice(-1)));
    expect(outcomes(send(from, repeat(3, good)))).toEqual(ipv4 ? [0, 1, 2] : [0, 0, 0]);
  });

  test('runts and every flipped bit are refused, except in the congestion byte', async () => {
    const [from, to] = [await plainSocket(source), open(destination)];
    for (const length of [0, 1, 15]) await from.send(to, Buffer.alloc(length));
    expect(outcomes(await receive(to, 3))).toEqual(repeat(3, failed.EBADMSG));
    for (let at = 0; at < 40; at++) {
      for (let bit = 0; bit < 8; bit++) {
        const bytes = sealed(from, to, 40, 0);
        bytes[at] ^= 1 << bit;
        await from.send(to, bytes);
      }
      expect(outcomes(await receive(to, 8)), `byte ${at}`).toEqual(repeat(8, at === 4 ? 0 : failed.EBADMSG));
    }
  });

  test('a busy port is refused until it is closed', () => {
    const first = native.udpOpen(gidOf(source), 0, null, true);
    expect(native.udpOpen(gidOf(source), first.port, null, true)).toBe(failed.EADDRINUSE);
    native.close(first.fd);
    expect(open(source, { port: first.port }).port).toBe(first.port);
  });
});

test('an IPv4 id that the socket cannot see is solved for', async () => {
  const [from, to] = [await plainSocket('127.0.0.1'), open('127.0.0.3')];
  const arbitrary = fc.tuple(fc.nat(0xffff), fc.integer({ min: 16, max: 9000 }));
  const edges = [
    [0xffff, 16],
    [0, 16],
    [1, 65_507],
    [2, 256],
  ];
  for (const [id, length] of [...edges, ...fc.sample(arbitrary, { seed: 4, numRuns: 100 })]) {
    await from.send(to, sealed(from, to, length, id));
    expect(outcomes(await receive(to, 1))).toEqual([id]);
  }
});

test('rows go each to their own peer, and only the range asked for', async () => {
  const [from, left, right] = ['127.0.0.1', '127.0.0.2', '127.0.0.3'].map((address) => open(address));
  const laid = lay(
    from,
    Array.from({ length: 202 }, (_, i) => ({ to: i % 2 ? right : left, length: 20 })),
  );
  expect(native.udpSend(from.fd, 1, 201)).toBe(201);
  const bytesOf = (packets) => packets.map(({ bytes }) => bytes);
  expect(bytesOf(await receive(left, 100))).toEqual(bytesOf(laid.filter((_, i) => i % 2 === 0).slice(1)));
  expect(bytesOf(await receive(right, 100))).toEqual(bytesOf(laid.filter((_, i) => i % 2).slice(0, -1)));
});

test.each([true, false])('multicast reaches each member once (offload %s)', async (offload) => {
  const from = open('127.0.0.2', { offload });
  const to = open('127.0.0.2', { group: '239.1.2.3', port: from.port, offload });
  const neighbour = open('127.0.0.3', { group: '239.1.2.3', port: from.port });
  const stranger = open('127.0.0.3', { group: '239.1.2.4', port: from.port });
  const sent = send(from, repeat(3, { to, length: 100 }));
  for (const member of [to, neighbour]) expect(contents(await receive(member, 3))).toEqual(contents(sent));
  expect(sent[0].bytes.readUInt32LE(96)).toBe(expectedIcrc(from, to, sent[0].bytes, 0));
  for (const socket of [from, to, stranger]) expect(native.udpReceive(socket.fd)).toBe(0);
});

test('a free port lies below the RoCE source ports, and the MTU is the interface’s', () => {
  const interfaceMtu = Number(readFileSync('/sys/class/net/lo/mtu', 'utf8'));
  for (let i = 0; i < 40; i++) {
    const socket = open(`127.${i}.0.1`);
    expect(socket.port).toSatisfy((port) => port >= 1024 && port < 0xc000);
    expect(socket.interfaceMtu).toBe(interfaceMtu);
    expect(socket.receiveBufferBytes).toBeGreaterThan(0);
  }
});

test.each(['0.0.0.0', '::', '203.0.113.77', '2001:db8::77', '239.1.2.3', '127.255.255.255'])(
  '%s is not a local address',
  (address) => expect(native.udpOpen(gidOf(address), 0, null, true)).toBe(failed.EADDRNOTAVAIL),
);

test('wrong arguments throw', () => {
  const { fd } = open('127.0.0.1');
  const [channel] = native.channelPair().map(owned);
  for (const call of [
    [fd, 1, 0],
    [fd, 0, 1025],
    [fd, -1, 0],
    [fd, 0, 0.5],
    [fd, 0],
    [fd, '0', 0],
    [channel, 0, 0],
  ]) {
    expect(() => native.udpSend(...call)).toThrow(RangeError);
  }
  for (const wrong of [channel, 1, NaN, undefined])
    expect(() => native.udpReceive(wrong)).toThrow(RangeError);
  expect(() => native.udpOpen(new Uint8Array(4), 0, null, true)).toThrow(RangeError);
  expect(() => native.udpOpen(gidOf('::1'), 65_536, null, true)).toThrow(RangeError);
});

test('the buffers outlive the socket, and the socket outlives the buffers', async () => {
  const closed = native.udpOpen(gidOf('127.0.0.1'), 0, null, true);
  native.close(closed.fd);
  expect(() => native.udpReceive(closed.fd)).toThrow(RangeError);
  expect(new Uint8Array(closed.receiveBytes).fill(7).at(-1)).toBe(7);

  const [from, to] = [open('127.0.0.1'), open('127.0.0.2')];
  lay(from, [{ to, length: 64 }]);
  for (const buffer of [from.sendBytes, from.sendTable]) {
    void new ReadableStream({ type: 'bytes', start: (stream) => stream.enqueue(new Uint8Array(buffer)) });
    expect(buffer.byteLength).toBe(0);
  }
  expect(native.udpSend(from.fd, 0, 1)).toBe(1);
  expect(outcomes(await receive(to, 1))).toEqual([0]);
});
