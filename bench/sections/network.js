// Connections over TCP, TLS and RoCE, beside the sockets of node:net and node:tls.
import { execFileSync, spawnSync } from 'node:child_process';
import { startProcess } from '../harness/actors.js';
import { versusTable } from '../harness/compare.js';
import { canMakeLongLink, LONG_LINK_MISSING, withLongLink } from '../harness/long-link.js';
import { KiB, MiB } from '../harness/workload.js';

const LOOPBACK = [0, 1].map(() => ({ address: '127.0.0.1', launcher: [] }));
const SMALL_BYTES = 200;

let certificate;

const hasOpenssl = () => spawnSync('openssl', ['version']).status === 0;

/** Options that suit both sides. */
function tlsOptions() {
  const command = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=bench';
  certificate ??= execFileSync('openssl', command.split(' '), { stdio: 'pipe', encoding: 'utf8' });
  return { key: certificate, cert: certificate, ca: certificate, servername: 'bench' };
}

/** Each gives a rate, from a caller and a server that are connected. */
const LOADS = {
  async flood({ size, link }, caller, server, { warmSeconds, seconds }) {
    // A window takes many round trips to open, and loss makes the rate swing.
    const stretch = link === undefined ? 3 : link.loss > 0 ? 12 : 5;
    await caller.call('flood');
    return server.call('arrivalRate', size, 3 * warmSeconds, stretch * seconds);
  },

  roundTrip: (_, caller, __, timing) =>
    caller.call('roundTripRate', { ...timing, warmSeconds: 3 * timing.warmSeconds }),

  /** Echoes for each second of CPU. */
  async cpu(_, caller, server, timing) {
    const count = Math.ceil(5000 * timing.seconds);
    const used = async () => (await caller.call('cpuSeconds')) + (await server.call('cpuSeconds'));
    // A service that has run for long has compiled code, which so few messages would not bring about.
    await caller.call('roundTripRate', timing);
    await caller.call('pace', Math.ceil(count / 3));
    const before = await used();
    await caller.call('pace', count);
    return count / ((await used()) - before);
  },
};

async function runBetween([from, to], row, way, { cpus, node, timing }) {
  const spec = { way, size: row.size, echoes: row.load !== 'flood', tls: row.tls ? tlsOptions() : undefined };
  const server = startProcess('network', cpus[1], node, undefined, to.launcher);
  const caller = startProcess('network', cpus[0], node, undefined, from.launcher);
  try {
    await caller.call('dial', spec, await server.call('serve', spec, to.address));
    return { rate: await LOADS[row.load](row, caller, server, timing) };
  } finally {
    await caller.stop();
    await server.stop();
  }
}

function versus(row, ourWay, peerName, peerWay) {
  const by = (way) => (context) =>
    row.link
      ? withLongLink(row.link, (ends) => runBetween(ends, row, way, context))
      : runBetween(LOOPBACK, row, way, context);
  const ours = { name: 'soft-rdma', run: by(ourWay) };
  return { ...row, needs: ['two cores'], ours, peers: [{ name: peerName, run: by(peerWay) }] };
}

const NEAR = [
  { id: 'rate', work: 'Awaited 200 B sends', load: 'flood', size: SMALL_BYTES, unit: 'M/s', goal: 4 },
  { id: 'round-trip', work: '200 B round trip', load: 'roundTrip', size: SMALL_BYTES, unit: 'µs', goal: 0.5 },
  { id: 'bandwidth', work: '1 MiB bandwidth', load: 'flood', size: MiB, unit: 'GB/s', goal: 1.2 },
  {
    id: 'cpu',
    work: 'CPU of an echo, at 1,000 a second',
    load: 'cpu',
    size: SMALL_BYTES,
    unit: 'µs',
    goal: 1,
  },
];

const TCP_ROWS = NEAR.map((row) => versus({ ...row, id: `tcp-${row.id}` }, 'messages', 'node:net', 'framed'));

const TLS_ROWS = NEAR.map(({ id, work, ...row }) => {
  const goal = row.unit === 'µs' ? 1.11 : 0.9;
  return versus(
    { ...row, id: `tls-${id}`, work: `${work}, TLS`, goal, tls: true },
    'messages',
    'node:tls',
    'framed',
  );
});

const TRAFFIC = [
  { id: '1k', work: '1 KB messages', way: 'messages', size: 1000 },
  { id: '100k', work: '100 KB messages', way: 'messages', size: 100_000 },
  { id: '1m', work: '1 MiB messages', way: 'messages', size: MiB },
  { id: 'stream', work: '`stream()`', way: 'stream', size: 64 * KiB },
];

function rowsOver(link, isRoce) {
  const percent = 100 * link.loss;
  return TRAFFIC.map(({ id, work, way, size }) => {
    const row = {
      id: `long-${isRoce ? 'roce' : 'tcp'}-${link.roundTripMs}ms-loss${percent}-${id}`,
      work: `${work}${isRoce ? ' by RoCE' : ''}, ${link.roundTripMs} ms${percent ? `, ${percent}% loss` : ''}`,
      goal: isRoce ? 0.5 : 0.9,
    };
    // The relay needs a share of the cores too.
    const rest = { load: 'flood', size, link, unit: 'MB/s', sharesCores: true };
    return versus({ ...row, ...rest }, isRoce ? `RoCE ${way}` : way, 'TCP socket', 'plain');
  });
}

const LONG_ROWS = [
  ...[2, 20].flatMap((roundTripMs) => [0, 0.01].flatMap((loss) => rowsOver({ roundTripMs, loss }, false))),
  ...rowsOver({ roundTripMs: 2, loss: 0 }, true),
];

/** `rows`, or none if they are wanted and cannot be run. */
function provided(rows, canRun, missing, context) {
  if (!rows.some(({ id }) => context.selects(id)) || canRun()) return rows;
  context.note(missing);
  return [];
}

export async function* network(context) {
  const tlsRows = provided(TLS_ROWS, hasOpenssl, 'TLS is left out. It needs the `openssl` command.', context);
  const near =
    'Two processes over loopback, beside a socket with length framing and `noDelay`. On both, a send is over once the ' +
    'kernel has all of it. Every receiver reads every byte, and CPU is that of both ends.';
  yield versusTable(
    { id: 'tcp', title: 'Over TCP and TLS', caption: near },
    [...TCP_ROWS, ...tlsRows],
    context,
  );

  const far =
    'Goodput between two network namespaces, beside a plain socket that neither frames nor waits for its writes. The ' +
    'time is the round trip. A relay process, which shares the two cores, delays each 1500-byte packet and loses ' +
    'some at random in both directions.';
  const longRows = provided(LONG_ROWS, canMakeLongLink, LONG_LINK_MISSING, context);
  yield versusTable({ id: 'long-links', title: 'Over long links', caption: far }, longRows, context);
}
