// Every opcode, queue-pair type and route, so that a path far slower than its neighbours shows.
import { runJob } from '../harness/actors.js';
import { summarize, traffic, versusTable } from '../harness/compare.js';
import { gridTable, SLOW_FACTOR } from '../harness/grid.js';
import { ucxContenders } from '../harness/ucx.js';
import { GiB, KiB, MiB, sizeName } from '../harness/workload.js';
import { isAtomic } from '../jobs/operations.js';

const ROUTES = ['self', 'thread', 'process', 'udp', 'sim'];
const SIZES = [8, 64, 4 * KiB, 64 * KiB, MiB, 16 * MiB, GiB];
const IDLE_QPS = 10_000;
const BOLD = `Bold is over ${SLOW_FACTOR} times slower than the median of its column.`;

const needsOf = (route) => (route === 'self' || route === 'sim' ? [] : ['two cores']);
const job = (name, spec) => ({ run: (context) => runJob(name, spec, context) });

// Rows. Each takes its route and size from the column, unless it has its own.

function verbs(label, op, more = {}, applies = () => true) {
  const contenders = (column) => {
    const spec = { op, route: column.route, size: isAtomic(op) ? 8 : column.size, ...more };
    // The simulator's clock moves only when it is told to, which awaiting does not do.
    return applies(spec) && !(spec.awaited && spec.route === 'sim') ? [traffic(spec)] : [];
  };
  return { label, contenders };
}

const crossesProcesses = ({ route }) => route === 'process' || route === 'udp';
const belowGiB = ({ size }) => size < GiB;

function connection(op, more = {}) {
  const contenders = ({ route, size }) => {
    const spec = { op, route, size, ...more };
    // A message of 1 GiB is past the default limit.
    return crossesProcesses(spec) && (op !== 'send' || belowGiB(spec)) ? [job('connection', spec)] : [];
  };
  return { label: `conn.${op}`, contenders };
}

function ucx(label, op, more = {}) {
  const contenders = ({ route, size }) => {
    const spec = { op, route, size, ...more };
    return crossesProcesses(spec) && belowGiB(spec) ? ucxContenders(spec) : [];
  };
  return { label, contenders, needs: ['ucx'] };
}

const ORDINARY = { memory: 'ordinary' };

const OPCODES = [
  verbs('SEND', 'SEND'),
  verbs('SEND with immediate', 'SEND_WITH_IMM'),
  verbs('WRITE', 'RDMA_WRITE'),
  verbs('WRITE with immediate', 'RDMA_WRITE_WITH_IMM'),
  verbs('READ', 'RDMA_READ'),
  verbs('FETCH_AND_ADD', 'ATOMIC_FETCH_AND_ADD'),
  verbs('CMP_AND_SWP', 'ATOMIC_CMP_AND_SWP'),
  verbs('REG_MR, LOCAL_INV', 'REG_MR'),
  verbs('BIND_MW, LOCAL_INV', 'BIND_MW'),
  verbs('UC SEND', 'SEND', { qpType: 'UC' }),
  verbs('UC WRITE with immediate', 'RDMA_WRITE_WITH_IMM', { qpType: 'UC' }),
  verbs('UD SEND', 'SEND', { qpType: 'UD' }),
  verbs('SEND singly', 'SEND', { list: 1 }),
  verbs('SEND inline', 'SEND', { inline: true }),
  verbs('SEND from 16 entries', 'SEND', { sges: 16 }),
  verbs('SEND to an SRQ', 'SEND', { srq: true }),
  verbs('SEND, ordinary buffers', 'SEND', ORDINARY),
  verbs('WRITE, ordinary buffers', 'RDMA_WRITE', ORDINARY),
  verbs('SEND, awaited', 'SEND', { awaited: true }),
  verbs('WRITE, awaited', 'RDMA_WRITE', { awaited: true }),
];

const LATENCY = { latency: true };

const LATENCIES = [
  verbs('SEND', 'SEND', LATENCY),
  verbs('SEND, awaited', 'SEND', { ...LATENCY, awaited: true }),
  verbs('SEND, ordinary buffers', 'SEND', { ...LATENCY, ...ORDINARY }),
  verbs('REG_MR and SEND with invalidate', 'SEND_WITH_INV', LATENCY),
  verbs('UD SEND', 'SEND', { ...LATENCY, qpType: 'UD' }),
  verbs('WRITE', 'RDMA_WRITE', LATENCY),
  verbs('READ', 'RDMA_READ', LATENCY),
  verbs('FETCH_AND_ADD', 'ATOMIC_FETCH_AND_ADD', LATENCY),
  connection('send', LATENCY),
  connection('fetchAdd'),
];

const ODD_WRITE = {
  label: 'WRITE, odd',
  contenders: ({ route, size }) =>
    size < GiB ? [traffic({ op: 'RDMA_WRITE', route, size: size - 1, offset: 3 })] : [],
};

const MAIN_WAYS = [verbs('SEND', 'SEND'), verbs('WRITE', 'RDMA_WRITE'), connection('send')];

const OTHER_WAYS = [
  verbs('READ', 'RDMA_READ'),
  ODD_WRITE,
  verbs('WRITE, askew', 'RDMA_WRITE', { skew: 16 }, belowGiB),
  verbs('WRITE from 32 entries', 'RDMA_WRITE', { sges: 32 }, ({ size }) => size >= 32 && size < GiB),
  verbs('SEND, ordinary buffers', 'SEND', ORDINARY, belowGiB),
  verbs('READ, ordinary buffers', 'RDMA_READ', ORDINARY, ({ route }) => route === 'process'),
  connection('write'),
  connection('read'),
  ucx('UCX tag_bw', 'SEND'),
  ucx('UCX ucp_put_bw', 'RDMA_WRITE'),
];

const LATENCY_BY_SIZE = [
  verbs('SEND', 'SEND', { ...LATENCY, route: 'process' }),
  ucx('UCX tag_lat', 'SEND', { ...LATENCY, route: 'process' }),
  verbs('SEND over UDP', 'SEND', { ...LATENCY, route: 'udp' }),
  ucx('UCX tag_lat over TCP', 'SEND', { ...LATENCY, route: 'udp' }),
];

function cost(label, name, spec) {
  return { label, contenders: () => [job(name, spec)], needs: needsOf(spec.route ?? 'self') };
}

const COSTS = [
  cost('import', 'set-up', { call: 'import' }),
  cost('open_device and close', 'set-up', { call: 'open_device' }),
  cost('reg_mr and close, 4 KiB from alloc', 'set-up', { call: 'reg_mr', size: 4 * KiB, memory: 'alloc' }),
  cost('reg_mr and close, 1 GiB from alloc', 'set-up', { call: 'reg_mr', size: GiB, memory: 'alloc' }),
  cost('reg_mr and close, 4 KiB ordinary', 'set-up', { call: 'reg_mr', size: 4 * KiB, ...ORDINARY }),
  cost('create_qp and close', 'set-up', { call: 'create_qp' }),
  ...['self', 'process', 'udp'].map((route) =>
    cost(`qp.connect, ${route}`, 'set-up', { call: 'connect', route }),
  ),
  ...['process', 'udp'].map((route) =>
    cost(`connect and close, ${route}`, 'connection', { op: 'connect', route }),
  ),
];

function describeIdle(results) {
  const { median } = summarize(results.map(({ bytesPerQp }) => bytesPerQp));
  return `${(median / KiB).toFixed(1)} KiB resident for each idle QP`;
}

function amongIdle(route) {
  const spec = { route, op: 'SEND', size: 64 };
  return {
    id: `idle-qps ${route}`,
    work: `64 B SEND, ${route}`,
    unit: 'M/s',
    goal: 0.9,
    needs: ['two cores'],
    ours: traffic({ ...spec, idleQps: IDLE_QPS }),
    peers: [traffic(spec, 'the same QP alone')],
    describe: describeIdle,
  };
}

function byRoute(context, unit, size) {
  const routes = context.quick ? ['process'] : ROUTES;
  return routes.map((route) => ({ label: route, route, unit, size, needs: needsOf(route) }));
}

function bySize(context, route, unit) {
  return (context.quick ? [64, MiB] : SIZES).map((size) => ({
    label: sizeName(size),
    route,
    size,
    unit: unit ?? (size < 4 * KiB ? 'M/s' : 'GB/s'),
    needs: needsOf(route),
  }));
}

const PLACES = { self: 'in one thread', process: 'between processes', udp: 'over UDP' };

export async function* sweep(context) {
  const grid = (id, title, caption, rows, columns) =>
    gridTable({ id, title, caption: `${caption} ${BOLD}` }, rows, columns, context);

  yield grid(
    'opcodes',
    'Message rate by opcode and route',
    '64 B (atomics 8 B) on RC in lists of 32, polled, unless the row says otherwise. UC and UD count what arrives.',
    OPCODES,
    byRoute(context, 'M/s', 64),
  );
  yield grid(
    'latency',
    'Latency by opcode and route',
    '8 B: one way for SEND and WRITE, there and back for READ and atomics.',
    LATENCIES,
    byRoute(context, 'µs', 8).filter(({ route }) => route !== 'sim'),
  );
  for (const [route, place] of Object.entries(PLACES)) {
    yield grid(
      `sizes-${route}`,
      `Speed by size, ${place}`,
      'An odd message is one byte shorter and starts at offset 3; one that is askew lands 16 bytes further into its page than it starts. Each call on a connection is awaited in turn.',
      context.quick ? MAIN_WAYS : [...MAIN_WAYS, ...OTHER_WAYS],
      bySize(context, route),
    );
  }
  if (!context.quick) {
    const table = { id: 'latency-sizes', title: 'Latency by size', caption: 'One way, between processes.' };
    const columns = bySize(context, 'process', 'µs').filter(({ size }) => size <= MiB);
    yield gridTable({ ...table, marksSlow: false }, LATENCY_BY_SIZE, columns, context);
  }
  yield gridTable(
    { id: 'set-up', title: 'Set-up', caption: 'The time of one call.', marksSlow: false },
    COSTS,
    [{ label: 'time', unit: 'µs' }],
    context,
  );
  const caption = 'The idle QPs share the busy one’s CQ, are connected, and have a receive posted.';
  const title = `One busy QP among ${IDLE_QPS.toLocaleString('en-US')} idle ones`;
  yield versusTable({ id: 'idle-qps', title, caption }, ['self', 'process'].map(amongIdle), context);
}
