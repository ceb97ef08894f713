// Two network namespaces joined by a link with a 1500-byte MTU, which loses packets in both directions.
import { spawnSync } from 'node:child_process';
import { openNamespace } from './namespace.js';

const ADDRESSES = ['192.0.2.1', '192.0.2.2'];
const MILLION = 1e6;

export const LINK_MISSING =
  'The lossy link is left out. It needs root, and `apt-get install iproute2 nftables ethtool`.';

export const canMakeLink = () =>
  spawnSync('unshare', ['-n', 'sh', '-c', 'ip -V && nft list tables && ethtool --version']).status === 0;

/** Without segmentation offload, or else 64 KiB at a time would cross the link, and be lost, as one packet. */
const setUp = (address, loss) => `
  ip address add ${address}/24 dev wire
  ethtool -K wire tso off tx-udp-segmentation off
  nft 'table netdev link { chain lose { type filter hook ingress device wire priority 0;
    meta protocol ip numgen random mod ${MILLION} < ${Math.round(loss * MILLION)} drop; }; }'
  ip link set wire mtu 1500 up`;

/** Calls `use` with the two ends. Each has its `address`, and a `launcher` that runs a command there. */
export async function withLossyLink(loss, use) {
  const ends = await Promise.all(ADDRESSES.map(async (address) => ({ address, ...(await openNamespace()) })));
  try {
    ends[0].run(`ip link add name wire type veth peer name wire netns ${ends[1].pid}`);
    for (const end of ends) end.run(setUp(end.address, loss));
    return await use(ends);
  } finally {
    for (const end of ends) end.close();
  }
}
