// ucx_perftest as a contender. docs/performance.md says what its tests do.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { text } from 'node:stream/consumers';
import { spawnPinned, TIME_LIMIT_MS } from './actors.js';
import { openLoopbackNamespace } from './namespace.js';
import { depthFor } from './workload.js';

const PERFTEST = process.env.UCX_PERFTEST ?? 'ucx_perftest';
const DEFAULT_WINDOW = 32;

/** The settings to try on each route, and a first guess at the speed, since its runs are counted and not timed. */
const ROUTES = {
  process: { transports: ['posix,self', 'posix,cma,self'], rate: 2e7, roundTrips: 2e6, bandwidth: 2e10 },
  udp: { transports: ['tcp'], rate: 3e5, roundTrips: 8e4, bandwidth: 4e9 },
};

export const UCX_MISSING =
  'UCX is missing, so its rows are left out. Install it with `micromamba create -p ./ucx -c conda-forge ucx` ' +
  'and set UCX_PERFTEST=./ucx/bin/ucx_perftest.';

/** Undefined when it is not installed. */
export function ucxVersion() {
  try {
    const help = execFileSync(PERFTEST.replace(/perftest$/, 'info'), ['-v'], { encoding: 'utf8' });
    return /\d+\.\d+\.\d+/.exec(help)[0];
  } catch (error) {
    // A search that meets a folder which this user may not read ends in EACCES.
    if (error.code === 'ENOENT' || error.code === 'EACCES') return undefined;
    throw error;
  }
}

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

const UNSHELTERED =
  'No network namespace could be made, so ucx_perftest listened on every interface until its client connected.';

/** Runs `use` with the command that starts a program where ucx_perftest, which listens everywhere, reaches nobody. */
async function sheltered(context, use) {
  const namespace = await openLoopbackNamespace();
  if (!namespace) context.note(UNSHELTERED);
  try {
    return await use(namespace?.launcher ?? []);
  } finally {
    namespace?.close();
  }
}

/** The last line of its CSV, by column name. */
async function perftest(transports, args, cpus, launcher) {
  const port = ['-p', await freePort()];
  const start = (cpu, ...words) => {
    const [command, ...rest] = [...launcher, ...words];
    return spawnPinned(cpu, command, rest, options);
  };
  const options = {
    env: { ...process.env, UCX_TLS: transports, UCX_NET_DEVICES: 'lo' },
    stdio: ['ignore', 'pipe', 'inherit'],
    timeout: TIME_LIMIT_MS,
  };
  // Its first line says that it listens; stdbuf makes it write that line at once.
  const server = start(cpus[1], 'stdbuf', '-oL', PERFTEST, ...port);
  const serverEnd = once(server, 'close');
  try {
    await Promise.race([once(server.stdout, 'data'), serverEnd]);
    const client = start(cpus[0], PERFTEST, '127.0.0.1', ...port, '-f', '-v', ...args);
    const [output, [code]] = await Promise.all([text(client.stdout), once(client, 'close')]);
    if (code !== 0) throw new Error(`ucx_perftest ${args.join(' ')} failed: ${output.trim() || 'timed out'}`);
    const lines = output.split('\n').map((line) => line.split(','));
    const names = lines.find((line) => line[0] === 'iterations');
    const values = lines.findLast((line) => line.length === names.length);
    return Object.fromEntries(names.map((name, index) => [name, Number(values[index])]));
  } finally {
    server.kill();
    await serverEnd;
  }
}

/**
 * One contender for each setting worth trying with this workload: each UCX_TLS at our queue depth and, where that
 * is not its default, the default too. Each gives `{ rate }`: messages a second, which in a latency test is the
 * inverse of the mean one-way time.
 */
export function ucxContenders({ op, size, route, latency }) {
  const { transports, rate, roundTrips, bandwidth } = ROUTES[route === 'udp' ? 'udp' : 'process'];
  const test = latency ? 'tag_lat' : { SEND: 'tag_bw', RDMA_WRITE: 'ucp_put_bw' }[op];
  const window = latency ? 1 : depthFor(size);
  const settings = transports.map((tls) => [tls, window]);
  if (window > DEFAULT_WINDOW) settings.push([transports[0], DEFAULT_WINDOW]);
  const trips = latency ? 2 : 1;
  return settings.map(([tls, outstanding]) => {
    let perSecond = 1 / (1 / (latency ? roundTrips : rate) + (trips * size) / bandwidth);
    return {
      name: `UCX ${test}`,
      setting: latency ? tls : `${tls}, -O ${outstanding}`,
      async run(context) {
        const { cpus, timing } = context;
        const count = Math.ceil(perSecond * timing.seconds) + 1;
        const args = ['-t', test, '-s', size, '-O', outstanding, '-n', count, '-w', Math.ceil(count / 10)];
        const { overall_mr, overall_bw } = await sheltered(context, (launcher) =>
          perftest(tls, args, cpus, launcher),
        );
        // The rate is printed as a whole number and the bandwidth in MiB/s, so each is exact where the other is not.
        const measured = overall_mr > 1e4 ? overall_mr : (overall_bw * 2 ** 20) / size;
        perSecond = measured / trips;
        return { rate: measured };
      },
    };
  });
}
