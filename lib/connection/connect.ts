import { reactor } from '../runtime/reactor.js';
import { ConnectionManager } from '../cm/manager.js';
import { Connection } from './connection.js';
import { defaultDevice } from './setup/devices.js';
import { localAddressFor, resolveCallee } from '../cm/addresses.js';
import { type ConnectOptions, describe, parseConnect } from './options.js';
import { PathCaller } from './setup/path.js';
import { roceDevice } from './setup/roce.js';
import { dial, linkOver, TcpRendezvous } from './setup/tcp.js';
import { Attempt } from '../cm/rendezvous.js';
import { Session } from './session.js';

/**
 * Connects to a listener: `{ path }` on this host, or `{ host, port }` over the network. Rejects with a
 * `VerbsError` such as `ECONNREFUSED`, `ENOENT` or `ETIMEDOUT`, or with the reason of `signal`.
 */
export async function connect(options: ConnectOptions): Promise<Connection> {
  const { place, settings, signal, localAddress, ...given } = parseConnect(options);
  const attempt = new Attempt(
    given.device?.context.runtime ?? reactor,
    settings.timeout,
    describe(place),
    signal,
  );
  let session: Session | undefined;
  try {
    if ('path' in place) {
      session = new Session(given.device ?? defaultDevice(), settings, true);
      session.join(new PathCaller(session.wire.qp, place.path), true);
    } else if (place.transport === 'tcp') {
      const { socket, carrier } = await dial(place, localAddress?.toAddress(), settings, attempt);
      try {
        session = new Session(given.device ?? defaultDevice(), settings);
        session.join(new TcpRendezvous(session.wire.qp, linkOver(session.device, socket, carrier)), true);
      } catch (error) {
        carrier.close();
        throw error;
      }
    } else {
      const gid = await attempt.wait(resolveCallee(place.host));
      // Any free UDP port will do for a peer like us, and leaves the well-known one to listeners.
      const device =
        given.device ??
        roceDevice(localAddress ?? (await attempt.wait(localAddressFor(gid, place.udpPort))), 0);
      session = new Session(device, settings);
      const call = ConnectionManager.of(device).call(gid, place.udpPort);
      const most = device.port.mtuTo(call.peer.sgidIndex, gid);
      const { path_mtu = most } = place.attr;
      session.join(call, true);
      call.connect(
        { qp: session.wire.qp, attr: { ...place.attr, path_mtu: path_mtu < most ? path_mtu : most } },
        place.port,
      );
    }
    await attempt.wait(session.opened.promise);
    return new Connection(session);
  } catch (error) {
    session?.fail(error);
    throw error;
  } finally {
    attempt.close();
  }
}
