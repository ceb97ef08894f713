// Long transfers over a link that loses packets, beside kernel TCP on the same link.
import { readFileSync } from 'node:fs';
import { startProcess } from '../harness/actors.js';
import { summarize, versusTable } from '../harness/compare.js';
import { withLossyLink } from '../harness/lossy-link.js';
import { GiB, MiB } from '../harness/workload.js';
import { figure } from '../report/tables.js';

const QUICK_BYTES = 64 * MiB;
/** Some kinds of TCP congestion control need minutes at 5% loss. */
const LIMIT_MS = 600_000;

/** The senders share the bytes evenly, and the time is that of the last to finish. */
async function transfer(job, senderCount, [from, to], allBytes, { cpus, node, quick }) {
  const bytes = (quick ? QUICK_BYTES : allBytes) / senderCount;
  const receiver = startProcess(job, cpus[1], node, LIMIT_MS, to.launcher);
  const senders = Array.from({ length: senderCount }, () =>
    startProcess(job, cpus[0], node, LIMIT_MS, from.launcher),
  );
  try {
    await receiver.call('open', to.address);
    const cards = [];
    for (const sender of senders) {
      await sender.call('open', from.address);
      cards.push(await receiver.call('accept', await sender.call('offer'), bytes));
    }
    const results = await Promise.all(
      senders.map((sender, index) => sender.call('send', bytes, cards[index])),
    );
    await receiver.call('check');
    const { min, max } = summarize(results.map(({ seconds }) => seconds));
    return { rate: (senderCount * bytes) / MiB / max, evenness: min / max, resent: results[0].resent };
  } finally {
    await Promise.all([receiver, ...senders].map((actor) => actor.stop()));
  }
}

const percent = (results, key) => `${figure(100 * summarize(results.map((result) => result[key])).median)}%`;

/** A row for a link that loses this share of the packets in each direction. */
export function besideTcp(id, work, { loss: share, senders = 1, goal, bytes = GiB }) {
  const over = (job) => (context) =>
    withLossyLink(share, (ends) => transfer(job, senders, ends, bytes, context));
  const tcp = {
    name: 'kernel TCP',
    get setting() {
      return readFileSync('/proc/sys/net/ipv4/tcp_congestion_control', 'utf8').trim();
    },
    run: over('transfer-tcp'),
  };
  return {
    id,
    work,
    goal,
    unit: 'GB/s',
    size: MiB,
    needs: ['lossy link', 'two cores'],
    ours: { name: 'soft-rdma', run: over('transfer-rdma') },
    peers: [tcp],
    describe: (results) =>
      senders === 1
        ? `${percent(results, 'resent')} of packets were resends`
        : `the slowest sender had ${percent(results, 'evenness')} of the fastest one's rate`,
  };
}

const ROWS = [
  besideTcp('loss-0', 'No loss', { loss: 0 }),
  besideTcp('loss-1', '1% loss', { loss: 0.01 }),
  besideTcp('loss-5', '5% loss', { loss: 0.05 }),
  besideTcp('eight-senders', 'Eight senders into one receiver, no loss', { loss: 0, senders: 8 }),
];

export async function* loss(context) {
  const caption =
    `${context.quick ? '64 MiB' : '1 GiB'} in 1 MiB WRITEs between two network namespaces, with every byte checked. ` +
    'The link has a 1500-byte MTU and no segmentation offload, and loses packets at random in both directions.';
  yield versusTable({ id: 'loss', title: 'Over a lossy link', caption }, ROWS, context);
}
