import { performance } from 'node:perf_hooks';
import { fileURLToPath } from 'node:url';
import type { Context } from '../core/context.js';
import { badArgument, invalid } from '../base/errors.js';
import type { Gid } from '../base/gid.js';
import { LIMITS, ROCE_PORT } from '../base/limits.js';
import type { Runtime } from '../core/runtime.js';
import { Capture } from '../links/capture.js';
import { randomHostGid } from '../links/shm/layout.js';
import type { NetworkLink } from '../links/network.js';
import { reactor } from '../runtime/reactor.js';
import { UdpLink } from '../links/udp-link.js';
import { dispatcher } from '../engines/dispatch.js';
import { addNeighbour, isTaken } from '../engines/loopback/neighbours.js';
import { fields, flag, gid, integer, oneOf } from './arguments.js';
import type { DeviceOptions } from './attributes.js';
import { Device } from './device.js';

/** The options that a simulated device takes too. */
export const COMMON_OPTIONS = ['copy', 'capture', 'pkeys'] as const;

/** Where a device lives. */
export interface Surroundings {
  runtime: Runtime;
  /** The date of the runtime's time 0, in microseconds since 1970. */
  epochUs: number;
  hostGid: Gid;
  reachesHost: boolean;
  /** One for each of its addresses. */
  networks: ((context: Context, capture: Capture | undefined, earlier: NetworkLink[]) => NetworkLink)[];
}

function readPkeys(given: unknown): number[] {
  const most = LIMITS.max_pkeys - 1;
  if (!Array.isArray(given) || given.length > most)
    throw badArgument('pkeys', given, `an array of up to ${most} P_Keys`);
  return [0xffff, ...Array.from(given, (pkey, index) => integer(`pkeys[${index}]`, pkey, 0, 0xffff))];
}

function readCapture(given: unknown): string | undefined {
  if (given instanceof URL) return fileURLToPath(given);
  if (given === undefined || (typeof given === 'string' && given !== '')) return given;
  throw badArgument('capture', given, 'the path of a file');
}

export function openDeviceIn(
  { runtime, epochUs, hostGid, reachesHost, networks }: Surroundings,
  options: Partial<Record<(typeof COMMON_OPTIONS)[number], unknown>>,
): Device {
  const copying = fields('copy', options.copy ?? {}, ['mode', 'threshold', 'period']);
  const copy = {
    mode: oneOf('copy.mode', copying.mode ?? 'adaptive', ['adaptive', 'cacheless', 'memcpy'] as const),
    threshold: integer('copy.threshold', copying.threshold ?? 80, 1, 100),
    period: integer('copy.period', copying.period ?? 256, 1, 1_000_000),
  };
  const pkeys = readPkeys(options.pkeys ?? []);
  const file = readCapture(options.capture);
  const capture = file === undefined ? undefined : new Capture(file, () => epochUs + runtime.nowUs());
  const device = new Device({ runtime, hostGid, reachesHost, pkeys, copy, capture });
  try {
    for (const open of networks)
      device.port.networks.push(open(device.context, capture, device.port.networks));
  } catch (error) {
    device.close();
    throw error;
  }
  return device;
}

function localAddress(name: string, value: unknown): Gid {
  const address = gid(name, value);
  if (!address.isUnspecified && !address.isMulticast) return address;
  throw badArgument(name, value, 'one address of this host, since each packet is checksummed with it');
}

/** The public `open_device` adds to this a connection manager's answers. */
export function open_device(options: DeviceOptions = {}): Device {
  const given = fields('options', options, [
    'address',
    'alt_address',
    'udp_port',
    'offload',
    ...COMMON_OPTIONS,
  ]);
  if (given.address === undefined && given.alt_address !== undefined)
    throw invalid('alt_address needs an address');
  const port = integer('udp_port', given.udp_port ?? ROCE_PORT, 0, 0xffff);
  const offload = flag('offload', given.offload ?? true);
  const networks = (['address', 'alt_address'] as const)
    .filter((name) => given[name] !== undefined)
    .map((name) => localAddress(name, given[name]))
    .map((address): Surroundings['networks'][number] => (context, capture, earlier) => {
      return new UdpLink(context, dispatcher(context), address, {
        port: earlier.at(0)?.port ?? port,
        offload,
        capture,
      });
    });
  reactor.prepare();
  let hostGid: Gid;
  do hostGid = randomHostGid(reactor);
  while (isTaken(hostGid));
  const epochUs = performance.timeOrigin * 1000;
  const device = openDeviceIn({ runtime: reactor, epochUs, hostGid, reachesHost: true, networks }, given);
  addNeighbour(device.context);
  if (networks.length > 0) device.watchPort();
  return device;
}
