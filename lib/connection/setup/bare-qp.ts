import { QpState, QpType } from '../../base/constants.js';
import { badArgument } from '../../base/errors.js';
import { abortSignal, fields, object } from '../../verbs/arguments.js';
import type { ConnectAttr } from '../../verbs/attributes.js';
import type { Device } from '../../verbs/device.js';
import { Qp } from '../../verbs/objects.js';
import type { Bytes } from '../../verbs/work-requests.js';
import { toPrivateData } from '../arguments.js';
import { ConnectionManager } from '../../cm/manager.js';
import type { CmConnection, CmSide } from '../../cm/cm-connection.js';
import { CmKind, privateDataRoom, RejectReason } from '../../cm/cm-messages.js';
import { Deferred } from '../../base/deferred.js';
import { checkAttr } from './check-attr.js';
import { DeviceUse } from './devices.js';
import { servePort } from '../listen.js';
import { Backlog, Listener, type RoceAddress } from '../listener.js';
import { resolveCallee } from '../../cm/addresses.js';
import { parseDevice, describe, parseBacklog, parseNetworkAddress, parseTimeout } from '../options.js';
import { Attempt } from '../../cm/rendezvous.js';

/** What `QpRequest.accept` takes. */
export interface AcceptQpOptions {
  /** Up to 56 bytes in a request, and 196 in an acceptance. */
  privateData?: Bytes | string;
  /** Overrides what the two sides would settle on, such as `timeout` or `max_rd_atomic`. */
  attr?: ConnectAttr;
  /** For the handshake, in milliseconds. Default 20,000; 0 is no limit. */
  timeout?: number;
  /** Gives up the handshake. It has no effect afterwards. */
  signal?: AbortSignal;
}

/** What `connectQp` takes. */
export interface ConnectQpOptions extends AcceptQpOptions {
  /** A host name or an IP address. */
  host: string;
  /** The RDMA-CM port. */
  port: number;
  /** The peer's RoCEv2 port. Default 4791. */
  udpPort?: number;
}

/** What `listenQp` takes. */
export interface ListenQpOptions {
  /** A device with an address. */
  device: Device;
  /** The RDMA-CM port; 0 picks a free one. */
  port: number;
  /** How many requests may wait for `accept`. Default 1024. */
  backlog?: number;
  /** Closes the listener. */
  signal?: AbortSignal;
}

const ACCEPT_KEYS = ['privateData', 'attr', 'timeout', 'signal'];

/** The bond between your queue pair and a peer's. What they send each other is up to you. */
export class QpConnection implements Disposable, AsyncDisposable {
  /** The peer's IP address. */
  readonly remoteAddress: string;
  /** What the peer sent in the handshake, padded with zeros. */
  readonly privateData: Buffer;
  /** Resolves once either side has disconnected. The queue pair is then in ERR, and still yours to close. */
  readonly closed: Promise<void>;
  readonly #disconnect: () => void;

  /** @internal */
  constructor(
    /** In RTS at first. */
    readonly qp: Qp,
    call: CmConnection,
  ) {
    const ended = new Deferred();
    const use = new DeviceUse(qp.pd.device, () => this.#disconnect());
    this.remoteAddress = call.remoteAddress;
    this.privateData = call.privateData;
    this.closed = ended.promise.finally(() => use.end());
    this.#disconnect = () => {
      if (!qp.closed && qp.query_qp().qp_state !== QpState.RESET) qp.modify_qp({ qp_state: QpState.ERR });
      void call.close().then(ended.resolve);
    };
    use.keepProcessAlive(true);
    void call.gone.then(this.#disconnect);
  }

  /** Disconnects, which flushes the requests of both queue pairs. Returns `closed`. */
  close(): Promise<void> {
    this.#disconnect();
    return this.closed;
  }

  /** Begins `close`. */
  [Symbol.dispose](): void {
    this.#disconnect();
  }

  /** The same as `close`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/** A peer's wish to connect. Accept it or reject it. */
export class QpRequest {
  /** The peer's IP address. */
  readonly remoteAddress: string;
  /** The 56 bytes that came with the request. */
  readonly privateData: Buffer;
  readonly #call: CmConnection;
  readonly #device: Device;

  /** @internal */
  constructor(call: CmConnection, device: Device) {
    this.#call = call;
    this.#device = device;
    this.remoteAddress = call.remoteAddress;
    this.privateData = call.privateData;
  }

  /** Connects an RC queue pair of the listener's device, in RESET or INIT. Post its first receives before. */
  async accept(qp: Qp, options: AcceptQpOptions = {}): Promise<QpConnection> {
    fields('options', options, ACCEPT_KEYS);
    const side = sideOf(qp, options, CmKind.REP);
    if (qp.pd.device !== this.#device) throw badArgument('qp', qp, "a queue pair of the listener's device");
    return handshake(qp, options, this.remoteAddress, async () => {
      this.#call.accept(side);
      return this.#call;
    });
  }

  /** The peer gets `ECONNREFUSED`, with up to 148 bytes as the error's `privateData`. */
  reject(privateData?: Bytes | string): void {
    this.#call.reject(RejectReason.CONSUMER, toPrivateData(privateData, privateDataRoom(CmKind.REJ)));
  }
}

function sideOf(qp: Qp, { attr = {}, privateData }: AcceptQpOptions, kind: CmKind): CmSide {
  const usable = qp instanceof Qp && qp.qp_type === QpType.RC && qp.query_qp().qp_state <= QpState.INIT;
  if (!usable) throw badArgument('qp', qp, 'an RC queue pair in RESET or INIT');
  object('attr', attr);
  return { qp, attr, privateData: toPrivateData(privateData, privateDataRoom(kind)) };
}

async function handshake(
  qp: Qp,
  { timeout, signal }: AcceptQpOptions,
  peer: string,
  begin: (attempt: Attempt) => Promise<CmConnection>,
): Promise<QpConnection> {
  const attempt = new Attempt(qp.pd.device.context.runtime, parseTimeout(timeout), peer, abortSignal(signal));
  let call: CmConnection | undefined;
  try {
    call = await begin(attempt);
    await attempt.wait(call.established);
    return new QpConnection(qp, call);
  } catch (error) {
    void call?.close();
    throw error;
  } finally {
    attempt.close();
  }
}

/**
 * Connects your own RC queue pair, in RESET or INIT, to any program that listens with RDMA-CM. A real RDMA peer
 * answers only to UDP port 4791, which is where `open_device({ address })` puts a device.
 */
export async function connectQp(qp: Qp, options: ConnectQpOptions): Promise<QpConnection> {
  const place = parseNetworkAddress(
    fields('options', options, ['host', 'port', 'udpPort', ...ACCEPT_KEYS]),
    1,
  );
  const side = sideOf(qp, options, CmKind.REQ);
  checkAttr(qp, side.attr);
  const manager = ConnectionManager.of(qp.pd.device);
  return handshake(qp, options, describe(place), async (attempt) => {
    const call = manager.call(await attempt.wait(resolveCallee(place.host)), place.udpPort);
    call.connect(side, place.port);
    return call;
  });
}

/** Listens for any program that connects with RDMA-CM, and leaves the queue pairs and the protocol to you. */
export async function listenQp(options: ListenQpOptions): Promise<Listener<QpRequest, RoceAddress>> {
  const device = parseDevice(fields('options', options, ['device', 'port', 'backlog', 'signal']).device);
  ConnectionManager.of(device);
  const place = parseNetworkAddress({ host: device.address, port: options.port }, 0);
  const backlog = new Backlog<QpRequest>(parseBacklog(options.backlog), (request) => request.reject());
  try {
    const port = servePort(backlog, device, place.port, {
      admits: () => true,
      onRequest(call) {
        if (backlog.full) call.reject(RejectReason.NO_RESOURCES);
        else backlog.offer(new QpRequest(call, device));
      },
    });
    backlog.closeOn(abortSignal(options.signal));
    return new Listener(backlog, { host: place.host, port, udpPort: device.query_port().udp_port! });
  } catch (error) {
    backlog.close();
    throw error;
  }
}
