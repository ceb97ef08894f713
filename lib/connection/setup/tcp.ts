/** The rendezvous over TCP: the connection that carries the packets also greets the peer, and tells of its end. */
import { Socket, isIP } from 'node:net';
import { Deferred } from '../../base/deferred.js';
import { VerbsError } from '../../base/errors.js';
import type { Attempt, Rendezvous } from '../../cm/rendezvous.js';
import { dispatcher } from '../../engines/dispatch.js';
import type { Carrier } from '../../links/tcp/carrier.js';
import { TcpSocket } from '../../links/tcp/socket.js';
import { TcpLink } from '../../links/tcp/tcp-link.js';
import { TlsCarrier } from '../../links/tcp/tls-carrier.js';
import { connectOver } from '../../verbs/connect-qp.js';
import type { Device } from '../../verbs/device.js';
import type { Qp } from '../../verbs/objects.js';
import { describe, type Settings, type TcpPlace } from '../options.js';

export class TcpRendezvous implements Rendezvous {
  readonly established = Promise.resolve();
  readonly remoteAddress: string;
  readonly remotePort: number | undefined;
  readonly localAddress: string | undefined;
  readonly localPort: number | undefined;
  failure: Error | undefined = undefined;
  onEnd: (farewell: number | undefined) => void = () => {};

  constructor(
    qp: Qp,
    private readonly link: TcpLink,
  ) {
    ({
      remoteAddress: this.remoteAddress,
      remotePort: this.remotePort,
      localAddress: this.localAddress,
      localPort: this.localPort,
    } = link.socket);
    link.onHello = () => {};
    link.onEnd = (farewell, failure) => {
      this.failure = failure ?? (link.peerQpn === undefined ? this.unanswered() : undefined);
      this.onEnd(farewell);
    };
    const { context, port } = qp.pd.device;
    connectOver(context.queuePairs.get(qp.qp_num)!, port, link);
  }

  probe(): void {}

  close(farewell?: number): Promise<void> {
    return this.link.close(farewell);
  }

  private unanswered(): VerbsError {
    return new VerbsError(
      'ECONNRESET',
      `cannot connect to ${this.remoteAddress} port ${this.remotePort}: it hung up without an answer; ` +
        'it may expect `tls` or a certificate, have no descriptor left, or be no soft-rdma listener',
    );
  }
}

export function linkOver(device: Device, socket: TcpSocket, carrier: Carrier): TcpLink {
  return new TcpLink(device.context, dispatcher(device.context), socket, carrier);
}

/** Keeps the code that `node:net` or `node:tls` gave. */
export function fromNode(cause: NodeJS.ErrnoException, attempt: string): VerbsError {
  if (cause instanceof VerbsError) return cause;
  const causes: Error[] = cause instanceof AggregateError ? cause.errors : [cause];
  const why = causes.map(({ message }) => message.trim()).join('; ');
  return new VerbsError(cause.code ?? 'EINVAL', `cannot ${attempt}: ${why}`, { cause });
}

/** Resolves with a connection that nothing has been read from. */
export async function dial(
  place: TcpPlace,
  localAddress: string | undefined,
  settings: Settings,
  attempt: Attempt,
): Promise<{ socket: TcpSocket; carrier: Carrier }> {
  const { host, port, tls } = place;
  const explain = (cause: Error): VerbsError => fromNode(cause, `connect to ${describe(place)} by TCP`);
  const caller = new Socket().pause();
  let socket: TcpSocket | undefined;
  let carrier: TlsCarrier | undefined;
  try {
    const secure = tls && (await attempt.wait(import('node:tls')));
    const connected = new Deferred();
    caller.on('error', (error) => connected.reject(explain(error)));
    caller.connect({ host, port, ...(localAddress && { localAddress }) }, () => connected.resolve());
    await attempt.wait(connected.promise);
    socket = new TcpSocket(caller, settings, secure ? 'loop' : 'network');
    if (!secure) return { socket, carrier: socket };

    const secured = Deferred.optional();
    const { transport } = (carrier = new TlsCarrier(socket));
    try {
      const name = isIP(host) === 0 ? { host, servername: host } : { host: host.split('%')[0] };
      const client = secure.connect({ ...name, ...tls, socket: transport }, () => {
        carrier!.start(client);
        secured.resolve();
      });
      client.on('error', (error) => secured.reject(explain(error)));
    } catch (error) {
      secured.reject(error instanceof Error ? explain(error) : error);
    }
    await attempt.wait(secured.promise);
    return { socket, carrier };
  } catch (error) {
    caller.destroy();
    socket?.destroy();
    carrier?.close();
    throw error;
  }
}
