// Same-host peers that only root can set up. They need no guest, so this also runs by itself:
//   npx vitest run --config test/interop/vitest.config.js isolation
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { testPeer, testSide } from '../host/fixtures.js';
import { stop } from '../host/inspect.js';
import { connectSides } from '../host/peer.js';
import { expectNoRoute, expectUdp } from '../host/strangers.js';

const NOBODY = 65534;

test('an unprivileged user with no /dev/shm shares a 1 GiB region', async () => {
  const prefix = ['unshare', '--mount', 'sh', '-c', 'mount -t tmpfs none /dev && exec "$@"', 'sh'];
  const [owner, peer] = [0, 1].map(() => testPeer('process', { prefix, user: NOBODY }));
  const remote = await owner.addRegion(2 ** 30);
  const [number] = await connectSides(peer, owner);
  expect(readFileSync(`/proc/${owner.pid}/status`, 'utf8')).toMatch(/^CapEff:\t0+$/m);
  await stop(owner);
  expect(await peer.writeAndReadBack(number, remote, 1)).toBe(1024);
});

describe('a peer of another user', () => {
  const device = { address: '127.0.0.1', udp_port: 0 };

  test('gets UDP', async () => {
    await expectUdp(testSide(device), testPeer('process', { device, user: NOBODY }));
  });

  test('without an address gets an error that says why', async () => {
    await expectNoRoute(testSide(device), testPeer('process', { user: NOBODY }), /another user/);
  });
});

describe('a peer in another network namespace', () => {
  const ip = (command) => execFileSync('ip', command.split(' '));

  /** Two namespaces with a cable between them, as the options of a peer in each. */
  function twoContainers() {
    const names = ['a', 'b'].map((letter) => `soft-rdma-${process.pid}-${letter}`);
    for (const name of names) {
      ip(`netns add ${name}`);
      onTestFinished(() => void ip(`netns delete ${name}`));
    }
    ip(`-n ${names[0]} link add cable type veth peer name cable netns ${names[1]}`);
    return names.map((name, index) => {
      const address = `198.51.100.${index + 1}`;
      ip(`-n ${name} address add ${address}/24 dev cable`);
      ip(`-n ${name} link set cable up`);
      return { prefix: ['ip', 'netns', 'exec', name], device: { address } };
    });
  }

  test('gets UDP', async () => {
    await expectUdp(...twoContainers().map((options) => testPeer('process', options)));
  });

  test('without an address gets an error that says why', async () => {
    const [first, { prefix }] = twoContainers();
    await expectNoRoute(testPeer('process', first), testPeer('process', { prefix }), /network namespace/);
  });
});
