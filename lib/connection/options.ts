import { badArgument, invalid } from '../base/errors.js';
import type { Gid } from '../base/gid.js';
import { MAX_MESSAGE_BYTES, ROCE_PORT } from '../base/limits.js';
import { ACK_TIMEOUT_UNIT_US, FOR_EVER } from '../core/rules/retries.js';
import { abortSignal, fields, gid, integer, size } from '../verbs/arguments.js';
import type { ConnectAttr } from '../verbs/attributes.js';
import { Device } from '../verbs/device.js';
import type { Bytes } from '../verbs/work-requests.js';
import { toPrivateData } from './arguments.js';
import type { ListenerAddress, NetworkAddress } from './listener.js';
import { MAX_PRIVATE_DATA_BYTES } from './messages/protocol.js';

/** What `connect` and `listen` both take. Give either `path`, or `host` and `port`. */
export interface ConnectionOptions {
  /** A socket file, for peers on this host. */
  path?: string;
  /** A host name or an IP address. A listener may give `0.0.0.0` or `::`, or leave it to its `device`. */
  host?: string;
  /** The RDMA-CM port, as in `rping -p`. For a listener, 0 picks a free one. */
  port?: number;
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
  /** On the network: the milliseconds of silence after which the peer is pinged. Default 5,000; 0 or `false` is never. */
  keepAlive?: number | boolean;
  /** On the network: the milliseconds that the peer may take to acknowledge. Default 17,000; 0 is no limit. */
  peerTimeout?: number;
}

/** What `connect` takes. */
export interface ConnectOptions extends ConnectionOptions {
  /** The IP address to connect from. Default: the one that the routing table picks. */
  localAddress?: string;
  /** Gives up connecting. It has no effect afterwards. */
  signal?: AbortSignal;
}

/** What `listen` takes. */
export interface ListenOptions extends ConnectionOptions {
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
  /** For a queue pair on the network. */
  transport: ConnectAttr;
}

export interface Parsed {
  place: ListenerAddress;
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
const COMMON_KEYS = ['path', 'host', 'port', 'udpPort', 'device', 'signal', ...SETTING_KEYS] as const;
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

export function parseNetworkAddress({ host, port, udpPort }: Given, lowestPort: number): NetworkAddress {
  return {
    host: text('host', host),
    port: parsePort('port', port, lowestPort),
    udpPort: parsePort('udpPort', udpPort ?? ROCE_PORT, lowestPort),
  };
}

/** The transport gives up after eight waits, each a power of two long. */
function transportFor(peerTimeoutMs: number): ConnectAttr {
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
    transport: transportFor(milliseconds('peerTimeout', given.peerTimeout ?? 17_000)),
  };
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
  return {
    place:
      given.path === undefined
        ? parseNetworkAddress({ ...given, host }, listens ? 0 : 1)
        : { path: text('path', given.path) },
    device,
    settings: parseSettings(given),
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
