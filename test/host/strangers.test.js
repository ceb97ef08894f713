// Peers of another user or network namespace need root: see test/interop/isolation.test.js.
import { expect, test } from 'vitest';
import { testPeer, testSide } from './fixtures.js';
import { expectNoRoute, expectUdp } from './strangers.js';

const device = { address: '127.0.0.1', udp_port: 0 };
const otherLayout = {
  prefix: ['env', `NODE_OPTIONS=--import=${new URL('other-layout.js', import.meta.url)}`],
};

test('a peer with another shared-memory layout gets UDP', async () => {
  await expectUdp(testSide(device), testPeer('process', { device, ...otherLayout }));
});

test('without an address, the error names both layouts', async () => {
  await expectNoRoute(
    testSide(device),
    testPeer('process', otherLayout),
    /layout \d+, and ours has layout \d+/,
  );
});

test('connecting to a device that has closed says so, and leaves the queue pair as it was', async () => {
  const [side, peer] = [testSide(), testPeer('worker')];
  const endpoint = await peer.addQp();
  await peer.close();
  const qp = side.createQp();
  const before = qp.query_qp();
  expect(() => qp.connect(endpoint)).toThrow(/it is closed/);
  expect(qp.query_qp()).toEqual(before);
});
