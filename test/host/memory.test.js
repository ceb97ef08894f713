import { SendFlags, WrOpcode } from 'soft-rdma';
import { expect, test } from 'vitest';
import { testPeer, testSide } from './fixtures.js';
import { resume, segmentsOf, stop } from './inspect.js';
import { connectSides, ulimit } from './peer.js';
import { writeAndReadBack } from './routines.js';
import { scaled } from './scale.js';
import { at } from './side.js';

test('a peer reaches all of a 1 GiB region by itself', async () => {
  const [side, owner] = [testSide(), testPeer('process')];
  const remote = await owner.addRegion(2 ** 30);
  const [ours] = await connectSides(side, owner);
  const stride = scaled(93, 1);
  await stop(owner);
  expect(await writeAndReadBack(side, ours, remote, stride)).toBe(Math.ceil(1024 / stride));
});

test.each([scaled(10_000, 100_000)])(
  '%i small allocations, all shared with a peer, fit in 64 descriptors',
  async (count) => {
    const [side, owner] = [testSide(), testPeer('process', { prefix: ulimit('-n 64') })];
    const [ours] = await connectSides(side, owner);
    const remotes = await owner.addSmallRegions(count);
    await stop(owner);
    const write = { opcode: WrOpcode.RDMA_WRITE, send_flags: SendFlags.INLINE | SendFlags.SIGNALED };
    side.postSend(
      ours,
      remotes.map((remote) => ({ ...write, sg_list: [Buffer.from('hello')], ...at(remote) })),
    );
    expect(side.cq.poll_cq()).toMatchObject([{ status: 0 }, { status: 0 }]);
    resume(owner);
    for (const remote of remotes) expect(await owner.text(remote, 0, 5)).toBe('hello');
  },
);

test('a peer lets go of a large allocation that its owner has freed, when the owner next shares one', async () => {
  const [first, second] = [21 * 2 ** 20, 22 * 2 ** 20];
  const [side, owner] = [testSide(), testPeer('process')];
  const [ours] = await connectSides(side, owner);
  const remote = await owner.addRegion(first);
  expect(await writeAndReadBack(side, ours, remote, 21)).toBe(1);
  expect(segmentsOf(process)).toContain(first);
  await owner.closeRegion(remote);
  await owner.collectGarbage();
  expect(segmentsOf(owner)).not.toContain(first);
  expect(await writeAndReadBack(side, ours, await owner.addRegion(second), 22)).toBe(1);
  expect(segmentsOf(process)).not.toContain(first);
  expect(side.counters()).toMatchObject({ loopback_messages: 4, port_xmit_packets: 0 });
});
