// The scoreboard: soft-rdma beside UCX, between two processes.
import { traffic, versusTable } from '../harness/compare.js';
import { ucxContenders } from '../harness/ucx.js';
import { KiB, MiB } from '../harness/workload.js';
import { besideTcp } from './loss.js';

/** A row that sets one kind of traffic beside the UCX test that does the same. */
export function besideUcx(id, work, spec, goal, more) {
  const unit = spec.latency ? 'µs' : spec.size <= 4 * KiB ? 'M/s' : 'GB/s';
  const contenders = { ours: traffic(spec), peers: ucxContenders(spec) };
  return { id, work, unit, size: spec.size, goal, needs: ['ucx', 'two cores'], ...contenders, ...more };
}

const send = (route, size, more) => ({ route, op: 'SEND', size, ...more });
const write = (route, size) => ({ route, op: 'RDMA_WRITE', size });

/** `floor` is a lower mark that the row must reach even if it misses its goal. */
const ROWS = [
  besideUcx('send-64-lists', '64 B SEND, lists of 32', send('process', 64), 2, { floor: 1 }),
  besideUcx('send-64-singly', '64 B SEND, posted singly', send('process', 64, { list: 1 }), 1),
  besideUcx('write-64-lists', '64 B WRITE, lists of 32', write('process', 64), 1.5),
  besideUcx('send-64k', '64 KiB SEND', send('process', 64 * KiB), 2),
  besideUcx('send-1m', '1 MiB SEND', send('process', MiB), 2),
  besideUcx('write-1m', '1 MiB WRITE, in cache', write('process', MiB), 0.95),
  besideUcx('write-64m', '64 MiB WRITE', write('process', 64 * MiB), 1.5, { sharesCores: true }),
  besideUcx('send-latency', '8 B SEND latency', send('process', 8, { latency: true }), 1.25, { floor: 1.5 }),
  besideUcx('udp-send-64', 'UDP, 64 B SEND, lists of 32', send('udp', 64), 4, { floor: 2 }),
  besideUcx('udp-write-1m', 'UDP, 1 MiB WRITE', write('udp', MiB), 1.1),
  besideUcx('udp-latency', 'UDP, 8 B SEND latency', send('udp', 8, { latency: true }), 1),
  besideTcp('udp-lossy', 'UDP, 1500-byte MTU, 1% loss, 1 MiB WRITE', { loss: 0.01, goal: 0.5 }),
];

export async function* table(context) {
  const caption =
    'ucx_perftest has no lists and posts each request singly; we post lists of 32 where a row says so, and of 8 ' +
    'at 64 KiB and 1 MiB. Latency is the mean one way. In the 64 MiB row all contenders may use both cores.';
  yield versusTable({ id: 'scoreboard', title: 'Between two processes', caption }, ROWS, context);
}
