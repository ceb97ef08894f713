import { constants } from 'node:os';
import { QpState, QpType } from '../../base/constants.js';
import { invalid, VerbsError } from '../../base/errors.js';
import { Gid } from '../../base/gid.js';
import { MULTICAST_QPN } from '../../base/limits.js';
import { CmKind, RejectReason, SMALLEST_MTU } from '../../cm/cm-messages.js';
import { mtuCode } from '../../verbs/port.js';
import { CmEvent, encodeAddress, ROUTE, showAddress, UD_PARAM, type Address } from '../abi/cm.js';
import { RoutineRefusal } from '../file.js';
import type { Owner } from '../owner.js';
import { isLoopback, LOOPBACK, type Run } from '../run.js';
import { Connection, paramOf, type QpAttributes } from './connection.js';
import type { EventQueue, Subject } from './events.js';
import { addressAttributes, gidIndexOf, type ConnParam, type Report } from './exchange.js';
import { Sidr, UDP_QKEY } from './sidr.js';
import type { Line, Listener, Opening, Switchboard } from './switchboard.js';

const MAX_BACKLOG = 1024;
/** 67 ms and 537 ms. Within the device, only the faults of a run delay an answer. */
const LOCAL_ACK_TIMEOUT = 14;
const NETWORK_ACK_TIMEOUT = 17;
const ANY_IPV4 = Gid.fromIpv4([0, 0, 0, 0]);
const LOOPBACK_IPV6 = Gid.parse('::1')!;

/** What an id needs of the file that it belongs to. */
export interface IdChannel {
  readonly owner: Owner;
  readonly switchboard: Switchboard;
  readonly events: EventQueue;
  /** Returns its handle. */
  adopt(id: CmId): number;
}

/** A program's `rdma_cm_id`. */
export class CmId implements Subject, Listener {
  readonly handle: number;
  readonly run: Run;
  reported = 0;
  reusesAddress = false;
  onlyItsFamily = false;
  trafficClass = 0;
  ackTimeout: number | undefined = undefined;
  /** The ids of the requests that the program has yet to fetch, by their handle. */
  readonly unfetched = new Map<number, CmId>();
  private backlog = 0;
  private source: Address | undefined = undefined;
  private destination: Address | undefined = undefined;
  private holdsPort = false;
  private hasRoute = false;
  private exchange: Connection | Sidr | undefined = undefined;

  /** A listener's child has no `uid`, and so no events, until it is accepted. */
  constructor(
    public channel: IdChannel,
    public uid: bigint,
    readonly portSpace: number,
    private readonly type: QpType,
  ) {
    this.run = channel.owner.run;
    this.handle = channel.adopt(this);
  }

  get isListening(): boolean {
    return this.backlog > 0;
  }

  get started(): Connection | Sidr {
    if (this.exchange === undefined) throw invalid('the id has no connection');
    return this.exchange;
  }

  bind({ gid, port }: Address): void {
    if (this.source !== undefined) throw invalid('the id is bound already');
    if (!gid.isUnspecified && !this.run.isOnThisHost(gid))
      throw new VerbsError('EADDRNOTAVAIL', `${gid.toAddress()} is not an address of this host`);
    // Libraries try each address in turn, to learn which have a device.
    if (!gid.isUnspecified && !this.canSendFrom(gid))
      throw new RoutineRefusal('ENODEV', 'it is not --address');
    this.source = { gid, port: this.channel.switchboard.ports.bind(this, { gid, port }) };
    this.holdsPort = true;
    if (this.type === QpType.UD && !gid.isUnspecified) this.channel.owner.datagramAddress = gid;
  }

  resolveAddress(from: Address | undefined, { gid: given, port }: Address): void {
    const { run } = this;
    if (this.destination !== undefined || this.isListening)
      throw invalid('the id has an address to go to already');
    const gid = given.isUnspecified ? (given.isIpv4 ? LOOPBACK : LOOPBACK_IPV6) : given;
    if (this.source === undefined) this.bind(from ?? { gid: gid.isIpv4 ? ANY_IPV4 : new Gid(), port: 0 });
    const source = this.source!;
    if (source.gid.isIpv4 !== gid.isIpv4 && !source.gid.isUnspecified)
      throw invalid('the two addresses are of different families');
    try {
      this.channel.owner.nic.router.checkReaches(run, gid);
      if (gidIndexOf(run, gid) < 0) throw invalid(`the device has no IPv${gid.isIpv4 ? 4 : 6} address`);
    } catch (error) {
      if (!(error instanceof VerbsError)) throw error;
      this.report(CmEvent.ADDR_ERROR, { status: -constants.errno.ENETUNREACH, why: error.message });
      return;
    }
    if (source.gid.isUnspecified) source.gid = run.gids[gidIndexOf(run, gid)].gid;
    this.destination = { gid, port };
    this.report(CmEvent.ADDR_RESOLVED);
  }

  resolveRoute(): void {
    if (this.destination === undefined || this.exchange) throw invalid('rdma_resolve_addr has to come first');
    this.hasRoute = true;
    this.report(CmEvent.ROUTE_RESOLVED);
  }

  listen(backlog: number): void {
    if (this.destination !== undefined) throw invalid('the id has an address to go to');
    if (this.source === undefined) this.bind({ gid: ANY_IPV4, port: 0 });
    this.channel.switchboard.ports.check(this, this.source!, false);
    this.backlog = backlog > 0 && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
  }

  connect(param: ConnParam): void {
    const { source, destination, portSpace, run } = this;
    if (!source || !destination || !this.hasRoute || this.exchange)
      throw invalid('rdma_resolve_route has to come first');
    if (destination.gid.isMulticast) throw invalid('a multicast group is joined, not connected to');
    const { switchboard } = this.channel;
    const staysHere = run.network === undefined || run.network.gid.equals(destination.gid);
    const listener = run.isOnThisHost(destination.gid)
      ? switchboard.ports.listener(portSpace, destination, run)
      : undefined;
    const vector = { sgid: source.gid, dgid: destination.gid, trafficClass: this.trafficClass };
    const line = { run, vector, peer: listener?.run ?? (staysHere ? run : undefined) };
    const to = {
      portSpace,
      port: destination.port,
      sourcePort: source.port,
      sourceGid: source.gid.toBytes(),
      destinationGid: destination.gid.toBytes(),
    };
    const exchange =
      this.type === QpType.UD
        ? new Sidr(switchboard, line, this.report)
        : new Connection(switchboard, line, this.report, {
            ...to,
            reliable: this.type === QpType.RC,
            mtu: mtuCode(
              Math.min(
                run.mtuBytes,
                line.peer?.mtuBytes ?? run.network?.mtuBytesTo?.(vector.dgid) ?? Infinity,
              ),
            ),
            ackTimeout: this.ackTimeout ?? (line.peer ? LOCAL_ACK_TIMEOUT : NETWORK_ACK_TIMEOUT),
            retryCount: Math.min(7, param.retry_count),
            trafficClass: this.trafficClass,
            sl: 0,
          });
    try {
      if (exchange instanceof Sidr) exchange.ask(param, to);
      else exchange.connect(param);
    } catch (error) {
      exchange.close();
      throw error;
    }
    this.exchange = exchange;
  }

  /** A request that finds the backlog full is ignored, and its sender tries again. */
  onRequest(request: Opening, line: Line): void {
    if (this.unfetched.size >= this.backlog) return;
    const { switchboard, events } = this.channel;
    const { vector } = line;
    if (request.kind === CmKind.REQ) {
      vector.trafficClass = request.trafficClass;
      if (request.mtu < SMALLEST_MTU || request.mtu > (mtuCode(this.run.mtuBytes) as number)) {
        new Connection(switchboard, line, () => {}, request, request).reject(
          RejectReason.INVALID_MTU,
          Buffer.alloc(0),
          0,
        );
        return;
      }
    }
    const type = request.kind !== CmKind.REQ ? QpType.UD : request.reliable ? QpType.RC : QpType.UC;
    const child = new CmId(this.channel, 0n, this.portSpace, type);
    child.source = { gid: vector.sgid, port: this.source!.port };
    child.destination = { gid: vector.dgid, port: request.sourcePort };
    child.hasRoute = true;
    child.ackTimeout = this.ackTimeout;
    let param: Buffer;
    if (request.kind === CmKind.REQ) {
      child.exchange = new Connection(switchboard, line, child.report, request, request);
      param = paramOf(request);
    } else {
      child.exchange = new Sidr(switchboard, line, child.report, request);
      param = UD_PARAM.encode({
        private_data: request.privateData,
        private_data_len: request.privateData.length,
      });
    }
    this.unfetched.set(child.handle, child);
    events.push({
      subject: this,
      holder: this,
      handle: child.handle,
      event: CmEvent.CONNECT_REQUEST,
      status: 0,
      param,
    });
  }

  /** The parameters of the event that tells of a joined group. */
  join(group: Gid): Buffer {
    const { source, run } = this;
    if (this.type !== QpType.UD || !source || source.gid.isUnspecified)
      throw invalid('only a UD id that is bound to an address can join a group');
    if (!group.isMulticast) throw invalid(`${group.toAddress()} is not a multicast address`);
    const ah_attr = addressAttributes({ run, vector: { sgid: source.gid, dgid: group }, peer: undefined });
    return UD_PARAM.encode({ qp_num: MULTICAST_QPN, qkey: UDP_QKEY, ah_attr });
  }

  qpAttributes(to: QpState): QpAttributes {
    if (!this.source || this.source.gid.isUnspecified) throw invalid('the id is not bound to the device');
    if (to < QpState.INIT || to > QpState.RTS) throw invalid('qp_state must be INIT, RTR or RTS');
    const port = to === QpState.INIT ? { pkey_index: 0, port_num: 1 } : {};
    if (this.type === QpType.UD)
      return to === QpState.INIT ? { ...port, qkey: UDP_QKEY } : to === QpState.RTS ? { sq_psn: 0 } : {};
    if (this.exchange instanceof Connection)
      return { ...port, ...this.exchange.qpAttributes(to, this.ackTimeout) };
    if (to === QpState.INIT) return { ...port, qp_access_flags: 0 };
    throw invalid('the id has no connection');
  }

  describeRoute(): Buffer {
    const { source, destination, run, exchange } = this;
    const onDevice = source !== undefined && !source.gid.isUnspecified;
    const mtu: number = exchange instanceof Connection ? exchange.path.mtu : mtuCode(run.mtuBytes);
    const path = {
      sgid: source && run.gids.at(gidIndexOf(run, source.gid))?.gid.toBytes(),
      dgid: destination?.gid.toBytes(),
      pkey: 0xffff,
      ...(this.hasRoute && {
        reversible: 1,
        mtu,
        hop_limit: 64,
        traffic_class: this.trafficClass,
        numb_path: 1,
      }),
    };
    return ROUTE.encode({
      ...(onDevice && { node_guid: run.guid, port_num: 1, path }),
      src_addr: encodeAddress(source),
      dst_addr: encodeAddress(destination),
      num_paths: this.hasRoute,
      ibdev_index: -1,
    });
  }

  close(): void {
    this.uid = 0n;
    this.backlog = 0;
    if (this.holdsPort) this.channel.switchboard.ports.release(this, this.source!.port);
    this.exchange?.close();
  }

  private canSendFrom(gid: Gid): boolean {
    const { network } = this.run;
    return network === undefined || network.gid.equals(gid) || (isLoopback(gid) && network.gid.isIpv4);
  }

  private readonly report: Report = (event, { status = 0, param, why } = {}) => {
    const { destination, channel, handle } = this;
    if (this.uid === 0n) return;
    const to = destination ? ` for ${showAddress(destination)}` : '';
    if (why !== undefined) channel.owner.explain(`event ${CmEvent[event]}${to}: ${why}`);
    channel.events.push({ subject: this, holder: this, handle, event, status, param });
  };
}
