import { EventEmitter, once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import type { Server as TlsServer, TLSSocket } from 'node:tls';
import { refusalFrame } from '../../links/tcp/frames.js';
import type { Carrier } from '../../links/tcp/carrier.js';
import { TcpSocket } from '../../links/tcp/socket.js';
import type { TcpLink } from '../../links/tcp/tcp-link.js';
import { TlsCarrier } from '../../links/tcp/tls-carrier.js';
import { Alarm } from '../../runtime/alarm.js';
import { reactor } from '../../runtime/reactor.js';
import type { Device } from '../../verbs/device.js';
import { describe, type Settings, type TcpPlace } from '../options.js';
import { isShortage, warnOfShortage } from './shortage.js';
import { fromNode, linkOver } from './tcp.js';

/** Anyone can call and then say nothing, so the oldest of these makes way for one more. */
const MAX_SILENT_CALLERS = 1024;
/** For the kernel's queue, which takes the calls that come while the event loop is busy. */
const KERNEL_BACKLOG = 4096;
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

/** A connection that has not greeted yet. It has no queue pair, and costs little. */
interface Caller {
  socket: TcpSocket;
  carrier: Carrier;
  link: TcpLink | undefined;
  timer: Alarm;
}

/** Takes TCP connections, with or without TLS, as far as their greeting. */
export class TcpServer {
  private readonly server = createServer({ pauseOnConnect: true }, (socket) => this.accept(socket));
  /** Oldest first. */
  private readonly callers = new Set<Caller>();
  private tls: TlsServer | undefined;

  /** `onHello` has to attach the link, or to refuse it. */
  constructor(
    private readonly device: Device,
    private readonly place: TcpPlace,
    private readonly settings: Settings,
    private readonly onHello: (link: TcpLink) => void,
  ) {}

  async listen(): Promise<AddressInfo> {
    const { server, place } = this;
    try {
      // Our own timer covers the handshake.
      const options = place.tls && { handshakeTimeout: LONGEST_TIMEOUT_MS, ...place.tls };
      this.tls = options && (await import('node:tls')).createServer(options);
      await once(server.listen({ host: place.host, port: place.port, backlog: KERNEL_BACKLOG }), 'listening');
    } catch (error) {
      throw error instanceof Error ? fromNode(error, `listen on ${describe(place)}`) : error;
    }
    // The listener's use of its device keeps the process alive.
    server.unref().on('error', (error) => warnOfShortage(fromNode(error, 'accept a caller')));
    // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- it listens on a port, not at a path
    return server.address() as AddressInfo;
  }

  close(): void {
    this.server.close();
    for (const caller of this.callers) this.drop(caller);
  }

  private accept(accepted: Socket): void {
    const { settings, callers, tls } = this;
    if (callers.size === MAX_SILENT_CALLERS) this.drop(callers.values().next().value!);
    let socket: TcpSocket;
    try {
      socket = new TcpSocket(accepted, settings, tls ? 'loop' : 'network');
    } catch (error) {
      this.turnAway(accepted, error);
      return;
    }
    const secure = tls && new TlsCarrier(socket);
    const timer = new Alarm(reactor, () => this.drop(caller));
    const caller: Caller = { socket, carrier: secure ?? socket, link: undefined, timer };
    callers.add(caller);
    if (settings.timeout > 0) timer.start(settings.timeout * 1000);
    if (tls && secure) this.shakeHands(caller, tls, secure);
    else this.awaitHello(caller);
  }

  private shakeHands(caller: Caller, tls: TlsServer, carrier: TlsCarrier): void {
    // The server's events do not say which stream they are about, so each caller gets a view of it that does.
    const view: EventEmitter = Object.create(tls);
    view.emit = (event, socket: TLSSocket) => {
      if (event === 'tlsClientError') this.drop(caller);
      else if (event === 'secureConnection') {
        carrier.start(socket);
        if (this.callers.has(caller)) this.awaitHello(caller);
      }
      return true;
    };
    carrier.transport.once('close', () => this.drop(caller));
    EventEmitter.prototype.emit.call(view, 'connection', carrier.transport);
  }

  private awaitHello(caller: Caller): void {
    const link = (caller.link = linkOver(this.device, caller.socket, caller.carrier));
    link.onHello = () => {
      if (this.forget(caller)) this.onHello(link);
    };
    link.onEnd = (_, failure) => {
      if (failure?.code === 'EPROTO') link.refuse('the listener runs another version of soft-rdma');
      this.drop(caller);
    };
  }

  private forget(caller: Caller): boolean {
    caller.timer.stop();
    return this.callers.delete(caller);
  }

  private drop(caller: Caller): void {
    if (!this.forget(caller)) return;
    caller.socket.destroy();
    if (caller.link) void caller.link.close();
    else caller.carrier.close();
  }

  private turnAway(socket: Socket, error: unknown): void {
    const why = error instanceof Error ? error.message : String(error);
    socket.on('error', () => {});
    if (this.tls) socket.destroy();
    else socket.write(refusalFrame(`the listener ${why}`), () => socket.destroy());
    if (isShortage(error)) warnOfShortage(error);
  }
}
