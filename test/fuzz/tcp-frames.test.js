// A relay cuts and alters the real stream between two sides, so that what it makes up gets as deep as a frame can.
import { once } from 'node:events';
import net from 'node:net';
import { setImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import { Access, connect } from 'soft-rdma';
import { expect, onTestFinished, test } from 'vitest';
import { pattern } from '../connection/behaviours.js';
import { listening } from '../connection/support.js';
import { orVerbsError } from './connection-support.js';
import { fuzzOptions, fuzzTimeout } from './options.js';

const LOCAL = { host: '127.0.0.1', port: 0 };
const SIZES = [0, 5, 300, 70_001, 3];
const GUARD_BYTES = 64;

const byte = fc.oneof(fc.constantFrom(0, 1, 2, 3, 4, 5, 0x7f, 0x80, 0xff), fc.nat(255));
/** What befalls one frame. */
const fate = fc.record({
  edits: fc.array(fc.tuple(fc.oneof(fc.nat(4), fc.nat(40)), byte), { maxLength: 3 }),
  copies: fc.constantFrom(1, 1, 1, 1, 0, 2, 70),
  /** It is cut or padded to this, and its header says so. */
  length: fc.option(fc.oneof(fc.nat(48), fc.constantFrom(65_600, 65_604)), { freq: 2, nil: undefined }),
  junk: fc.oneof({ weight: 5, arbitrary: fc.constant([]) }, fc.array(byte, { maxLength: 24 })),
});
const cuts = fc.array(fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 1, max: 70_000 })), {
  maxLength: 60,
});

function alter(frame, { edits, copies, length, junk }) {
  const altered = Buffer.concat([frame], length === undefined ? frame.length : 4 + length);
  altered.writeUIntBE(altered.length - 4, 1, 3);
  for (const [offset, value] of edits) altered[offset] = value;
  return Buffer.concat([...Array(copies).fill(altered), Buffer.from(junk)]);
}

/** Passes frames on as `fates` says, in pieces as long as `lengths` says. Both directions draw on the same lists. */
async function forward(from, to, fates, lengths) {
  let unread = Buffer.alloc(0);
  for await (const bytes of from) {
    unread = Buffer.concat([unread, bytes]);
    for (let end; unread.length >= 4 && unread.length >= (end = 4 + unread.readUIntBE(1, 3));) {
      const next = fates.shift();
      let rest = next ? alter(unread.subarray(0, end), next) : unread.subarray(0, end);
      unread = unread.subarray(end);
      while (rest.length > 0) {
        const piece = rest.subarray(0, lengths.shift());
        to.write(piece);
        rest = rest.subarray(piece.length);
        await setImmediate();
      }
    }
  }
}

async function scene() {
  const listener = await listening({ ...LOCAL, maxMessageSize: '1MiB' });
  const memory = Buffer.alloc(3 * GUARD_BYTES);
  const serve = async (conn) => {
    const rights = Access.REMOTE_READ | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC;
    const exposed = conn.expose(memory.subarray(GUARD_BYTES, -GUARD_BYTES), rights);
    await conn.send(JSON.stringify(exposed.remote()));
    for await (const message of conn) await conn.send(message);
  };
  void (async () => {
    for await (const conn of listener) void orVerbsError(serve(conn));
  })();

  const sockets = new Set();
  let plan;
  const relay = net.createServer({ noDelay: true }, (near) => {
    const far = net.connect({ ...listener.address(), noDelay: true });
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from.on('error', () => {}));
      void forward(from, to, ...plan)
        .catch(() => {})
        .then(() => to.end());
    }
  });
  await once(relay.listen(LOCAL), 'listening');
  onTestFinished(() => void relay.close());
  const hangUp = () => sockets.forEach((socket) => sockets.delete(socket.destroy()));

  /** What came back. A stream that has lost a frame just waits, so the relay hangs up after `limitMs`. */
  async function converse(fates, lengths, limitMs) {
    plan = [[...fates], [...lengths]];
    const timer = limitMs && setInterval(hangUp, limitMs);
    let conn;
    try {
      conn = await connect({ ...LOCAL, port: relay.address().port, maxMessageSize: '1MiB' });
      const remote = JSON.parse(await conn.recv());
      const answers = [];
      await conn.write(remote, Buffer.alloc(8, 1));
      await conn.fetchAdd(remote, 1n);
      answers.push(await conn.read(remote, { length: 2 }));
      for (const size of SIZES) answers.push(await conn.send(pattern(size, 1)).then(() => conn.recv()));
      await conn.close();
      return answers;
    } finally {
      clearInterval(timer);
      conn?.destroy();
      hangUp();
    }
  }
  return { converse, guards: () => [...memory.subarray(0, GUARD_BYTES), ...memory.subarray(-GUARD_BYTES)] };
}

function expectAll(answers) {
  const expected = [Buffer.of(2, 1), ...SIZES.map((size) => pattern(size, 1))];
  expect(expected.map((bytes, index) => bytes.equals(answers[index]))).not.toContain(false);
}

test('it makes no difference where the stream is cut', fuzzTimeout, async () => {
  const { converse } = await scene();
  const property = fc.asyncProperty(cuts, async (lengths) => expectAll(await converse([], lengths)));
  await fc.assert(property, fuzzOptions(40));
});

test('altered frames cost at most their own connection', fuzzTimeout, async () => {
  const { converse, guards } = await scene();
  const fates = fc.tuple(fc.nat(30), fc.array(fate, { minLength: 1, maxLength: 3 }));
  const property = fc.asyncProperty(fates, cuts, async ([intact, altered], lengths) => {
    // The caller's own checks of a description that was altered on its way throw these.
    const isOfDescription = (error) => error instanceof SyntaxError || error instanceof RangeError;
    await orVerbsError(
      converse([...Array(intact), ...altered], lengths, 25).catch((error) => {
        if (!isOfDescription(error)) throw error;
      }),
    );
    expect(guards().some(Boolean)).toBe(false);
    expectAll(await converse([], []));
  });
  await fc.assert(property, fuzzOptions(100));
});
