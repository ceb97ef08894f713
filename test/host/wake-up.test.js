import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { QpState, WrOpcode } from 'soft-rdma';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../support/folder.js';
import { testPeer, testSide } from './fixtures.js';
import { awaitFile, resume, stop, untilIdle } from './inspect.js';
import { connectSides } from './peer.js';
import { scaled } from './scale.js';

const REFUSED = { refuseBarrier: true };

// No timer runs, so a lost wake-up is a test that never ends.
test.for([
  ['two processes', 'process', 'alloc', {}, {}, 1_000_000],
  ['a process and a Worker', 'worker', 'alloc', {}, {}, 200_000],
  ['two processes, by packets', 'process', 'ordinary', {}, {}, 200_000],
  ['two processes of which one lacks membarrier', 'process', 'alloc', REFUSED, {}, 200_000],
  ['two processes that both lack membarrier', 'process', 'alloc', REFUSED, REFUSED, 200_000],
])(
  'CQ-7: no wake-up is lost between %s',
  async ([, kind, memory, first, second, fullRounds], { annotate }) => {
    const rounds = scaled(300, fullRounds);
    const peers = [testPeer('process', first), testPeer(kind, second)];
    const numbers = await connectSides(...peers, { timeout: 0, min_rnr_timer: 1 });
    const sleeps = await Promise.all(
      peers.map((peer, index) => peer.pingPong(numbers[index], rounds, memory, index === 0)),
    );
    await annotate(`${rounds} rounds, in which the two slept ${sleeps.join(' and ')} times`);
    expect(sleeps[0] + sleeps[1]).toBeGreaterThan(0);
  },
);

test("a wake-up that finds the sleeper's socket full is not its last", async () => {
  const [side, sleeper] = [testSide(), testPeer('process')];
  const [ours, theirs] = await connectSides(side, sleeper);
  await sleeper.postRecv(theirs, [{}, {}]);
  const first = sleeper.completions(1);
  const [spare, endpoint] = [side.createQp({ cap: { max_recv_wr: 1 } }), await sleeper.addQp()];
  await untilIdle(sleeper);
  await stop(sleeper);
  // The peer is told of each queue pair that comes and goes.
  for (let round = 0; round < 6000; round++) {
    spare.connect(endpoint);
    spare.modify_qp({ qp_state: QpState.RESET });
  }
  side.postSend(ours, { opcode: WrOpcode.SEND });
  resume(sleeper);
  await first;
  const second = sleeper.completions(1);
  await untilIdle(sleeper);
  side.postSend(ours, { opcode: WrOpcode.SEND });
  expect(await second).toMatchObject([{ status: 0 }]);
});

test('CQ-7: a wake-up that a verbs call reads from the socket is not lost', async () => {
  const [side, peer, folder] = [testSide(), testPeer('process'), temporaryFolder()];
  const [ours, theirs] = await connectSides(side, peer);
  const write = { opcode: WrOpcode.RDMA_WRITE, remote_addr: 0, rkey: 0, send_flags: 0 };
  side.postRecv(ours, { wr_id: 'woken' });
  const received = side.cq.next();
  void peer.sendWhenTold(theirs, folder, 'go', 'done', 2 ** 26);
  await setTimeout(50);
  mkdirSync(join(folder, 'go'));
  awaitFile(join(folder, 'done'));
  side.postSend(ours, write);
  expect(await received).toMatchObject({ wr_id: 'woken' });
});

test('CQ-7: the peer of a link that has closed cannot take the wake-up of a new one', async () => {
  const [keeper, old, fresh] = [testSide(), testSide(), testSide()];
  const [peers, folder] = [[0, 1, 2].map(() => testPeer('process')), temporaryFolder()];
  await connectSides(keeper, peers[0]);
  const [, stale] = await connectSides(old, peers[1]);
  const rung = peers[1].sendWhenTold(stale, folder, 'go', 'done');
  await setTimeout(50);
  old.close();
  const [ours, theirs] = await connectSides(fresh, peers[2]);
  fresh.postRecv(ours, { wr_id: 'woken' });
  const received = fresh.cq.next();
  await setTimeout(50);
  mkdirSync(join(folder, 'go'));
  await rung;
  await peers[2].postSend(theirs, { opcode: WrOpcode.SEND });
  expect(await received).toMatchObject({ wr_id: 'woken' });
});
