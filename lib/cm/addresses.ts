import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { VerbsError } from '../base/errors.js';
import { Gid } from '../base/gid.js';
import { localAddresses } from '../links/interfaces.js';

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
  return localAddresses().filter((gid) => gid.isIpv4 || (!host.isIpv4 && gid.zone === undefined));
}

/** The local address that the routing table picks for a peer. Nothing is sent. */
export async function localAddressFor(gid: Gid, udpPort: number): Promise<Gid> {
  const socket = createSocket(gid.isIpv4 ? 'udp4' : 'udp6');
  try {
    socket.connect(udpPort, gid.toAddress());
    await once(socket, 'connect').catch(explain(`reach ${gid.toAddress()}`));
    return Gid.parse(socket.address().address)!;
  } finally {
    socket.close();
  }
}
