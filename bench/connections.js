// Connections on one host, beside postMessage, Unix sockets, TCP and zeromq.
//
//     node bench/connections.js [--rounds 7] [--ms 400] [--only NAME] [--json]
//
// Every contender does the same work: one call for each message, with no batching by the caller, and a receiver
// that reads every byte and answers each group of messages. The contenders take turns in each round.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { Worker } from 'node:worker_threads';
import { CONTENDERS } from './connection-contenders.js';
import { everyBytes, payload, REPLY_BYTES } from './connection-work.js';

const PEER = fileURLToPath(new URL('connection-peer.js', import.meta.url));

/** At most `window` groups of `group` messages go unanswered, since `postMessage` has no back-pressure. */
export const WORKS = [
  {
    name: '64 B message rate',
    unit: 'M/s',
    size: 64,
    group: 4096,
    window: 4,
    figure: (count, ms) => count / ms / 1e3,
  },
  {
    name: '64 B latency, one way',
    unit: 'µs',
    lowerIsBetter: true,
    size: 64,
    group: 1,
    window: 1,
    figure: (count, ms) => (ms * 1e3) / count / 2,
  },
  {
    name: '1 MiB bandwidth',
    unit: 'GB/s',
    size: 1 << 20,
    group: 4,
    window: 2,
    figure: (count, ms) => (count * 2 ** 20) / ms / 1e6,
  },
];

/** Starts a contender's peer. `sample(ms)` then does the work for about that long and gives the figure. */
async function start(contender, { size, group, window, figure }, path) {
  const argv = [JSON.stringify({ name: contender.name, path, groupBytes: size * group })];
  const peer = contender.peer === 'thread' ? new Worker(PEER, { argv }) : fork(PEER, argv);
  const ended = once(peer, 'exit');
  const [address] = await once(peer, 'message');
  const message = payload(size);
  let unanswered = 0;
  let wake;
  const answer = () => new Promise((resolve) => (wake = resolve));
  const onReply = () => {
    unanswered--;
    wake?.();
  };
  const side = await contender.connect(address, everyBytes(REPLY_BYTES, onReply), peer);

  async function sample(ms) {
    const startMs = performance.now();
    let count = 0;
    for (; performance.now() - startMs < ms; count += group) {
      unanswered++;
      for (let sent = 0; sent < group; sent++) {
        const backPressure = side.send(message);
        if (backPressure) await backPressure;
      }
      if (unanswered === window) await answer();
    }
    for (let left = unanswered; left > 0; left = unanswered) await answer();
    return figure(count, performance.now() - startMs);
  }

  async function stop() {
    await side.close();
    await (contender.peer === 'thread' ? peer.terminate() : peer.disconnect());
    await ended;
  }
  return { contender, sample, stop, samples: [] };
}

function summarize({ contender: { name, peer, ours = false }, samples }) {
  const sorted = samples.toSorted((a, b) => a - b);
  return {
    name,
    peer,
    ours,
    median: sorted[sorted.length >> 1],
    min: sorted[0],
    max: sorted.at(-1),
    samples,
  };
}

/**
 * Gives `{ name, unit, lowerIsBetter, results }` for each work, with `{ name, peer, ours, median, min, max, samples }`
 * for each contender. `onProgress` gets a line of text before each round.
 */
export async function measureConnections({
  rounds = 7,
  ms = 400,
  contenders = CONTENDERS,
  works = WORKS,
  onProgress,
} = {}) {
  const folder = mkdtempSync(join(tmpdir(), 'soft-rdma-'));
  const rows = [];
  try {
    for (const work of works) {
      const runs = [];
      for (const contender of contenders) {
        runs.push(await start(contender, work, join(folder, `${rows.length}-${runs.length}.sock`)));
        await runs.at(-1).sample(ms);
      }
      for (let round = 1; round <= rounds; round++) {
        onProgress?.(`${work.name}: round ${round} of ${rounds}`);
        for (const run of runs) run.samples.push(await run.sample(ms));
      }
      for (const run of runs) await run.stop();
      const { name, unit, lowerIsBetter = false } = work;
      rows.push({ name, unit, lowerIsBetter, results: runs.map(summarize) });
    }
  } finally {
    rmSync(folder, { recursive: true });
  }
  return rows;
}

const rounded = (value) => Number(value.toPrecision(3));

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const options = {
    rounds: { type: 'string', default: '7' },
    ms: { type: 'string', default: '400' },
    only: { type: 'string', default: '' },
    json: { type: 'boolean' },
  };
  const { rounds, ms, only, json } = parseArgs({ options }).values;
  const rows = await measureConnections({
    rounds: Number(rounds),
    ms: Number(ms),
    contenders: CONTENDERS.filter(({ name }) => name.includes(only)),
    onProgress: process.stderr.isTTY ? console.error : undefined,
  });
  if (json) console.log(JSON.stringify(rows));
  for (const { name, unit, results } of json ? [] : rows) {
    console.log(`${name}, ${unit}`);
    const cells = ({ median, min, max }) => ({
      median: rounded(median),
      min: rounded(min),
      max: rounded(max),
    });
    console.table(Object.fromEntries(results.map((result) => [result.name, cells(result)])));
  }
}
