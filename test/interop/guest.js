// The Linux Soft-RoCE peer. `npm run test:interop` boots it and runs the tests in its network namespace,
// so a test opens a device on one of the `host` addresses below and has nothing else within reach.
import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';
import { start, succeed } from '../cli/program.js';

const VM = fileURLToPath(new URL('rxe-vm', import.meta.url));

export const IPV4 = { name: 'IPv4', host: '192.0.2.1', guest: '192.0.2.2', gidIndex: 1 };
export const IPV6 = { name: 'IPv6', host: '2001:db8::1', guest: '2001:db8::2', gidIndex: 2 };

/** Starts a program in the guest, which sees this machine's files. It ends with the test. */
export function inGuest(...command) {
  return start(VM, ['guest', ...command]);
}

/** Waits until a shell condition holds in the guest, or `program` has failed. */
export async function untilInGuest(condition, program) {
  const wait = inGuest('sh', '-c', `until ${condition}; do sleep 0.1; done`);
  await Promise.race([succeed(wait), succeed(program)]);
}

/** Waits until `program` listens on a TCP port of the guest. */
export function listensInGuest(port, program) {
  return untilInGuest(`grep -q ':${port.toString(16).toUpperCase()} 0*:0000 0A' /proc/net/tcp*`, program);
}

/**
 * Drops a share of the RoCEv2 packets in each direction until the test ends, and returns a function that counts them.
 * Each side drops on arrival: there the packets are single, and their sender cannot tell.
 */
export function losePackets(percent) {
  const nft = (side, command) => execFileSync(VM, [side, 'nft', command], { encoding: 'utf8', input: '' });
  const rule = `udp dport 4791 numgen random mod 100 < ${percent} counter drop`;
  for (const side of ['host', 'guest']) {
    nft(side, `table inet loss { chain input { type filter hook input priority 0; ${rule}; }; }`);
    onTestFinished(() => void nft(side, 'delete table inet loss'));
  }
  const dropped = (side) => Number(nft(side, 'list table inet loss').match(/packets (\d+)/)[1]);
  return () => ({ toHost: dropped('host'), toGuest: dropped('guest') });
}
