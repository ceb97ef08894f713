import { SendFlags, WrOpcode } from 'soft-rdma';
import { expect, test } from 'vitest';
import { testPeer, testSide } from './fixtures.js';
import { resume, stop } from './inspect.js';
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
