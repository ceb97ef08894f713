import { Mtu } from '../base/constants.js';
import { invalid } from '../base/errors.js';
import { Gid } from '../base/gid.js';
import type { Device } from '../verbs/device.js';
import { type CmService, ConnectionManager } from '../cm/manager.js';
import { RejectReason } from '../cm/cm-messages.js';
import { Connection } from './connection.js';
import { defaultDevice } from './setup/devices.js';
import { Handshakes } from './setup/handshakes.js';
import { Backlog, Listener, type NetworkAddress, type PathAddress, type RoceAddress } from './listener.js';
import { expandWildcard, resolveHost } from '../cm/addresses.js';
import { type ListenOptions, type Parsed, parseListen, type RocePlace, type TcpPlace } from './options.js';
import { listenAtPath, PathCallee, refuseCaller } from './setup/path.js';
import { roceDevice } from './setup/roce.js';
import { TcpRendezvous } from './setup/tcp.js';
import { TcpServer } from './setup/tcp-server.js';

function servePath(
  backlog: Backlog<Connection>,
  handshakes: Handshakes,
  path: string,
  device: Device,
): PathAddress {
  backlog.use(device);
  backlog.onClose(
    listenAtPath(path, (channel) => {
      const begun =
        !backlog.full && handshakes.begin(device, undefined, (qp) => new PathCallee(qp, path, channel));
      if (!begun) refuseCaller(channel, 'the listener has no room for another connection');
    }),
  );
  return { path };
}

/** Returns the port. */
export function servePort<T>(backlog: Backlog<T>, device: Device, port: number, service: CmService): number {
  backlog.use(device);
  const manager = ConnectionManager.of(device);
  const taken = manager.listen(port, service);
  backlog.onClose(() => manager.unlisten(taken));
  return taken;
}

async function serveTcp(
  backlog: Backlog<Connection>,
  handshakes: Handshakes,
  { settings, device: given }: Parsed,
  place: TcpPlace,
): Promise<NetworkAddress> {
  const device = backlog.use(given ?? defaultDevice());
  const server = new TcpServer(device, place, settings, (link) => {
    const { remoteAddress, remotePort = 0 } = link.socket;
    const peer = { gid: Gid.parse(remoteAddress) ?? new Gid(), udpPort: remotePort, sgidIndex: 0 };
    const hasRoom = !backlog.full && handshakes.admits(peer);
    if (!hasRoom || !handshakes.begin(device, peer, (qp) => new TcpRendezvous(qp, link)))
      link.refuse('the listener has no room for another connection');
  });
  const { address, port } = await server.listen();
  // Its device may have been closed meanwhile.
  if (backlog.closed) server.close();
  else backlog.onClose(() => server.close());
  return { host: address, port };
}

async function serveRoce(
  backlog: Backlog<Connection>,
  handshakes: Handshakes,
  { device: given }: Parsed,
  { host, port, udpPort, attr }: RocePlace,
): Promise<RoceAddress> {
  const gid = await resolveHost(host);
  if (given && !gid.isUnspecified && ConnectionManager.of(given).indexOf(gid) === undefined) {
    throw invalid(`host is ${host}, but the device's address is ${given.address}`);
  }
  for (const address of given ? [gid] : expandWildcard(gid)) {
    const device = given ?? roceDevice(address, udpPort);
    port = servePort(backlog, device, port, {
      mtu: attr.path_mtu ?? Mtu.MTU_4096,
      admits: (peer) => handshakes.admits(peer),
      onRequest(call) {
        const begun =
          !backlog.full &&
          handshakes.begin(device, call.peer, (qp) => {
            call.accept({ qp, attr });
            return call;
          });
        if (!begun) call.reject(RejectReason.NO_RESOURCES);
      },
    });
    udpPort = device.query_port().udp_port!;
  }
  return { host: given && gid.isUnspecified ? given.address! : gid.toAddress(), port, udpPort };
}

/** Listens on this host, for callers of the same user. A socket file that a dead listener left is replaced. */
export function listen(options: ListenOptions & { path: string }): Promise<Listener<Connection, PathAddress>>;
/** Listens for RoCE, which neither authenticates nor encrypts. */
export function listen(
  options: ListenOptions & { port: number } & (
      { transport: 'roce' } | { udpPort: number } | { device: Device; transport?: undefined }
    ),
): Promise<Listener<Connection, RoceAddress>>;
/** Listens on the network. Without `tls`, anyone who reaches the port can connect. */
export function listen(
  options: ListenOptions & { port: number },
): Promise<Listener<Connection, NetworkAddress>>;
/** Listens on this host with `{ path }`, or on the network with `{ host, port }`. */
export function listen(options: ListenOptions): Promise<Listener<Connection>>;
export async function listen(options: ListenOptions): Promise<Listener<Connection>> {
  const parsed = parseListen(options);
  const { place, settings, signal } = parsed;
  const backlog = new Backlog<Connection>(parsed.backlog, (connection) => connection.destroy());
  const handshakes = new Handshakes(settings, (session) => backlog.offer(new Connection(session)));
  backlog.onClose(() => handshakes.close());
  try {
    const address =
      'path' in place
        ? servePath(backlog, handshakes, place.path, parsed.device ?? defaultDevice())
        : place.transport === 'tcp'
          ? await serveTcp(backlog, handshakes, parsed, place)
          : await serveRoce(backlog, handshakes, parsed, place);
    backlog.closeOn(signal);
    return new Listener(backlog, address);
  } catch (error) {
    backlog.close();
    throw error;
  }
}
