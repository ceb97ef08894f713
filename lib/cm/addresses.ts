import { createSocket, type Socket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { networkInterfaces } from 'node:os';
import { VerbsError } from '../base/errors.js';
import { Gid } from '../base/gid.js';
import type { Peer } from './management-port.js';

const PROBE_MS = 500;
const probes = new Map<string, Promise<boolean>>();

function explain(attempt: string): (cause: NodeJS.ErrnoException) => never {
  return (cause) => {
    throw new VerbsError(cause.code ?? 'EIO', `cannot ${attempt}: ${cause.message}`, { cause });
  };
}

/**
 * An IP address is not looked up, so that it takes no time on the simulator. Of a name's addresses IPv4 comes
 * first, so that `localhost` reaches a listener on `127.0.0.1` or `0.0.0.0`.
 */
export async function resolveHost(host: string): Promise<Gid> {
  const literal = Gid.parse(host);
  return (
    literal ?? Gid.parse((await lookup(host, { verbatim: false }).catch(explain(`resolve ${host}`))).address)!
  );
}

/** As in `node:net`, to call a wildcard is to call this host. */
export async function resolveCallee(host: string): Promise<Gid> {
  const gid = await resolveHost(host);
  return gid.isUnspecified ? Gid.parse(gid.isIpv4 ? '127.0.0.1' : '::1')! : gid;
}

/** The local addresses that `host` stands for: itself, or all that `0.0.0.0` or `::` cover at present. */
export function expandWildcard(host: Gid): Gid[] {
  if (!host.isUnspecified) return [host];
  return Object.values(networkInterfaces())
    .flatMap((addresses) => addresses ?? [])
    .filter(({ family, scopeid }) => family === 'IPv4' || (!host.isIpv4 && !scopeid))
    .map(({ address }) => Gid.parse(address)!);
}

async function withSocketTo<T>(
  gid: Gid,
  udpPort: number,
  use: (socket: Socket) => T | Promise<T>,
): Promise<T> {
  const socket = createSocket(gid.isIpv4 ? 'udp4' : 'udp6');
  try {
    socket.connect(udpPort, gid.toAddress());
    await once(socket, 'connect');
    return await use(socket);
  } finally {
    socket.close();
  }
}

/** The local address that the routing table picks for a peer. Nothing is sent. */
export function localAddressFor(gid: Gid, udpPort: number): Promise<Gid> {
  return withSocketTo(gid, udpPort, (socket) => Gid.parse(socket.address().address)!).catch(
    explain(`reach ${gid.toAddress()}`),
  );
}

/**
 * RoCEv2 cannot tell a dead process from a slow one, but its host can: it answers a datagram for a closed port
 * with an ICMP error, which only a connected socket hears. A live device drops the empty datagram.
 */
export function portIsClosed({ gid, udpPort }: Peer): Promise<boolean> {
  const key = `${gid.toString()} ${udpPort}`;
  if (!probes.has(key)) {
    const probe = withSocketTo(gid, udpPort, (socket) => {
      socket.unref().send('');
      return once(socket, 'error', { signal: AbortSignal.timeout(PROBE_MS) });
    });
    probes.set(
      key,
      probe
        .then(([error]) => error.code === 'ECONNREFUSED')
        .catch(() => false)
        .finally(() => probes.delete(key)),
    );
  }
  return probes.get(key)!;
}
