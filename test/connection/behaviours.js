// What the far side of a test does. The caller names a behaviour in its private data.
import { createHash } from 'node:crypto';
import { createServer } from 'node:http';
import { pipeline } from 'node:stream/promises';
import { Access, alloc } from 'soft-rdma';
import { blockFor, pattern } from './bytes.js';
import { play } from './script.js';

export { blockFor, pattern };

const { REMOTE_READ, REMOTE_WRITE, REMOTE_ATOMIC } = Access;

export const sendJson = (conn, value) => conn.send(JSON.stringify(value));
export const recvJson = async (conn) => JSON.parse(await conn.recv());

/** Sends messages of these sizes while it receives the same sizes. Returns the indexes of those that came wrong. */
export async function exchange(conn, sizes, ourSeed, theirSeed) {
  const wrong = [];
  const sending = async () => {
    for (const [index, size] of sizes.entries()) await conn.send(pattern(size, ourSeed + index));
  };
  const receiving = async () => {
    for (const [index, size] of sizes.entries()) {
      if (!(await conn.recv()).equals(pattern(size, theirSeed + index))) wrong.push(index);
    }
  };
  await Promise.all([sending(), receiving()]);
  return wrong;
}

/** What `collect` and `script` have seen, by the caller's name for it. */
const collected = new Map();

const behaviours = {
  async echo(conn) {
    for await (const message of conn) await conn.send(message);
  },

  async echoInPlace(conn) {
    for await (const message of conn.messages({ reuse: true })) await conn.send(message);
  },

  async exchange(conn) {
    await sendJson(conn, await exchange(conn, await recvJson(conn), 5000, 0));
  },

  /** Sends without waiting, and closes at once. */
  async farewell(conn) {
    for (const [index, size] of (await recvJson(conn)).entries()) conn.send(pattern(size, index));
    await conn.close();
  },

  async collect(conn) {
    const gather = async () => {
      const sizes = [];
      for await (const message of conn) sizes.push(message.length);
      return sizes;
    };
    const name = String(await conn.recv());
    collected.set(name, gather());
    await conn.send('');
  },

  async script(conn) {
    const script = await recvJson(conn);
    const begin = () => play(conn, script);
    collected.set('script', conn.send('').then(begin, begin));
  },

  async report(conn) {
    await sendJson(conn, await collected.get(String(await conn.recv())));
  },

  /** Answers only after the caller has ended its messages. */
  async tally(conn) {
    const sizes = [];
    for await (const message of conn) sizes.push(message.length);
    await sendJson(conn, sizes);
    await conn.end();
  },

  async idle() {},

  async reset(conn) {
    await conn.recv();
    conn.destroy();
  },

  async block(conn) {
    await conn.recv();
    await conn.send('blocking');
    blockFor(10_000);
    await behaviours.echo(conn);
  },

  /** Exposes memory, then answers each message with the memory's first bytes, or closes the exposure. */
  async expose(conn) {
    const { size, shared, access = REMOTE_READ | REMOTE_WRITE | REMOTE_ATOMIC } = await recvJson(conn);
    const memory = shared ? alloc(size) : Buffer.alloc(size);
    pattern(size, 1).copy(memory);
    const table = conn.expose(memory, access);
    await sendJson(conn, table.remote());
    for await (const message of conn) {
      if (String(message) === 'revoke') table.close();
      await conn.send(memory.subarray(0, 64));
    }
  },

  /** Answers only after the caller has ended its half. */
  async digest(conn) {
    await pipeline(conn.stream(), createHash('sha256'), conn.stream());
  },

  async http(conn) {
    const server = createServer(async (request, response) => {
      response.setHeader('x-url', request.url);
      response.end(Buffer.concat(await request.toArray()));
    });
    server.emit('connection', conn.stream());
  },
};

/** A behaviour ends in an error when the test resets the connection; what matters shows at the test's side. */
export async function serve(listener) {
  for await (const conn of listener) behaviours[conn.privateData](conn).catch((error) => conn.destroy(error));
}
