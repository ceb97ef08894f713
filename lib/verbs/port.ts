import { Mtu, PortState, QpType } from '../base/constants.js';
import type { Context } from '../core/context.js';
import { badArgument, invalid } from '../base/errors.js';
import type { Gid } from '../base/gid.js';
import { MAX_MTU_BYTES, ROCE_PORT } from '../base/limits.js';
import type { Path } from '../core/path.js';
import type { Engine, QueuePair } from '../core/queues/queue-pair.js';
import { DatagramEngine } from '../engines/datagram/datagram-engine.js';
import { sharedRingFor } from '../engines/direct/exposure.js';
import { DirectEngine } from '../engines/direct/direct-engine.js';
import { HostLink } from '../links/shm/host-link.js';
import type { HostPort } from '../links/shm/host-port.js';
import { isHostGid } from '../links/shm/layout.js';
import { groupAddress, type NetworkLink } from '../links/network.js';
import { LoopbackEngine } from '../engines/loopback/loopback-engine.js';
import { findNeighbour } from '../engines/loopback/neighbours.js';
import { PacketEngine } from '../engines/packet/packet-engine.js';
import { fields, gid, integer } from './arguments.js';
import type { AhAttr } from './attributes.js';

export const AH_KEYS = ['dgid', 'sgid_index', 'traffic_class', 'hop_limit', 'sl', 'udp_port'] as const;

const MTUS = [Mtu.MTU_256, Mtu.MTU_512, Mtu.MTU_1024, Mtu.MTU_2048, Mtu.MTU_4096];

export function mtuCode(bytes: number): Mtu {
  return MTUS.find((code) => mtuBytes(code) >= bytes) ?? Mtu.MTU_4096;
}

export function mtuBytes(code: Mtu): number {
  return 128 << code;
}

export function describePath(path: Path): Required<AhAttr> {
  const { sgidIndex, trafficClass, hopLimit, sl, udpPort } = path;
  return {
    dgid: path.dgid.toString(),
    sgid_index: sgidIndex,
    traffic_class: trafficClass,
    hop_limit: hopLimit,
    sl,
    udp_port: udpPort,
  };
}

/** An address vector that has been read and checked, but has not yet caused a link to be made. */
export type Destination = Omit<Path, 'route' | 'link' | 'unreachable'>;

/** A path that its maker has chosen and checked, which may stand in for an `ah_attr`. */
export abstract class ChosenPath {
  abstract readonly path: Path;
}

/** A device's addresses, and the choice of route and engine for each destination. */
export class Port {
  /** GID 1 and 2. */
  readonly networks: NetworkLink[] = [];

  /** A simulated device has no `host`: it reaches nothing but its network. */
  constructor(
    private readonly context: Context,
    readonly host: HostPort | undefined,
  ) {}

  /** Down once none of its addresses has an interface that works. */
  get state(): PortState {
    const { networks } = this;
    const isDown = networks.length > 0 && networks.every((network) => network.isRunning === false);
    return isDown ? PortState.DOWN : PortState.ACTIVE;
  }

  get activeMtuBytes(): number {
    return Math.min(MAX_MTU_BYTES, ...this.networks.map((network) => network.mtuBytes));
  }

  /** The largest MTU that reaches a peer from one of the network addresses. */
  mtuTo(sgidIndex: number, peer: Gid): Mtu {
    return mtuCode(
      Math.min(this.activeMtuBytes, this.networks[sgidIndex - 1].mtuBytesTo?.(peer) ?? Infinity),
    );
  }

  gidAt(index: number): Gid {
    return index === 0 ? this.context.hostGid : this.networks[index - 1].gid;
  }

  parse(name: string, attr: unknown): Destination {
    if (attr instanceof ChosenPath) return attr.path;
    const given = fields(name, attr, AH_KEYS);
    const dgid = gid(`${name}.dgid`, given.dgid);
    if (dgid.isUnspecified) throw badArgument(`${name}.dgid`, given.dgid, "a peer's address");
    const usable = [0, ...this.networks.map((_, index) => index + 1)].filter((index) =>
      this.reaches(index, dgid),
    );
    if (usable.length === 0)
      throw invalid(`${name}.dgid is ${dgid.toString()}, but ${this.whyNoSource(dgid)}`);
    const sgidIndex = given.sgid_index ?? usable.find((index) => index > 0) ?? 0;
    if (typeof sgidIndex !== 'number' || !usable.includes(sgidIndex)) {
      throw badArgument(
        `${name}.sgid_index`,
        sgidIndex,
        `${usable.join(' or ')} to reach ${dgid.toString()}`,
      );
    }
    const sgid = this.gidAt(sgidIndex);
    return {
      sgid,
      sgidIndex,
      dgid,
      destination: (dgid.isMulticast && sgidIndex > 0 ? groupAddress(dgid, sgid) : undefined) ?? dgid,
      udpPort: integer(`${name}.udp_port`, given.udp_port ?? ROCE_PORT, 1, 0xffff),
      trafficClass: integer(`${name}.traffic_class`, given.traffic_class ?? 0, 0, 255),
      hopLimit: integer(`${name}.hop_limit`, given.hop_limit ?? 64, 0, 255) || 64,
      sl: integer(`${name}.sl`, given.sl ?? 0, 0, 15),
    };
  }

  resolve(to: Destination | Path): Path {
    if ('route' in to) return to;
    if (to.sgidIndex > 0)
      return pathOf(to, this.networks[to.sgidIndex - 1].route, this.networks[to.sgidIndex - 1]);
    if (to.dgid.isMulticast || findNeighbour(to.dgid) !== undefined) return pathOf(to, 'self', undefined);
    const link = this.host?.reach(to.dgid);
    if (link instanceof HostLink) return pathOf(to, 'host', link);
    return pathOf(to, 'host', undefined, `the peer's device cannot be reached on this host: ${link}`);
  }

  /** Does what can fail now, and returns the step that makes the engine. */
  prepareEngine(qp: QueuePair, path: Path | undefined): () => Engine {
    if (qp.type === QpType.UD || path === undefined)
      return () => new DatagramEngine(qp, () => this.host?.links() ?? []);
    const { link, unreachable } = path;
    if (link instanceof HostLink) {
      const ring = sharedRingFor(qp);
      return () => new DirectEngine(qp, link, path, ring);
    }
    if (link !== undefined) return () => new PacketEngine(qp, link);
    return () =>
      new LoopbackEngine(
        qp,
        path,
        unreachable === undefined ? undefined : { reason: unreachable, dead: false },
      );
  }

  close(): void {
    this.host?.close();
    for (const network of this.networks) network.close();
  }

  private reaches(index: number, dgid: Gid): boolean {
    if (index === 0) return this.host !== undefined && (isHostGid(dgid) || dgid.isMulticast);
    const local = this.gidAt(index);
    return dgid.isMulticast
      ? groupAddress(dgid, local) !== undefined
      : !isHostGid(dgid) && local.isIpv4 === dgid.isIpv4;
  }

  private whyNoSource(dgid: Gid): string {
    if (isHostGid(dgid)) return 'a simulated device reaches only its network: use GID 1';
    if (this.networks.length === 0)
      return 'the device was opened without an address, so it reaches only this host';
    return `the device has no ${dgid.isIpv4 ? 'IPv4' : 'IPv6'} address`;
  }
}

/** Spelled out, so that all paths share one shape. */
function pathOf(to: Destination, route: Path['route'], link: Path['link'], unreachable?: string): Path {
  const { sgid, sgidIndex, dgid, destination, trafficClass, hopLimit, sl } = to;
  const udpPort = sgidIndex === 0 ? ROCE_PORT : to.udpPort;
  return {
    route,
    link,
    unreachable,
    sgid,
    sgidIndex,
    dgid,
    destination,
    udpPort,
    trafficClass,
    hopLimit,
    sl,
  };
}
