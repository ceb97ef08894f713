import { QpState, WrOpcode } from 'soft-rdma';
import { expect, test } from 'vitest';
import { testPeer, testSide } from './fixtures.js';
import { resume, stop, untilIdle } from './inspect.js';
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
