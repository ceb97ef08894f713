import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { Readable } from 'node:stream';
import { finished, pipeline } from 'node:stream/promises';
import tls from 'node:tls';
import { expect, test } from 'vitest';
import { pattern } from './behaviours.js';
import { codeOf, pair, PLACES, simulate } from './support.js';

async function streams(listenOptions) {
  const sides = await pair({ ...PLACES.path(), ...listenOptions });
  // The connections are destroyed as the test ends.
  return sides.map((conn) => conn.stream().on('error', () => {}));
}

const readAll = async (stream) => Buffer.concat(await stream.toArray());

test('a chunk may be larger than the largest message', async () => {
  const [near, far] = await streams({ maxMessageSize: 1000 });
  near.end(pattern(100_500, 1));
  expect((await readAll(far)).equals(pattern(100_500, 1))).toBe(true);
});

test('a stream and whole messages can face each other', async () => {
  const [near, far] = await pair(PLACES.path());
  near.stream().end('request');
  expect(String(await far.recv())).toBe('request');
  expect(await far.recv()).toBeNull();
  await Promise.all(['an', '', 'swer'].map((part) => far.send(part)));
  await far.close();
  expect(String(await readAll(near.stream()))).toBe('answer');
});

test('writing stops while nobody reads', () =>
  simulate({}, async ({ net, server, client }) => {
    const [near, far] = (await pair(server, client)).map((conn) => conn.stream());
    let produced = 0;
    function* chunks() {
      for (; produced < 1000; produced++) yield Buffer.alloc(10_000);
    }
    const writing = pipeline(Readable.from(chunks()), near);
    await net.sleep(10e6);
    expect(produced).toBeLessThan(200);
    expect((await readAll(far)).length).toBe(10e6);
    await writing;
    near.destroy();
  }));

test('a failed source is a reset at the peer, not an end', async () => {
  const [near, far] = await streams();
  const reading = codeOf(readAll(far));
  async function* failing() {
    yield 'half';
    throw new Error('disk on fire');
  }
  await expect(pipeline(failing, near)).rejects.toThrow('disk on fire');
  expect(await reading).toBe('ECONNRESET');
});

test('a reset reaches a stream that is not being read', async () => {
  const [near, far] = await streams();
  const fate = codeOf(finished(far.pause()));
  near.destroy(new Error('gone'));
  expect(await fate).toBe('ECONNRESET');
});

test('leaving a loop over the stream still delivers what was written', async () => {
  const [near, far] = await streams();
  far.write('question');
  for await (const question of near) {
    await new Promise((resolve) => near.write(`answer to ${question}`, resolve));
    break;
  }
  expect(String(await readAll(far))).toBe('answer to question');
});

test('a reader that leaves stops its writer', async () => {
  const [near, far] = await streams();
  function* endless() {
    for (;;) yield Buffer.alloc(10_000);
  }
  far.once('data', () => far.destroy());
  expect(await codeOf(pipeline(Readable.from(endless()), near))).toBe('EPIPE');
});

test('a stream closes once the peer has closed and all is read, so that a pool lets go of it', async () => {
  const [near, far] = await streams();
  far.write('last words', () => far.destroy());
  const chunks = [];
  await once(
    near.on('data', (chunk) => chunks.push(chunk)),
    'close',
  );
  expect(chunks.join()).toBe('last words');
  expect(near.errored).toBeNull();
});

test('destroy drops a write that the peer does not read', async () => {
  const [near, far] = await pair(PLACES.path());
  near.stream().write(Buffer.alloc(16 << 20));
  while (near.bufferedAmount === 0) await new Promise(setImmediate);
  near.stream().destroy();
  await expect(near.closed).rejects.toMatchObject({ code: 'ECANCELED' });
  await expect(far.closed).rejects.toMatchObject({ code: 'ECONNRESET' });
});

test('setTimeout tells of idleness', async () => {
  const [near] = await streams();
  await once(near.setTimeout(5), 'timeout');
  expect(near.destroyed).toBe(false);
});

test('TLS runs over it', async () => {
  const [near, far] = await streams();
  const psk = randomBytes(32);
  const server = tls.createServer({ pskCallback: () => psk }, (socket) => socket.pipe(socket));
  server.emit('connection', far);
  const secure = tls.connect({
    socket: near,
    pskCallback: () => ({ psk, identity: 'near' }),
    checkServerIdentity() {},
  });
  secure.end(pattern(300_000, 1));
  expect((await readAll(secure)).equals(pattern(300_000, 1))).toBe(true);
});
