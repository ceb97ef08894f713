// How the commands that run between two hosts find each other.
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, isIP, type Socket } from 'node:net';
import ipaddr from 'ipaddr.js';
import { type DeviceOptions, Mtu } from '../index.js';
import { integer, oneOf, type Values } from './arguments.js';
import { Failure, UsageError } from './errors.js';
import { Exchange } from './exchange.js';

const DEFAULT_TCP_PORT = 18515;
const MTUS = ['256', '512', '1024', '2048', '4096'] as const;

export const HOST_FLAGS = {
  port: {
    type: 'string',
    short: 'p',
    value: 'PORT',
    help: `the server's TCP port (default ${DEFAULT_TCP_PORT})`,
  },
  bind: { type: 'string', value: 'IP', help: 'the address that the server listens on (default: all)' },
  address: {
    type: 'string',
    value: 'IP',
    help: "the local address for RoCEv2 (default: the TCP connection's)",
  },
  'udp-port': { type: 'string', value: 'PORT', help: 'the local port for RoCEv2 (default 4791)' },
  capture: { type: 'string', value: 'FILE', help: "write this side's RoCEv2 packets to a pcap file" },
} as const;

export const IGNORED = 'accepted and ignored';

export const DEVICE_FLAGS = {
  'ib-dev': { type: 'string', short: 'd', value: 'NAME', help: IGNORED },
  'ib-port': { type: 'string', short: 'i', value: 'N', help: IGNORED },
} as const;

export function readMtu(text: string | undefined): Mtu | undefined {
  return text === undefined ? undefined : Mtu[`MTU_${oneOf(MTUS)('--mtu', text)}`];
}

async function accept(port: number, host: string | undefined): Promise<Socket> {
  const server = createServer().listen({ port, host });
  try {
    await once(server, 'listening');
    // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- it listens on a port
    console.error(`Waiting for a client on TCP port ${(server.address() as AddressInfo).port}`);
    return (await once(server, 'connection'))[0];
  } finally {
    server.close();
  }
}

async function dial(port: number, host: string): Promise<Socket> {
  const socket = connect({ port, host });
  try {
    await once(socket, 'connect');
    return socket;
  } catch (error) {
    const code = error instanceof Error && 'code' in error ? String(error.code) : String(error);
    const cause =
      code === 'ECONNREFUSED' ? 'nothing listens there; start the server first, and without -R or -z' : code;
    throw new Failure(`cannot connect to ${host} on TCP port ${port}: ${cause}`);
  }
}

/** Connects to the server at `host`, or waits for one client. Gives the options for a device that reaches the peer. */
export async function connectToPeer(
  host: string | undefined,
  values: Values<typeof HOST_FLAGS>,
): Promise<{ exchange: Exchange; device: DeviceOptions }> {
  const port = integer(host === undefined ? 0 : 1, 65535)('--port', values.port) ?? DEFAULT_TCP_PORT;
  const udpPort = integer(0, 65535)('--udp-port', values['udp-port']);
  for (const name of ['address', 'bind'] as const) {
    const text = values[name];
    if (text !== undefined && !isIP(text))
      throw new UsageError(`--${name} is '${text}'; it must be an IP address`);
  }
  const socket = await (host === undefined ? accept(port, values.bind) : dial(port, host));
  socket.setNoDelay().setKeepAlive(true, 10_000);
  const { localAddress, remoteAddress } = socket;
  const exchange = new Exchange(host !== undefined, socket, socket);
  if (localAddress === undefined) throw new Failure('the peer left at once');
  // Two programs on one address cannot both have the standard port.
  const udp_port = udpPort ?? (localAddress === remoteAddress ? 0 : undefined);
  const address = values.address ?? ipaddr.process(localAddress).toString();
  return { exchange, device: { address, udp_port, capture: values.capture } };
}

/** Explains the usual slips with GID indexes, which would otherwise end in silence. */
export function checkReachable(ours: string, theirs: string): void {
  const [local, remote] = [ours, theirs].map((gid) => ipaddr.process(gid));
  const usable =
    remote.range() !== 'unspecified' && (remote.range() !== 'linkLocal' || local.range() === 'linkLocal');
  if (usable && local.kind() === remote.kind()) return;
  throw new Failure(
    `the peer's GID ${theirs} cannot be reached from ${local.toString()}; ` +
      'give the peer the index of a RoCEv2 GID (-g or -x), or this side an --address of the same family',
  );
}
