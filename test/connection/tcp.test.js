// What is particular to TCP and TLS. The suites that cover every route run over them too.
import { once } from 'node:events';
import net from 'node:net';
import tls from 'node:tls';
import { Access, connect, listen, open_device, VerbsError } from 'soft-rdma';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { succeed } from '../cli/program.js';
import { blockFor, exchange, pattern, serve } from './behaviours.js';
import { identity, trust } from './certificates.js';
import {
  codeOf,
  connected,
  failureOf,
  listening,
  loopbackHost,
  pair,
  PLACES,
  runScript,
  startPeer,
} from './support.js';

const LOCAL = { host: '127.0.0.1', port: 0 };

function stranger({ host, port }) {
  const socket = net.connect({ host, port }).on('error', () => {});
  onTestFinished(() => void socket.destroy());
  return Object.assign(socket.resume(), { gone: new Promise((resolve) => socket.on('close', resolve)) });
}

async function plainServer(onSocket) {
  const server = net.createServer((socket) => onSocket(socket.on('error', () => {}))).listen(LOCAL);
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  return { host: LOCAL.host, port: server.address().port };
}

async function expectEcho(address) {
  const conn = await connected({ ...address, privateData: 'echo' });
  expect(await exchange(conn, [1, 300_000], 0, 0)).toEqual([]);
}

describe('options', () => {
  test('TCP is the default, and udpPort or a device keeps RoCE', async () => {
    const device = open_device({ address: loopbackHost() });
    onTestFinished(() => device.close());
    const routeOf = async (...options) => (await pair(...options))[0].route;
    expect(await routeOf(LOCAL)).toBe('tcp');
    expect(await routeOf({ ...LOCAL, udpPort: 0 })).toBe('udp');
    expect(await routeOf({ device, port: 0 })).toBe('udp');
    expect(await routeOf({ device, port: 0, transport: 'tcp' })).toBe('tcp');
    expect((await listening(LOCAL)).address()).toEqual({ host: LOCAL.host, port: expect.any(Number) });
  });

  test.each([
    [{ tls: true, udpPort: 4791 }, /tls does not apply to RoCE/],
    [{ tls: true, path: '/nowhere', host: undefined, port: undefined }, /tls does not apply to a path/],
    [{ transport: 'tcp', udpPort: 4791 }, /udpPort does not apply to TCP/],
    [{ pathMtu: 1024 }, /pathMtu does not apply to TCP/],
    [{ transport: 'roce', pathMtu: 100 }, /pathMtu is 100/],
    [{ transport: 'udp' }, /transport is 'udp'/],
    [{ tls: 'yes' }, /tls is 'yes'/],
  ])('%j is refused', async (options, message) => {
    for (const call of [listen, connect]) {
      const error = await failureOf(call({ ...LOCAL, port: 1, ...options }));
      expect(error).toMatchObject({ code: 'EINVAL', message: expect.stringMatching(message) });
    }
  });

  test('failures keep the codes of node:net and node:tls', async () => {
    const closed = await listen(LOCAL);
    await closed.close();
    const error = await failureOf(connect(closed.address()));
    expect(error).toBeInstanceOf(VerbsError);
    expect(error.code).toBe('ECONNREFUSED');
    expect(await codeOf(listen({ host: '192.0.2.200', port: 0 }))).toBe('EADDRNOTAVAIL');
    expect(await codeOf(listen({ ...LOCAL, tls: {} }))).toBe('EINVAL');
    expect(await codeOf(listen({ ...LOCAL, tls: { cert: 'no', key: 'no' } }))).toMatch(/^ERR_OSSL/);
  });

  test('localAddress is where the call comes from', async () => {
    const localAddress = loopbackHost();
    const [caller, callee] = await pair(LOCAL, { localAddress });
    expect(callee.remoteAddress).toBe(localAddress);
    expect(callee.stream().remotePort).toBe(caller.stream().localPort);
  });
});

describe('TLS', () => {
  const secure = (options) => listening({ ...LOCAL, tls: { ...identity(), ...options } });
  const call = (listener, options) => connected({ ...listener.address(), tls: options });

  test('checks the certificate and its name', async () => {
    const listener = await secure();
    expect(await codeOf(call(listener, true))).toBe('DEPTH_ZERO_SELF_SIGNED_CERT');
    expect(await codeOf(call(listener, { ...trust(), servername: 'elsewhere' }))).toBe(
      'ERR_TLS_CERT_ALTNAME_INVALID',
    );
    expect((await call(listener, trust())).route).toBe('tcp');
  });

  test.each(['TLSv1.2', 'TLSv1.3'])('a listener of %s can ask for a certificate', async (maxVersion) => {
    const listener = await secure({ ...trust('client'), requestCert: true, maxVersion });
    for (const proof of [{}, identity('thief')])
      expect(await failureOf(call(listener, { ...trust(), ...proof }))).toBeInstanceOf(VerbsError);
    await connected({ ...listener.address(), tls: { ...trust(), ...identity('client') }, privateData: 'me' });
    expect(String((await listener.accept()).privateData)).toBe('me');
  });

  test('neither side falls back to plain TCP', async () => {
    const error = await failureOf(call(await secure(), false));
    expect(error.message).toMatch(/tls/);
    expect(await codeOf(call(await listening(LOCAL), trust()))).toMatch(/^(ERR_SSL|EPROTO)/);
  });

  test('hides messages and one-sided access, and notices a changed byte', async () => {
    const listener = await secure();
    const seen = [];
    let tampers = false;
    const relay = await plainServer((near) => {
      const far = stranger(listener.address()).on('data', (bytes) => seen.push(bytes));
      far.pipe(near).on('data', (bytes) => {
        seen.push(bytes);
        if (tampers) bytes[bytes.length - 1] ^= 1;
        far.write(bytes);
      });
    });
    const caller = await connected({ ...relay, tls: trust(), privateData: 'SECRET' });
    const callee = await listener.accept();
    const remote = callee.expose(Buffer.from('SECRET memory'), Access.REMOTE_READ).remote();
    await caller.send('SECRET message');
    expect(String(await callee.recv())).toBe('SECRET message');
    expect(String(await caller.read(remote))).toBe('SECRET memory');
    expect(Buffer.concat(seen).includes('SECRET')).toBe(false);
    tampers = true;
    await caller.send('changed');
    expect(await codeOf(callee.recv())).toMatch(/^ERR_SSL/);
  });

  test('a caller that is secure and speaks something else is dropped', async () => {
    const listener = await secure();
    const socket = tls.connect({ ...listener.address(), tls: undefined, ...trust() }).on('error', () => {});
    socket.resume().write('GET / HTTP/1.1\r\n\r\n');
    await new Promise((resolve) => socket.on('close', resolve));
    await call(listener, trust());
  });
});

describe.each(['tcp', 'tls'])('over %s', (name) => {
  const place = PLACES[name];

  test('strangers cost their own connection and no more', async () => {
    const listener = await listening({ ...place(), timeout: 500 });
    void serve(listener);
    const texts = ['', '\x03', 'GET / HTTP/1.1\r\n\r\n', '\x16\x03\x01\x02', '\x03\xff\xff\xff'];
    const strangers = texts.map((text) => {
      const socket = stranger(listener.address());
      socket.write(text, 'latin1');
      return socket.gone;
    });
    await Promise.all(strangers);
    await vi.waitFor(() => expectEcho(listener.address()), 20_000);
  });

  test('a crowd that says nothing keeps nobody out', async () => {
    const { address } = await startPeer('process', { ...place(), timeout: 0 });
    const crowd = [];
    for (let count = 0; count < 1030; count++)
      await once(crowd[crowd.push(stranger(address)) - 1], 'connect');
    await expectEcho(address);
    await crowd[0].gone;
  });

  test('a server that says nothing runs out of time, and one that is called off is hung up on', async () => {
    const sockets = [];
    const address = {
      ...place(),
      ...(await plainServer((socket) => sockets.push(once(socket.resume(), 'close')))),
    };
    expect(await codeOf(connect({ ...address, timeout: 100 }))).toBe('ETIMEDOUT');
    await expect(connect({ ...address, signal: AbortSignal.timeout(100) })).rejects.toThrow(/timeout/);
    await Promise.allSettled(sockets);
  });

  test('a stopped peer outlasts peerTimeout with full buffers', async () => {
    const patience = { keepAlive: 100, peerTimeout: 1000, highWaterMark: '64MiB' };
    const { address, pid } = await startPeer('process', { ...place(), ...patience });
    const conn = await connected({ ...address, ...patience, privateData: 'expose' });
    const bytes = pattern(32 << 20, 3);
    await conn.send(JSON.stringify({ size: bytes.length }));
    const remote = JSON.parse(await conn.recv());
    process.kill(pid, 'SIGSTOP');
    const written = conn.write(remote, bytes);
    setTimeout(() => process.kill(pid, 'SIGCONT'), 3500);
    await written;
    expect((await conn.read(remote)).equals(bytes)).toBe(true);
  });

  // The peer's kernel gathers such a run of sends, and would drop the last ones for input that is unread.
  test('all that a killed sender had sent arrives, though it left input unread and our writes fail', async () => {
    const listener = await listening(place());
    const COUNT = 40;
    const sender = runScript(`
      const conn = await connect(${JSON.stringify(listener.address())});
      await conn.send('ready');
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
      for (let count = 0; count < ${COUNT}; count++) await conn.send(String(count));
      process.kill(process.pid, 'SIGKILL');`);
    const conn = await listener.accept();
    await conn.recv();
    await conn.send('never read');
    blockFor(1000);
    for (let count = 0; count < 3; count++) conn.send('too late').catch(() => {});
    await sender.ended;
    for (let count = 0; count < COUNT; count++) expect(String(await conn.recv())).toBe(String(count));
    expect(await codeOf(conn.recv())).toBe('ECONNRESET');
  });

  test('sends that are not awaited keep their order, and one that is bad or withdrawn fails alone', async () => {
    const [caller, callee] = await pair(place());
    const [stop, vanishing] = [new AbortController(), new Uint8Array(8)];
    const texts = Array.from({ length: 3000 }, (_, index) => String(index).repeat(index % 200));
    const sends = texts.slice(0, 2000).map((text) => caller.send(text));
    const failures = [caller.send(vanishing), caller.send('withdrawn', { signal: stop.signal })].map(
      failureOf,
    );
    sends.push(...texts.slice(2000).map((text) => caller.send(text)), caller.close());
    structuredClone(vanishing, { transfer: [vanishing.buffer] });
    stop.abort();
    const received = [];
    for await (const message of callee) received.push(String(message));
    await Promise.all(sends);
    expect(received).toEqual(texts);
    expect(await Promise.all(failures)).toMatchObject([{ code: 'EINVAL' }, { name: 'AbortError' }]);
  });

  test('what was sent before destroy arrives', async () => {
    const [caller, callee] = await pair(place());
    for (let count = 0; count < 40; count++) await caller.send(String(count));
    caller.destroy();
    for (let count = 0; count < 40; count++) expect(String(await callee.recv())).toBe(String(count));
    expect(await codeOf(callee.recv())).toBe('ECONNRESET');
  });

  test('connections that share a thread keep their large messages apart', async () => {
    const { address } = await startPeer('process', place());
    const sizes = [70_000, 3, 1_000_001, 16_385, 65_536, 200_003];
    const wrong = [0, 1, 2, 3].map(async (seed) =>
      exchange(await connected({ ...address, privateData: 'echo' }), [...sizes, ...sizes], seed, seed),
    );
    expect((await Promise.all(wrong)).flat()).toEqual([]);
  });
});

test('a listener without descriptors turns callers away, and says why', async () => {
  const script = `
    const listener = await listen(${JSON.stringify(LOCAL)});
    const files = [];
    console.log(listener.address().port);
    try { for (;;) files.push(fs.openSync('/dev/null')); } catch { fs.closeSync(files.pop()); }
    console.log('full');`;
  const server = runScript(script, [], ['sh', '-c', 'ulimit -n 64 && exec "$@"', 'sh']);
  const [, port] = await server.says(/(\d+)\nfull/);
  const error = await failureOf(connect({ ...LOCAL, port }));
  expect(error).toMatchObject({ code: 'ECONNREFUSED', message: expect.stringMatching(/too many open/) });
  await server.says(/EMFILE.*turning callers away/);
});

test('cluster workers share a port', async () => {
  const worker = `
    const listener = await listen(${JSON.stringify({ host: loopbackHost(), port: 7471 })});
    process.send(listener.address());
    for await (const conn of listener) await conn.send(String(process.pid));`;
  const primary = `
    import cluster from 'node:cluster';
    import { once } from 'node:events';
    const source = "import { listen } from 'soft-rdma';" + ${JSON.stringify(worker)};
    cluster.setupPrimary({ execArgv: ['--input-type=module', '--eval', source], exec: 'none' });
    const [[address]] = await Promise.all([0, 1].map(() => once(cluster.fork(), 'message')));
    const pids = new Set();
    while (pids.size < 2) pids.add(String(await (await connect(address)).recv()));
    process.exit();`;
  expect(await succeed(runScript(primary))).toMatchObject([{ status: 0 }]);
});
