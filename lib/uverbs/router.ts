import { VerbsError } from '../base/errors.js';
import type { Gid } from '../base/gid.js';
import { MANAGEMENT_QPN, MAX_MTU_BYTES, ROCE_PORT } from '../base/limits.js';
import type { Context } from '../core/context.js';
import { Envelope } from '../core/ip-header.js';
import type { Path } from '../core/path.js';
import { dispatcher } from '../engines/dispatch.js';
import type { Arrival } from '../links/format/arrival.js';
import { BTH_BYTES } from '../links/format/opcodes.js';
import { groupAddress, type NetworkLink } from '../links/network.js';
import { UdpLink } from '../links/udp-link.js';
import { reactor } from '../runtime/reactor.js';
import { disturb } from '../sim/faults.js';
import { frameOf, packetOf, SimLink, type Frame } from '../sim/sim-link.js';
import { ChosenPath } from '../verbs/port.js';
import type { Agenda } from './agenda.js';
import { LOOPBACK, type Run } from './run.js';

/** Where a program wants its packets to go. */
export interface Vector {
  sgid: Gid;
  dgid: Gid;
  trafficClass?: number;
  hopLimit?: number;
  sl?: number;
  udpPort?: number;
}

/** A path, in the form that `modify_qp` and `create_ah` take. */
export class ResolvedPath extends ChosenPath {
  readonly dgid: string;

  constructor(readonly path: Path) {
    super();
    this.dgid = path.destination.toString();
  }
}

/** What becomes of a packet that is put on the tap. */
interface Itinerary {
  /** The runs whose faults and captures it passes. */
  watchers: Run[];
  /** Where it leaves this host, if it does. */
  exit: NetworkLink | undefined;
}

/**
 * Chooses how each queue pair reaches its peer. Within the device it copies directly. To another host it sends by
 * the run's socket. If a run at either end has faults or a capture, it sends packets by way of the tap.
 */
export class Router {
  readonly runs = new Set<Run>();
  /** The run of each of the programs' queue pairs. */
  readonly runOfQp = new Map<number, Run>();
  /** The run that a packet from the network for queue pair 1 is meant for. */
  runOfManagement: (network: NetworkLink, source: Gid, packet: Buffer) => Run | undefined = () => undefined;
  /** A host has said that no device is at this address. */
  onPortClosed: (gid: Gid) => void = () => {};
  private readonly networks = new Map<NetworkLink, number>();
  private readonly memberships = new Map<string, number>();
  private readonly itineraries = new WeakMap<Path, Itinerary>();
  private readonly tap: SimLink;
  private arrived: Frame[] = [];

  constructor(
    private readonly context: Context,
    private readonly agenda: Agenda,
  ) {
    const wire = { carry: (frame: Frame, path: Path) => this.carry(frame, path), remove() {} };
    this.tap = new SimLink(context, LOOPBACK, MAX_MTU_BYTES, wire, undefined);
  }

  get isOnNetwork(): boolean {
    return this.networks.size > 0;
  }

  /** Runs with the same address share its socket. */
  openNetwork(address: Gid): NetworkLink {
    const dispatch = dispatcher(this.context);
    const deliver = (arrival: Arrival, offset: number, bytes: number): void => {
      if (this.admits(network, arrival, offset, bytes)) dispatch(arrival, offset, bytes);
    };
    const network =
      [...this.networks.keys()].find(({ gid }) => gid.equals(address)) ??
      new UdpLink(this.context, deliver, address, { port: ROCE_PORT, offload: true, capture: undefined });
    network.onPortClosed = (gid) => this.onPortClosed(gid);
    this.networks.set(network, (this.networks.get(network) ?? 0) + 1);
    return network;
  }

  releaseNetwork(network: NetworkLink): void {
    const users = (this.networks.get(network) ?? 0) - 1;
    if (users > 0) this.networks.set(network, users);
    else if (this.networks.delete(network)) network.close();
  }

  /** Has a run's socket receive a multicast group, or with -1 undoes that. */
  changeMembership({ network }: Run, group: Gid, change: 1 | -1): void {
    const address = network && groupAddress(group, network.gid);
    if (!network || !address) return;
    const name = `${network.gid.toString()} ${address.toString()}`;
    const members = (this.memberships.get(name) ?? 0) + change;
    if (members === 0) network.leave(address);
    else if (!this.memberships.has(name)) network.join(address);
    if (members === 0) this.memberships.delete(name);
    else this.memberships.set(name, members);
  }

  /** The run that has this queue pair, if the address is this host's. */
  peerRun(run: Run, dgid: Gid, qpn: number): Run | undefined {
    const peer = this.runOfQp.get(qpn);
    return peer && (run.network === undefined || run.isOnThisHost(dgid)) ? peer : undefined;
  }

  checkReaches(run: Run, dgid: Gid): void {
    const { network } = run;
    if (dgid.isMulticast || run.isOnThisHost(dgid) || network?.gid.isIpv4 === dgid.isIpv4) return;
    const advice = network
      ? `--address is not IPv${dgid.isIpv4 ? 4 : 6}`
      : 'give --address to reach other hosts';
    throw new VerbsError('ENETUNREACH', `${dgid.toAddress()} is not an address of this host; ${advice}`);
  }

  /** `peer` is the run at the other end, if that is one of ours. */
  route(run: Run, vector: Vector, peer: Run | undefined): ResolvedPath {
    const { sgid, dgid, trafficClass = 0, sl = 0, udpPort = ROCE_PORT } = vector;
    const exit = peer === undefined ? run.network : undefined;
    const ends = dgid.isMulticast ? [run] : [...new Set([run, peer ?? run])];
    const watchers = ends.filter((end) => end.isWatched);
    const link = watchers.length > 0 ? this.tap : exit;
    const path: Path = {
      route: link?.route ?? 'self',
      link,
      unreachable: undefined,
      sgid,
      sgidIndex: 0,
      // Without a link, the engines look for the peer's device by this.
      dgid: link || dgid.isMulticast ? dgid : this.context.hostGid,
      destination: (dgid.isMulticast ? groupAddress(dgid, sgid) : undefined) ?? dgid,
      udpPort,
      trafficClass,
      hopLimit: vector.hopLimit || 64,
      sl,
    };
    if (watchers.length > 0) this.itineraries.set(path, { watchers, exit });
    return new ResolvedPath(path);
  }

  /** Hands over the packets that have come through the tap. */
  perform(): void {
    const { arrived } = this;
    this.arrived = [];
    this.tap.receive(arrived);
  }

  /** Whether a packet from the network goes straight to the engines. Only the runs with that address get any. */
  private admits(network: NetworkLink, arrival: Arrival, offset: number, bytes: number): boolean {
    const { view, envelope } = arrival;
    if (bytes < BTH_BYTES) return false;
    const qpn = view.getUint32(offset + 4) & 0xffffff;
    let run = this.runOfQp.get(qpn);
    if (run !== undefined && !run.isWatched) return run.network === network;
    const packet = Buffer.from(view.buffer, offset, bytes);
    if (qpn === MANAGEMENT_QPN) run = this.runOfManagement(network, envelope.source, packet);
    else if (envelope.destination.isMulticast)
      run = [...this.runs].find((other) => other.network === network && other.isWatched);
    else if (run?.network !== network) return false;
    if (!run?.isWatched) return true;
    const kept = Object.assign(new Envelope(), envelope, { source: envelope.source.copy() });
    this.pass(frameOf(kept, packet, false), [run], (frame) => this.arrive(frame));
    return false;
  }

  private carry(frame: Frame, path: Path): void {
    const { watchers = [], exit } = this.itineraries.get(path) ?? {};
    this.pass(frame, watchers, (passed) => (exit ? this.leave(passed, path, exit) : this.arrive(passed)));
  }

  /** A capture shows each packet once, before the faults of its own run. */
  private pass(frame: Frame, [run, ...rest]: Run[], then: (frame: Frame) => void): void {
    const next = (passed: Frame): void => (rest.length > 0 ? this.pass(passed, rest, then) : then(passed));
    run.capture?.record(frame.ip);
    if (run.faults === undefined) next(frame);
    else {
      disturb(frame, run.faults, run.dice, (copy, delayUs) => {
        if (delayUs === 0) next(copy);
        else reactor.timer(() => next(copy)).start(delayUs);
      });
    }
  }

  private arrive(frame: Frame): void {
    if (this.arrived.push(frame) === 1) this.agenda.add(this);
  }

  private leave(frame: Frame, path: Path, exit: NetworkLink): void {
    const packet = packetOf(frame);
    if (exit.closed || !exit.hasRoom(packet.length)) return;
    new Uint8Array(exit.view.buffer).set(packet, exit.add(path, packet.length, frame.resend, packet.length));
    exit.send();
  }
}
