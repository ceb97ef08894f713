import { open_device } from 'soft-rdma';
import { afterAll, expect, test } from 'vitest';
import { startPeer } from '../host/peer.js';

const device = open_device();
const limits = Object.entries(device.query_device()).filter(([name]) => name.startsWith('max_'));
device.close();

// The kernel ends a process that passes either cap: 1.5 GiB of private memory, and a minute of CPU.
const prefix = ['prlimit', `--data=${1.5 * 2 ** 30}`, '--cpu=60'];
const peer = startPeer('process', { prefix, routines: new URL('reach.js', import.meta.url) });
afterAll(() => peer.kill());

test.each(limits)('DS-4: %s can reach %i, and one more is refused', async (name, most) => {
  expect(await peer.reach(name)).toBe(most);
});
