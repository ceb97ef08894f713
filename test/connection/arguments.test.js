import { once } from 'node:events';
import { Access, alloc, connect, connectQp, listen, listenQp, QpState, QpType } from 'soft-rdma';
import { expect, test } from 'vitest';
import { codeOf, connected, failureOf, listening, pair, PLACES, simulate } from './support.js';

test.each([
  [undefined, /options is undefined/],
  [{}, /either a path, or a host and a port/],
  [{ path: 'a', port: 1 }, /either a path/],
  [{ path: '' }, /path is ''/],
  [{ port: 1 }, /host is undefined/],
  [{ host: '127.0.0.1', port: 65536 }, /port is 65536/],
  [{ path: 'a', highWaterMark: 'lots' }, /highWaterMark is 'lots'/],
  [{ path: 'a', maxMessageSize: '3GiB' }, /maxMessageSize is 3221225472/],
  [{ path: 'a', timeout: NaN }, /timeout is NaN/],
  [{ path: 'a', privateData: Buffer.alloc(513) }, /at most 512/],
  [{ path: 'a', device: {} }, /device is {}/],
  [{ path: 'a', signal: true }, /signal is true/],
  [{ path: 'a', keepalive: 5 }, /no key "keepalive"/],
])('bad options are refused (%#)', async (options, message) => {
  for (const call of [connect, listen]) {
    expect(await failureOf(call(options))).toMatchObject({
      code: 'EINVAL',
      message: expect.stringMatching(message),
    });
  }
});

test('options in the wrong form are refused, and not taken for the defaults', async () => {
  const [caller, callee] = await pair(PLACES.path());
  const memory = Buffer.alloc(16);
  const remote = callee
    .expose(memory, Access.REMOTE_READ | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC)
    .remote();
  const listener = await listening(PLACES.udp());
  const { device } = await connected(listener.address());
  const calls = [
    caller.write(remote, 'x', 8),
    caller.write(remote, 'x', { ofset: 8 }),
    caller.fetchAdd(remote, 1n, 8),
    caller.compareSwap(remote, 0n, 1n, null),
    caller.read(remote, Buffer.alloc(8)),
    caller.recv(Buffer.alloc(8)),
    caller.recv({ timeout: 5 }),
    listener.accept({ timeout: 5 }),
    caller.recv(AbortSignal.abort()),
    listener.accept(AbortSignal.abort()),
    device.create_cq(1).next(AbortSignal.abort()),
    caller.read(remote, Promise.resolve({ offset: 8 })),
    listenQp({ device, port: 1, host: '127.0.0.1' }),
    connectQp(undefined, undefined),
  ];
  expect(await Promise.all(calls.map(codeOf))).toEqual(calls.map(() => 'EINVAL'));
  expect(await caller.read(remote)).toEqual(Buffer.alloc(16));
});

test('to transfer the buffer of one small message takes no other away', async () => {
  const [caller, callee] = await pair(PLACES.path());
  for (let count = 0; count < 500; count++) await caller.send(Buffer.alloc(100, count));
  for (let count = 0; count < 500; count++) {
    const message = await callee.recv();
    expect(message[99]).toBe(count & 0xff);
    try {
      new MessageChannel().port1.postMessage(message, [message.buffer]);
    } catch (error) {
      // Node 20 copies what cannot be transferred, and later versions refuse.
      expect(error.name).toBe('DataCloneError');
    }
  }
});

test('a size may be text, and what an atomic returns may be an offset', async () => {
  const [caller, callee] = await pair(PLACES.path());
  const log = alloc('1KiB');
  expect(log.length).toBe(1024);
  log.writeBigUInt64LE(8n);
  const remote = callee.expose(log, Access.REMOTE_READ | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC).remote();
  const offset = await caller.fetchAdd(remote, 5n);
  await caller.write(remote, 'entry', { offset });
  expect(log.toString('utf8', 8, 13)).toBe('entry');
  expect(String(await caller.read(remote, { offset, length: 5n }))).toBe('entry');
  await expect(caller.read(remote, { offset: 2n ** 63n })).rejects.toThrow(RangeError);
});

test('disposing delivers what was sent, and does not repeat an earlier failure', async () => {
  const [sender, receiver] = await pair(PLACES.path());
  await sender.send('last');
  sender[Symbol.dispose]();
  expect([String(await receiver.recv()), await receiver.recv()]).toEqual(['last', null]);

  const [dying, survivor] = await pair(PLACES.path());
  dying.destroy();
  expect(await codeOf(survivor.recv())).toBe('ECONNRESET');
  for (const conn of [dying, survivor]) await expect(conn[Symbol.asyncDispose]()).resolves.toBeUndefined();
});

test('destroy without an error closes the stream without one', async () => {
  const [caller, callee] = await pair(PLACES.path());
  const stream = caller.stream().resume();
  stream.write(Buffer.alloc(4 << 20));
  caller.destroy();
  await once(stream, 'close');
  expect(stream.destroyed).toBe(true);
  expect(await codeOf(callee.closed)).toBe('ECONNRESET');
});

test('disposing of a bare connection disconnects both sides', () =>
  simulate({}, async ({ near, far }) => {
    const [ours, theirs] = [near, far].map((device) => {
      const cq = device.create_cq(4);
      return device.alloc_pd().create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq });
    });
    const listener = await listenQp({ device: far, port: 1 });
    const bonds = await Promise.all([
      connectQp(ours, listener.address()),
      listener.accept().then((request) => request.accept(theirs)),
    ]);
    bonds[0][Symbol.dispose]();
    await bonds[1].closed;
    expect(theirs.query_qp().qp_state).toBe(QpState.ERR);
  }));
