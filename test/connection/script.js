// One side of a random conversation. Both sides play a script, and their logs are compared afterwards.
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { isMainThread } from 'node:worker_threads';
import { blockFor, pattern } from './bytes.js';

/** The simulated network of each simulated device. */
export const networks = new WeakMap();

export const LARGEST = 5 << 20;
export const digest = (bytes) =>
  `${bytes.length} ${createHash('md5').update(bytes).digest('hex').slice(0, 8)}`;

async function pause(conn, { pauseMs, blocks }) {
  const network = networks.get(conn.device);
  if (pauseMs === 0) return;
  if (network) await network.sleep(pauseMs * 1000);
  else if (blocks) blockFor(pauseMs);
  else await sleep(pauseMs);
}

/** Returns the promise of the send. The bytes are spoiled as soon as they may be. */
function sendOne(conn, { size, cuts, how }, seed, log) {
  const bytes = pattern(size, seed);
  const edges = [0, ...cuts.map((cut) => cut % (size + 1)).toSorted((a, b) => a - b), size];
  const message = cuts.length === 0 ? bytes : edges.slice(1).map((end, at) => bytes.subarray(edges[at], end));
  const entry = { digest: digest(bytes), fate: 'pending' };
  const stop = new AbortController();
  const send = async () => {
    if (how !== 'try' || !conn.trySend(message)) await conn.send(message, { signal: stop.signal });
    bytes.fill(0xee);
  };
  log.sent.push(entry);
  const sent = send().then(
    () => (entry.fate = 'resolved'),
    (error) => (entry.fate = error === stop.signal.reason ? 'withdrawn' : error.code),
  );
  if (how === 'abort') stop.abort();
  return sent;
}

const ENDINGS = {
  none() {},
  end: (conn) => conn.end(),
  close: (conn) => conn.close(),
  destroy: (conn) => conn.destroy(),
  giveUp(conn) {
    const stop = new AbortController();
    queueMicrotask(() => stop.abort());
    return conn.close({ signal: stop.signal });
  },
  die(conn) {
    if (conn.route === 'self' || conn.route === 'sim') conn.destroy();
    else if (isMainThread) process.kill(process.pid, 'SIGKILL');
    else process.exit();
  },
};

async function sendAll(conn, { sends, ending, seed, readsLast }, log) {
  const pending = [];
  for (const [index, step] of sends.entries()) {
    for (let count = 0; count < step.repeat; count++) {
      pending.push(sendOne(conn, step, seed + 1000 * index + count, log));
      // A side that does not read cannot wait for its sends: the peer may be doing the same.
      if (step.waits && !readsLast) await pending.at(-1);
    }
    await pause(conn, step);
  }
  await Promise.allSettled([ENDINGS[ending](conn), ...pending]);
}

async function receiveAll(conn, { receives }, log) {
  const reused = conn.messages({ reuse: true });
  const kept = [];
  let into;
  const ways = {
    recv: () => conn.recv(),
    into: () => conn.recv({ into: (into ??= Buffer.allocUnsafeSlow(LARGEST)) }),
    reuse: async () => (await reused.next()).value ?? null,
    abort() {
      const stop = new AbortController();
      const message = conn.recv({ signal: stop.signal });
      stop.abort();
      return message.catch((error) => (error.name === 'AbortError' ? conn.recv() : Promise.reject(error)));
    },
  };
  try {
    for (let index = 0; ; index++) {
      const step = receives[index % receives.length];
      const message = await ways[step.how]();
      if (message === null) break;
      if (index < receives.length) await pause(conn, step);
      log.received.push(digest(message));
      if (step.how === 'recv') kept.push([index, message]);
    }
    log.end = 'clean';
  } catch (error) {
    log.end = error.code;
  }
  for (const [index, message] of kept) log.received[index] = digest(message);
}

/** Resolves, once every promise of the connection has settled, to what happened. */
export async function play(conn, script) {
  const log = { sent: [], received: [] };
  const closed = conn.closed.then(
    () => 'clean',
    (error) => error.code,
  );
  const reading = (script.readsLast ? closed : Promise.resolve()).then(() => receiveAll(conn, script, log));
  await Promise.all([sendAll(conn, script, log), reading]);
  return { ...log, closed: await closed, bufferedAmount: conn.bufferedAmount };
}
