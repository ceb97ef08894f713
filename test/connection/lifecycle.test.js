import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, stat, statSync, writeFileSync } from 'node:fs';
import net from 'node:net';
import { alloc, connect, listen, open_device, VerbsError } from 'soft-rdma';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { succeed } from '../cli/program.js';
import { pattern, recvJson, sendJson } from './behaviours.js';
import {
  codeOf,
  connected,
  failureOf,
  listening,
  loopbackHost,
  pair,
  PLACES,
  runScript,
  socketPath,
  startPeer,
} from './support.js';

const MiB = 1 << 20;
const BOTH = Object.entries(PLACES).map(([name, place]) => ({ name, place }));

describe.each(BOTH)('by $name', ({ name, place }) => {
  const route = { path: 'host', tls: 'tcp' }[name] ?? name;

  test('each side learns the private data of the other', async () => {
    const where = place();
    const [caller, callee] = await pair(
      { ...where, privateData: 'welcome' },
      { privateData: pattern(512, 1) },
    );
    expect(caller.privateData).toEqual(Buffer.from('welcome'));
    expect(callee.privateData).toEqual(pattern(512, 1));
    expect(caller.remoteAddress).toBe(where.path ?? where.host);
    expect(callee.remoteAddress).toBe(where.path ?? caller.device.address ?? '127.0.0.1');
  });

  test('a place takes one listener at a time', async () => {
    const where = place();
    const first = await listening(where);
    expect(await codeOf(listen(where))).toBe('EADDRINUSE');
    await connected(where);
    await first.close();
    await listening(where);
    await connected(where);
  });

  test('closing a listener ends its loop and turns away the unaccepted, and no more', async () => {
    const stop = new AbortController();
    const listener = await listening({ ...place(), signal: stop.signal });
    const [kept, waiting] = [await connected(listener.address()), await connected(listener.address())];
    const accepted = await listener.accept();
    stop.abort();
    expect(await codeOf(waiting.closed)).toBe('ECONNRESET');
    expect(await codeOf(listener.accept())).toBe('ECANCELED');
    expect(await listener[Symbol.asyncIterator]().next()).toEqual({ done: true });
    await kept.send('still here');
    expect(String(await accepted.recv())).toBe('still here');
    await accepted.close();
  });

  test('a full backlog refuses callers until one is accepted', async () => {
    const listener = await listening({ ...place(), backlog: 1 });
    await connected(listener.address());
    expect(await codeOf(connect(listener.address()))).toBe('ECONNREFUSED');
    await listener.accept();
    await connected(listener.address());
  });

  test('an aborted wait loses nothing', async () => {
    const listener = await listening(place());
    const reason = new Error('enough');
    const abortedWhile = (wait) => {
      const stop = new AbortController();
      const waiting = wait({ signal: stop.signal });
      stop.abort(reason);
      return failureOf(waiting);
    };
    expect(await abortedWhile((options) => listener.accept(options))).toBe(reason);
    expect(await abortedWhile((options) => connect({ ...listener.address(), ...options }))).toBe(reason);
    const caller = await connected(listener.address());
    const callee = await listener.accept();
    const into = alloc(MiB);
    expect(await abortedWhile((options) => callee.recv({ into, ...options }))).toBe(reason);
    await caller.send(pattern(MiB, 1));
    expect(await failureOf(callee.recv({ signal: AbortSignal.abort(reason) }))).toBe(reason);
    expect((await callee.recv()).equals(pattern(MiB, 1))).toBe(true);
    expect(into.equals(Buffer.alloc(MiB))).toBe(true);
  });

  test('a listener that does not answer is ETIMEDOUT', async () => {
    const { address, pid } = await startPeer('process', place());
    process.kill(pid, 'SIGSTOP');
    expect(await codeOf(connect({ ...address, timeout: 200 }))).toBe('ETIMEDOUT');
  });

  test('a killed peer rejects all that is pending', async () => {
    const peer = await startPeer('process', place());
    const conn = await connected({ ...peer.address, privateData: 'idle', keepAlive: 50 });
    await conn.send(Buffer.alloc(2 * MiB));
    const remote = { addr: 0, length: 8, rkey: 1 };
    const pending = [
      conn.send(Buffer.alloc(MiB)),
      conn.send('x'),
      conn.read(remote),
      conn.recv(),
      conn.closed,
    ];
    const errors = Promise.all(pending.map(failureOf));
    await peer.kill();
    for (const error of await errors) {
      expect(error).toBeInstanceOf(VerbsError);
      expect(error.code).toBe('ECONNRESET');
    }
    expect(await codeOf(conn.close())).toBe('ECONNRESET');
    expect(await codeOf(connect(peer.address))).toBe('ECONNREFUSED');
  });

  test('a bad message is refused alone', async () => {
    const [caller, callee] = await pair({ ...place(), maxMessageSize: '100k' });
    const detached = new Uint8Array(8);
    structuredClone(detached, { transfer: [detached.buffer] });
    expect(await codeOf(caller.send(Buffer.alloc(100 * 1024 + 1)))).toBe('EMSGSIZE');
    for (const bad of [undefined, null, 7, [1], {}, detached])
      expect(await codeOf(caller.send(bad))).toBe('EINVAL');
    const vanishing = new Uint8Array(8);
    const [ahead, queued] = [caller.send(Buffer.alloc(100 * 1024)), caller.send(vanishing)];
    structuredClone(vanishing, { transfer: [vanishing.buffer] });
    expect(await codeOf(queued)).toBe('EINVAL');
    await Promise.all([ahead, caller.send('next')]);
    expect((await callee.recv()).length).toBe(100 * 1024);
    expect(String(await callee.recv())).toBe('next');
  });

  test('closing the device ends its connections and listeners', async () => {
    const where = place();
    const device = open_device({ address: where.host });
    const listener = await listening({ ...where, device, ...(route === 'tcp' && { transport: 'tcp' }) });
    await connected(listener.address());
    const callee = await listener.accept();
    const pending = [callee.recv(), callee.closed, listener.accept()].map(codeOf);
    expect(callee.device).toBe(device);
    device.close();
    expect(await Promise.all(pending)).toEqual(Array(3).fill('ECANCELED'));
  });

  test('a crowd of callers gets in', async () => {
    const { address } = await startPeer('process', place());
    const crowd = await Promise.all(
      Array.from({ length: 150 }, () => connected({ ...address, privateData: 'echo' })),
    );
    expect(new Set(crowd.map((conn) => conn.device)).size).toBe(1);
    const echoes = await Promise.all(
      crowd.map((conn, index) => sendJson(conn, index).then(() => recvJson(conn))),
    );
    expect(echoes).toEqual([...crowd.keys()]);
    await Promise.all(crowd.map((conn) => conn.close()));
  });

  test('connecting and closing leaves no descriptor behind', async () => {
    const { address, pid } = await startPeer('process', place());
    const descriptors = () => [process.pid, pid].map((id) => readdirSync(`/proc/${id}/fd`).length);
    const cycle = async () => {
      const conn = await connect({ ...address, privateData: 'echo' });
      await conn.send('once');
      await conn.recv();
      await conn.close();
    };
    await cycle();
    const before = descriptors();
    for (let round = 0; round < 40; round++) await cycle();
    // An arena of shared memory may have been begun since.
    await vi.waitFor(
      () => descriptors().forEach((count, side) => expect(count).toBeLessThanOrEqual(before[side] + 1)),
      20_000,
    );
  });

  test('the shared device waits for another call, and closes once it is left alone', async () => {
    const { address } = await startPeer('process', place());
    const [result] = await succeed(
      runScript(`
        const options = { ...${JSON.stringify(address)}, privateData: 'echo' };
        const first = await connect(options);
        await first.close();
        const stayedOpen = !first.device.closed;
        while (!first.device.closed) await new Promise((resolve) => setTimeout(resolve, 100));
        console.log(stayedOpen);`),
    );
    expect(result.output).toBe('true\n');
  });

  test('a busy connection lets timers and I/O run', async () => {
    const { address } = await startPeer('process', place());
    const [echo, owner] = await Promise.all(
      ['echo', 'expose'].map((privateData) => connected({ ...address, privateData })),
    );
    const [near, far] = await pair(place());
    await sendJson(owner, { size: 64, shared: true });
    const remote = await recvJson(owner);
    const loops = [
      () => echo.send('ping').then(() => echo.recv()),
      () => owner.read(remote),
      () => Promise.all([near.send('ping'), far.recv()]),
    ];
    for (const step of loops) {
      const others = { done: 0 };
      setTimeout(() => others.done++, 5);
      stat('.', () => others.done++);
      while (others.done < 2) await step();
      expect(others.done).toBe(2);
    }
  });

  test('a program that closes everything exits by itself, and not before', async () => {
    const [result] = await succeed(
      runScript(`
        const where = ${JSON.stringify(place())};
        const listener = await listen(where);
        const caller = await connect(where);
        const callee = await listener.accept();
        listener.close();
        setTimeout(() => caller.send(Buffer.alloc(1 << 20)).then(() => caller.close()), 100).unref();
        callee.closed.then(() => console.log('closed'));`),
    );
    expect(result.output).toBe('closed\n');
  });

  test('what is unreferenced or has failed keeps no process alive, and rejects nothing unhandled', async () => {
    const [result] = await succeed(
      runScript(`
        const where = ${JSON.stringify(place())};
        const listener = (await listen(where)).unref();
        const pairs = [];
        for (let count = 0; count < 2; count++) pairs.push([await connect(where), await listener.accept()]);
        pairs[0].forEach((conn) => conn.unref());
        pairs[1][0].destroy();`),
    );
    expect(result.output).toBe('');
  });

  test('messages that were sent leave even if the sender exits at once', async () => {
    const listener = await listening({ ...place(), keepAlive: 50 });
    await Promise.all([
      succeed(
        runScript(`
          const conn = await connect(${JSON.stringify(listener.address())});
          for (let count = 0; count < 10; count++) await conn.send(String(count));
          process.exit();`),
      ),
      listener.accept().then(async (conn) => {
        for (let count = 0; count < 10; count++) expect(String(await conn.recv())).toBe(String(count));
        expect(await codeOf(conn.recv())).toBe('ECONNRESET');
      }),
    ]);
  });

  test('a lone message leaves at once, though its sender never yields again', async () => {
    const listener = await listening(place());
    runScript(`
      const conn = await connect(${JSON.stringify(listener.address())});
      await conn.recv();
      await conn.send('alone');
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);`);
    const conn = await listener.accept();
    onTestFinished(() => conn.destroy());
    await conn.send('go');
    expect(String(await conn.recv())).toBe('alone');
    expect(conn.route).toBe(route);
  });
});

describe('on one host', () => {
  test('the socket file is private, goes with its listener, and is replaced only when stale', async () => {
    const path = socketPath();
    expect(await codeOf(connect({ path }))).toBe('ENOENT');
    await (await startPeer('process', { path })).kill();
    expect(statSync(path).mode & 0o777).toBe(0o600);
    await (await listen({ path })).close();
    expect(existsSync(path)).toBe(false);

    const server = net.createServer().listen(path);
    await once(server, 'listening');
    expect(await codeOf(listen({ path }))).toBe('EADDRINUSE');
    await once(server.close(), 'close');
    writeFileSync(path, 'precious');
    expect(await codeOf(listen({ path }))).toBe('EADDRINUSE');
    expect(readFileSync(path, 'utf8')).toBe('precious');
  });

  test('a terminated Worker rejects all that is pending', async () => {
    const peer = await startPeer('thread', PLACES.path());
    const conn = await connected({ ...peer.address, privateData: 'idle' });
    const pending = [conn.recv(), conn.closed].map(codeOf);
    await peer.kill();
    expect(await Promise.all(pending)).toEqual(['ECONNRESET', 'ECONNRESET']);
  });

  test('the memory of a stopped owner can be read and written, and the connection closed', async () => {
    const { address, pid } = await startPeer('process', PLACES.path());
    const conn = await connected({ ...address, privateData: 'expose' });
    await sendJson(conn, { size: MiB, shared: true });
    const remote = await recvJson(conn);
    process.kill(pid, 'SIGSTOP');
    await conn.write(remote, Buffer.alloc(MiB));
    await conn.fetchAdd(remote, 5n);
    expect((await conn.read(remote)).readBigUInt64LE()).toBe(5n);
    await conn.close();
  });
});

describe('on the network', () => {
  test('host names resolve, and ports can be picked', async () => {
    const listener = await listening({ host: 'localhost', port: 0, udpPort: 0 });
    const { port, udpPort } = listener.address();
    expect((await connected({ host: 'localhost', port: String(port), udpPort })).route).toBe('udp');
  });

  test('listeners of one thread share an address, and a port without one refuses', async () => {
    const host = loopbackHost();
    const [[, first], [, second]] = [await pair({ host, port: 1 }), await pair({ host, port: 2 })];
    expect(second.device).toBe(first.device);
    expect(await codeOf(connect({ host, port: 3 }))).toBe('ECONNREFUSED');
  });

  test('several processes call out from one address, and leave it free for a listener', async () => {
    const [listener, localAddress] = [await listening(PLACES.udp()), loopbackHost()];
    for (let count = 0; count < 3; count++) {
      runScript(`await connect(${JSON.stringify({ ...listener.address(), localAddress })});`);
      const conn = await listener.accept();
      onTestFinished(() => conn.destroy());
      expect(conn.remoteAddress).toBe(localAddress);
    }
    await pair({ host: localAddress, port: 1 });
  });
});
