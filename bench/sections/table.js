// The scoreboard: soft-rdma beside UCX, between two processes.
import { versusTable } from '../harness/compare.js';
import { KiB, MiB } from '../harness/workload.js';
import { besideBufferCopy, besideOurOwn, besideUcx } from './beside.js';
import { besideTcp } from './loss.js';

const IDLE_PEERS = 200;
const SINGLY = { list: 1 };
const READ = { reads: true, list: 1, depth: 8 };

/** UCX is several times faster between cores that share a cache, and half of the goal is asked there. */
const small = (id, work, spec, goal) =>
  besideUcx(id, work, spec, goal, { nearGoal: spec.latency ? 2 * goal : goal / 2 });

/** The rows in which the cost of a request is what counts. `common` goes into every spec. */
function requestRows(common) {
  const send = (more) => ({
    route: 'process',
    op: 'SEND',
    size: 64,
    repostsSingly: true,
    ...common,
    ...more,
  });
  const write = (more) => send({ op: 'RDMA_WRITE', ...more });
  const latency = (more) => send({ size: 8, latency: true, ...more });
  const single = (id, how, more) => small(id, `64 B SEND, ${how}`, send({ ...SINGLY, ...more }), 1);
  const amongIdle = (id, kind, names) => {
    const spec = send({ ...SINGLY, idlePeers: { kind, count: IDLE_PEERS } });
    const work = `64 B SEND, singly, among ${IDLE_PEERS} idle ${names}`;
    return besideOurOwn(id, work, spec, 0.9, 'the same alone', send(SINGLY));
  };
  const fetchAdd = send({ op: 'ATOMIC_FETCH_AND_ADD', size: 8 });
  const copied = 96 * KiB;
  return [
    small('send-64-lists', '64 B SEND, lists of 32', send(), 2),
    single('send-64-singly', 'posted singly'),
    single('send-64-ordinary', 'singly, ordinary Buffers', { memory: 'ordinary' }),
    single('send-64-srq', 'singly, into an SRQ', { srq: true }),
    single('send-64-inline', 'singly, inline', { inline: true }),
    small('write-64-lists', '64 B WRITE, lists of 32', write(), 2),
    small('write-64-singly', '64 B WRITE, posted singly', write(SINGLY), 1),
    small('send-latency', '8 B SEND latency', latency(), 1.25),
    besideOurOwn('fetch-add', 'FETCH_AND_ADD, lists of 32', fetchAdd, 0.7, 'our 64 B WRITE', write()),
    besideOurOwn('ud-send', '64 B UD SEND, lists of 32', send({ qpType: 'UD' }), 0.7, 'our RC SEND', send()),
    amongIdle('idle-processes', 'process', 'processes'),
    amongIdle('idle-workers', 'thread', 'Workers'),
    besideBufferCopy('write-96k', '96 KiB WRITE in cache, singly, one thread', copied, copied, copied, 0.9, {
      ...SINGLY,
      ...common,
    }),
    besideUcx('udp-send-64', 'UDP, 64 B SEND, lists of 32', send({ route: 'udp' }), 10),
    besideUcx('udp-latency', 'UDP, 8 B SEND latency', latency({ route: 'udp' }), 1),
  ];
}

const send = (size, more) => ({ route: 'process', op: 'SEND', size, repostsSingly: true, ...more });
const write = (route, size) => ({ route, op: 'RDMA_WRITE', size });

const BULK_ROWS = [
  besideUcx('send-64k', '64 KiB SEND', send(64 * KiB), 2),
  besideUcx('send-1m', '1 MiB SEND', send(MiB), 2),
  besideUcx('send-read-64k', '64 KiB SEND, every byte read', send(64 * KiB, READ)),
  besideUcx('send-read-1m', '1 MiB SEND, every byte read', send(MiB, READ)),
  besideUcx('write-1m', '1 MiB WRITE, in cache', write('process', MiB), 0.95),
  besideUcx('write-64m', '64 MiB WRITE', write('process', 64 * MiB), 1.5, { sharesCores: true }),
  besideUcx('udp-write-1m', 'UDP, 1 MiB WRITE', write('udp', MiB), 1.1),
  besideTcp('udp-lossy', 'UDP, 1500-byte MTU, 1% loss, 1 MiB WRITE', {
    loss: 0.01,
    goal: 0.5,
    bytes: 256 * MiB,
  }),
];

/** Short rounds, so that the cores seldom move between ours and the peer's. */
const briefly = (context) => ({
  ...context,
  timing: { ...context.timing, seconds: Math.min(context.timing.seconds, 0.12) },
});

export async function* table(context) {
  const bulk =
    'ucx_perftest posts each request singly; we post lists of 8 at 64 KiB and 1 MiB unless every byte is read. In the ' +
    '64 MiB row all contenders may use both cores.';
  yield versusTable(
    { id: 'bulk', title: 'Verbs: large messages', caption: bulk },
    BULK_ROWS,
    briefly(context),
  );
  const caption =
    'Between two processes. The receiver posts each receive again singly, and ucx_perftest each request. Latency is ' +
    'the mean one way.';
  yield versusTable(
    { id: 'requests', title: 'Verbs: small requests', caption },
    requestRows({}),
    briefly(context),
  );
}

export async function* mixed(context) {
  const caption =
    'Both processes have first used every opcode, QP type and route, so that no call site of the library has seen ' +
    'only one shape.';
  const rows = requestRows({ usesEverything: true }).map((row) => ({ ...row, id: `mixed ${row.id}` }));
  yield versusTable({ id: 'mixed', title: 'After mixed use', caption }, rows, briefly(context));
}
