import { readFileSync } from 'node:fs';
import { WcStatus, WrOpcode } from 'soft-rdma';
import { expect, test } from 'vitest';
import { start, succeed } from '../cli/program.js';
import { testPeer, testSide } from './fixtures.js';
import { untilIdle } from './inspect.js';
import { connectSides } from './peer.js';
import { scaled } from './scale.js';

test.each([
  ['SIGKILL', 'process', 'SIGKILL'],
  ['Worker.terminate', 'worker', 1],
])(
  'LB-2: after %s under traffic, each request completes once and nothing is left',
  async (_, kind, ended) => {
    const survivor = testPeer('process');
    async function outlive(rounds) {
      for (let round = 0; round < rounds; round++) {
        expect(await survivor.outlivePeer(kind)).toMatchObject({
          ended,
          failure: { status: WcStatus.RETRY_EXC_ERR, reason: expect.stringMatching(/has ended/) },
          steady: { failure: undefined },
        });
      }
      await untilIdle(survivor);
      return survivor.holdings();
    }
    // What is made once and kept: Node's own descriptors, and the link to the bystander.
    const before = await outlive(1);
    const after = await outlive(scaled(1, 500));
    expect(after.descriptors).toBeLessThanOrEqual(before.descriptors);
    expect(after.segments).toBeLessThanOrEqual(before.segments);
  },
);

test('a killed process leaves no socket behind', async () => {
  const peer = testPeer('process');
  const { gid } = await peer.addQp();
  const sockets = () =>
    readFileSync('/proc/net/unix', 'utf8')
      .split('\n')
      .filter((line) => line.includes(gid));
  expect(sockets()).toEqual([expect.stringMatching(/ @soft-rdma/)]);
  await peer.kill();
  expect(sockets()).toEqual([]);
});

test.each(['process', 'worker'])('LB-2: what a %s sent before it ended still arrives', async (kind) => {
  const [side, sender] = [testSide(), testPeer(kind)];
  const [ours, theirs] = await connectSides(side, sender);
  side.postRecv(ours, [{ wr_id: 1 }, { wr_id: 2 }]);
  await sender.postSend(theirs, { opcode: WrOpcode.SEND });
  await sender.kill();
  side.postSend(ours, { wr_id: 3, opcode: WrOpcode.SEND });
  expect((await side.completions(3)).map((wc) => [wc.wr_id, wc.status])).toEqual([
    [1, WcStatus.SUCCESS],
    [3, WcStatus.RETRY_EXC_ERR],
    [2, WcStatus.WR_FLUSH_ERR],
  ]);
});

test.each(['without', 'with'])(
  'Workers terminated in mid-transfer never harm a parent %s the addon',
  async (how) => {
    const workers = scaled(2, 200);
    const script = new URL('terminate-workers.js', import.meta.url).pathname;
    const [{ output }] = await succeed(start(process.execPath, [script, String(workers), how]));
    expect(JSON.parse(output)).toEqual({
      terminated: workers,
      loaded: how === 'with',
      descriptors: 0,
      segments: 0,
    });
  },
);
