import type { ConnectionOptions as TlsConnectOptions, TlsOptions } from 'node:tls';
import { Mtu } from '../base/constants.js';
import { badArgument, invalid } from '../base/errors.js';
import type { Gid } from '../base/gid.js';
import { MAX_MESSAGE_BYTES, ROCE_PORT } from '../base/limits.js';
import { ACK_TIMEOUT_UNIT_US, FOR_EVER } from '../core/rules/retries.js';
import { abortSignal, fields, gid, integer, object, oneOf, size } from '../verbs/arguments.js';
import type { ConnectAttr } from '../verbs/attributes.js';
import { Device } from '../verbs/device.js';
import type { Bytes } from '../verbs/work-requests.js';
import { toPrivateData } from './arguments.js';
import { mtuCode } from '../verbs/port.js';
import type { ListenerAddress, PathAddress, RoceAddress } from './listener.js';
import { MAX_PRIVATE_DATA_BYTES } from './messages/protocol.js';

/** What `connect` and `listen` both take. Give either `path`, or `host` and `port`. */
export interface ConnectionOptions {
  /** A socket file, for peers on this host. */
  path?: string;
  /** A host name or an IP address. A listener may give `0.0.0.0` or `::`, or leave it to its `device`. */
  host?: string;
  /** The TCP port, or with RoCE the RDMA-CM port as in `rping -p`. For a listener, 0 picks a free one. */
  port?: number;
  /** With `host` and `port`. Default `'tcp'`, or `'roce'` when `udpPort` or `device` is given. */
  transport?: 'tcp' | 'roce';
  /** For RoCE: the most bytes of payload in a packet, where the path carries less than can be found out. */
  pathMtu?: number | string;
  /** The listener's RoCEv2 port. Default 4791; for a listener, 0 picks a free one. */
  udpPort?: number;
  /** A device of your own, such as a simulated one. It stays yours to close. */
  device?: Device;
  /** Up to 512 bytes, which the peer gets as its connection's `privateData`. */
  privateData?: Bytes | string;
  /** How many received bytes may wait for `recv` before the peer is held back. Default 1 MiB. */
  highWaterMark?: number | string;
  /** The largest message that the peer may send, such as `'1GiB'`. Default 256 MiB; at most 2 GiB. */
  maxMessageSize?: number | string;
  /** For the handshake, in milliseconds. Default 20,000; 0 is no limit. */
  timeout?: number;
  /** On the network: the milliseconds of silence after which the peer's host is asked for a sign of life. Default 5,000; 0 or `false` is never. */
  keepAlive?: number | boolean;
  /** On the network: the milliseconds that the peer's host may take to acknowledge. Default 17,000; 0 is no limit. */
  peerTimeout?: number;
}

/** What `connect` takes. */
export interface ConnectOptions extends ConnectionOptions {
  /** Encrypts a TCP connection, and checks the listener's certificate: the options of `tls.connect`, or `true`. */
  tls?: TlsConnectOptions | boolean;
  /** The IP address to connect from. Default: the one that the routing table picks. */
  localAddress?: string;
  /** Gives up connecting. It has no effect afterwards. */
  signal?: AbortSignal;
}

/** What `listen` takes. */
export interface ListenOptions extends ConnectionOptions {
  /** Takes only TCP connections with TLS: the options of `tls.createServer`. */
  tls?: TlsOptions | false;
  /** How many connections may wait for `accept`; more are refused. Default 1024. */
  backlog?: number;
  /** Closes the listener. */
  signal?: AbortSignal;
}

export interface Settings {
  privateData: Buffer;
  highWaterMark: number;
  maxMessageSize: number;
  timeout: number;
  keepAlive: number;
  peerTimeout: number;
}

export interface TcpPlace {
  transport: 'tcp';
  host: string;
  port: number;
  tls: object | undefined;
}

export interface RocePlace extends RoceAddress {
  transport: 'roce';
  /** For the queue pairs. */
  attr: ConnectAttr;
}

export interface Parsed {
  place: PathAddress | TcpPlace | RocePlace;
  device: Device | undefined;
  signal: AbortSignal | undefined;
  settings: Settings;
}

const SETTING_KEYS = [
  'privateData',
  'highWaterMark',
  'maxMessageSize',
  'timeout',
  'keepAlive',
  'peerTimeout',
] as const;
const NETWORK_KEYS = ['transport', 'tls', 'pathMtu'] as const;
const COMMON_KEYS = [
  'path',
  'host',
  'port',
  'udpPort',
  'device',
  'signal',
  ...NETWORK_KEYS,
  ...SETTING_KEYS,
] as const;
/** A TLS server needs one of these to prove who it is. */
const TLS_IDENTITY_KEYS = ['cert', 'pfx', 'SNICallback', 'pskCallback'];
type Given = Partial<Record<(typeof COMMON_KEYS)[number], unknown>>;

const RETRY_COUNT = 7;
const ACK_TIMEOUT_UNIT_MS = ACK_TIMEOUT_UNIT_US / 1000;

function milliseconds(name: string, value: unknown): number {
  if (typeof value !== 'number' || !(value >= 0))
    throw badArgument(name, value, 'a number of milliseconds from 0');
  return value === Infinity ? 0 : value;
}

function text(name: string, value: unknown): string {
  if (typeof value === 'string' && value !== '') return value;
  throw badArgument(name, value, 'a string that is not empty');
}

/** As in `node:net`, a port may come as it does from the environment. */
function parsePort(name: string, value: unknown, lowest: number): number {
  return integer(
    name,
    typeof value === 'string' && /^\d+$/.test(value) ? Number(value) : value,
    lowest,
    0xffff,
  );
}

export function parseTimeout(value: unknown): number {
  return milliseconds('timeout', value ?? 20_000);
}

export function parseBacklog(value: unknown): number {
  return integer('backlog', value ?? 1024, 1, 0x10000);
}

export function parseDevice(value: unknown): Device {
  if (!(value instanceof Device)) throw badArgument('device', value, 'a device from open_device');
  value.lifetime.check();
  return value;
}

export function parseNetworkAddress({ host, port, udpPort }: Given, lowestPort: number): RoceAddress {
  return {
    host: text('host', host),
    port: parsePort('port', port, lowestPort),
    udpPort: parsePort('udpPort', udpPort ?? ROCE_PORT, lowestPort),
  };
}

/** The transport gives up after eight waits, each a power of two long. */
function retriesFor(peerTimeoutMs: number): ConnectAttr {
  const exponent = Math.ceil(Math.log2(peerTimeoutMs / (RETRY_COUNT + 1) / ACK_TIMEOUT_UNIT_MS));
  const timeout = peerTimeoutMs === 0 ? 0 : Math.min(31, Math.max(1, exponent));
  return { timeout, retry_cnt: RETRY_COUNT, rnr_retry: FOR_EVER };
}

function parseSettings(given: Given): Settings {
  const keepAlive = given.keepAlive ?? true;
  return {
    privateData: toPrivateData(given.privateData, MAX_PRIVATE_DATA_BYTES),
    highWaterMark: size('highWaterMark', given.highWaterMark ?? 1 << 20, 1, Number.MAX_SAFE_INTEGER),
    maxMessageSize: size('maxMessageSize', given.maxMessageSize ?? 256 << 20, 1, MAX_MESSAGE_BYTES),
    timeout: parseTimeout(given.timeout),
    keepAlive:
      typeof keepAlive === 'boolean' ? Number(keepAlive) * 5000 : milliseconds('keepAlive', keepAlive),
    peerTimeout: milliseconds('peerTimeout', given.peerTimeout ?? 17_000),
  };
}

/** In bytes, rounded down to an MTU of RoCE; or an `Mtu`. */
function parsePathMtu(value: unknown): Mtu {
  if (typeof value === 'number' && value in Mtu) return integer('pathMtu', value, Mtu.MTU_256, Mtu.MTU_4096);
  return mtuCode(2 ** Math.floor(Math.log2(size('pathMtu', value, 256, 65_536))));
}

function parseTls(value: unknown, listens: boolean): object | undefined {
  if (value === undefined || value === false) return undefined;
  const options: Record<string, unknown> = value === true ? {} : { ...object('tls', value) };
  if (listens && TLS_IDENTITY_KEYS.every((key) => options[key] === undefined))
    throw invalid(`a listener's tls needs one of ${TLS_IDENTITY_KEYS.join(', ')}`);
  return options;
}

/** An option that would have no effect is refused, above all `tls`. */
function refuseOptions(given: Given, keys: readonly (keyof Given)[], where: string): void {
  const key = keys.find((name) => given[name] !== undefined && given[name] !== false);
  if (key !== undefined) throw invalid(`${key} does not apply to ${where}`);
}

function parsePlace(
  given: Given,
  device: Device | undefined,
  settings: Settings,
  listens: boolean,
): Parsed['place'] {
  if (given.path !== undefined) {
    refuseOptions(given, NETWORK_KEYS, 'a path');
    return { path: text('path', given.path) };
  }
  const address = parseNetworkAddress(given, listens ? 0 : 1);
  const usual = given.udpPort === undefined && device === undefined ? 'tcp' : 'roce';
  if (oneOf('transport', given.transport ?? usual, ['tcp', 'roce'] as const) === 'tcp') {
    refuseOptions(given, ['udpPort', 'pathMtu'], "TCP, but only to transport: 'roce'");
    if (device && !device.port.host) throw invalid("a simulated device has no TCP; use transport: 'roce'");
    return { transport: 'tcp', host: address.host, port: address.port, tls: parseTls(given.tls, listens) };
  }
  refuseOptions(given, ['tls'], "RoCE, which udpPort and device choose, but only to transport: 'tcp'");
  const attr = retriesFor(settings.peerTimeout);
  if (given.pathMtu !== undefined) attr.path_mtu = parsePathMtu(given.pathMtu);
  return { transport: 'roce', ...address, attr };
}

function parse(given: Given, listens: boolean): Parsed {
  const device = given.device === undefined ? undefined : parseDevice(given.device);
  if ((given.path === undefined) === (given.host === undefined && given.port === undefined)) {
    throw invalid('give either a path, or a host and a port');
  }
  if (given.path !== undefined && device && !device.port.host) {
    throw invalid('a simulated device reaches no path; give a host and a port');
  }
  const host = given.host ?? (listens ? device?.address : undefined);
  if (given.path === undefined && host === undefined) {
    throw badArgument('host', host, "given with a port, such as 'localhost'; there is no default");
  }
  const settings = parseSettings(given);
  return {
    place: parsePlace({ ...given, host }, device, settings, listens),
    device,
    settings,
    signal: abortSignal(given.signal),
  };
}

export function parseConnect(options: unknown): Parsed & { localAddress: Gid | undefined } {
  const { localAddress, ...given } = fields('options', options, [...COMMON_KEYS, 'localAddress']);
  return {
    ...parse(given, false),
    localAddress: localAddress === undefined ? undefined : gid('localAddress', localAddress),
  };
}

export function parseListen(options: unknown): Parsed & { backlog: number } {
  const { backlog, ...given } = fields('options', options, [...COMMON_KEYS, 'backlog']);
  return { ...parse(given, true), backlog: parseBacklog(backlog) };
}

export function describe(place: ListenerAddress): string {
  return 'path' in place ? place.path : `${place.host} port ${place.port}`;
}
