import { invalid } from '../base/errors.js';
import type { Device } from '../verbs/device.js';
import { type CmService, ConnectionManager } from '../cm/manager.js';
import { RejectReason } from '../cm/cm-messages.js';
import { Connection } from './connection.js';
import { defaultDevice } from './setup/devices.js';
import { Handshakes } from './setup/handshakes.js';
import { Backlog, Listener, type NetworkAddress, type PathAddress } from './listener.js';
import { expandWildcard, resolveHost } from '../cm/addresses.js';
import { type ListenOptions, type Parsed, parseListen } from './options.js';
import { listenAtPath, PathCallee, refuseCaller } from './setup/path.js';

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

async function serveNetwork(
  backlog: Backlog<Connection>,
  handshakes: Handshakes,
  { settings, device: given }: Parsed,
  { host, port, udpPort }: NetworkAddress,
): Promise<NetworkAddress> {
  const gid = await resolveHost(host);
  if (given && !gid.isUnspecified && ConnectionManager.of(given).indexOf(gid) === undefined) {
    throw invalid(`host is ${host}, but the device's address is ${given.address}`);
  }
  for (const address of given ? [gid] : expandWildcard(gid)) {
    const device = given ?? defaultDevice(address, udpPort);
    port = servePort(backlog, device, port, {
      admits: (peer) => handshakes.admits(peer),
      onRequest(call) {
        const begun =
          !backlog.full &&
          handshakes.begin(device, call.peer, (qp) => {
            call.accept({ qp, attr: settings.transport });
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
/** Listens on the network. RoCE neither authenticates nor encrypts. */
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
        : await serveNetwork(backlog, handshakes, parsed, place);
    backlog.closeOn(signal);
    return new Listener(backlog, address);
  } catch (error) {
    backlog.close();
    throw error;
  }
}
