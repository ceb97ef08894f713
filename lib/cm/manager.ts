import { invalid, VerbsError } from '../base/errors.js';
import type { Gid } from '../base/gid.js';
import type { Damaged } from '../links/network.js';
import type { Device } from '../verbs/device.js';
import { CmConnection, type CmHost } from './cm-connection.js';
import {
  type CmBody,
  CmKind,
  MANAGEMENT_QKEY,
  type Received,
  RejectReason,
  SMALLEST_MTU,
  TCP_PORT_SPACE,
  decodeCm,
} from './cm-messages.js';
import { ManagementPort, type Peer } from './management-port.js';
import { signOfNat } from './nat.js';

/** Takes the requests for one port. */
export interface CmService {
  /** Whether there is room for a request. If not, it is ignored, and its sender tries again. */
  admits(peer: Peer): boolean;
  onRequest(connection: CmConnection): void;
  /** The largest `Mtu` to accept. Default: what the route to the caller carries. */
  readonly mtu?: number;
}

const FIRST_FREE_PORT = 0xc000;
const managers = new WeakMap<Device, ConnectionManager>();

function addressKey(gid: Gid, udpPort: number): string {
  return `${gid.toString()} ${udpPort}`;
}

function peerKey(peer: Peer, peerId: number): string {
  return `${addressKey(peer.gid, peer.udpPort)} ${peerId}`;
}

/** Has a device answer connection messages even if it never listens, so that its callers are refused at once. */
export function answerCalls(device: Device): Device {
  const { context } = device;
  context.onManagementCall = ({ received, qkey, sourcePort }) =>
    context.runtime.defer(() => {
      if (qkey >>> 0 !== MANAGEMENT_QKEY || device.closed) return;
      let manager: ConnectionManager;
      try {
        manager = ConnectionManager.of(device);
      } catch {
        // The device is full or off the network. Its caller runs out of time instead.
        return;
      }
      manager.port.deliver(received, sourcePort);
    });
  return device;
}

/** The connection manager of one device: it finds the service or the connection that a message is for. */
export class ConnectionManager implements CmHost {
  readonly port: ManagementPort;
  /** By their index on the device. */
  readonly gids: readonly Gid[];
  private readonly services = new Map<number, CmService>();
  private readonly byId = new Map<number, CmConnection>();
  /** The connections that a peer began, by the peer's own name for them. */
  private readonly byPeer = new Map<string, CmConnection>();
  /** The devices that we have connections with, by their address and port. */
  private readonly remotes = new Map<string, { guid?: bigint; connections: Set<CmConnection> }>();

  static of(device: Device): ConnectionManager {
    if (device.address === undefined) throw invalid('the device has no address, so it is not on a network');
    if (!managers.has(device)) managers.set(device, new ConnectionManager(device));
    return managers.get(device)!;
  }

  private constructor(readonly device: Device) {
    this.gids = [device.context.hostGid, ...device.port.networks.map(({ gid }) => gid)];
    for (const network of device.port.networks) {
      network.onDamaged = (damaged) => this.onDamaged(damaged);
      network.onPortClosed = (gid, udpPort) => {
        const connections = [...(this.remotes.get(addressKey(gid, udpPort))?.connections ?? [])];
        for (const connection of connections) connection.onPortClosed();
      };
    }
    this.port = new ManagementPort(device, (mad, source, udpPort, destination) => {
      const message = decodeCm(mad);
      const sgidIndex = this.indexOf(destination);
      if (message && sgidIndex !== undefined) this.dispatch(message, { gid: source, udpPort, sgidIndex });
    });
  }

  /** The index of one of the device's network addresses. */
  indexOf(address: Gid): number | undefined {
    const index = this.gids.findIndex((gid) => gid.equals(address));
    return index > 0 ? index : undefined;
  }

  /** The largest `Mtu` that the route to a peer carries. */
  mtuTo({ sgidIndex, gid }: Peer): number {
    return this.device.port.mtuTo(sgidIndex, gid);
  }

  /** A connection that this side will begin. */
  call(gid: Gid, udpPort: number): CmConnection {
    const sgidIndex = this.gids.findIndex((own, index) => index > 0 && own.isIpv4 === gid.isIpv4);
    if (sgidIndex < 0 || gid.isUnspecified || gid.isMulticast) {
      throw new VerbsError('ENETUNREACH', `cannot connect to ${gid.toAddress()} from ${this.device.address}`);
    }
    return new CmConnection(this, { gid, udpPort, sgidIndex });
  }

  /** Port 0 picks a free one. Returns the port. */
  listen(port: number, service: CmService): number {
    if (port === 0) {
      port = FIRST_FREE_PORT;
      while (port < 0xffff && this.services.has(port)) port++;
    }
    if (this.services.has(port)) {
      throw new VerbsError('EADDRINUSE', `port ${port} of ${this.device.address} already has a listener`);
    }
    this.services.set(port, service);
    return port;
  }

  unlisten(port: number): void {
    this.services.delete(port);
  }

  /** Returns the connection's id. It is random, so that only the peer can name the connection. */
  register(connection: CmConnection): number {
    let id: number;
    do id = this.device.context.runtime.random32();
    while (id === 0 || this.byId.has(id));
    this.byId.set(id, connection);
    const key = addressKey(connection.peer.gid, connection.peer.udpPort);
    if (!this.remotes.has(key)) this.remotes.set(key, { connections: new Set() });
    this.remotes.get(key)!.connections.add(connection);
    return id;
  }

  forget(connection: CmConnection): void {
    this.byId.delete(connection.id);
    const key = peerKey(connection.peer, connection.peerId);
    if (this.byPeer.get(key) === connection) this.byPeer.delete(key);
    const address = addressKey(connection.peer.gid, connection.peer.udpPort);
    const connections = this.remotes.get(address)?.connections;
    if (connections?.delete(connection) && connections.size === 0) this.remotes.delete(address);
  }

  private dispatch(message: Received, peer: Peer): void {
    const begun = message.kind === CmKind.REQ || (message.kind === CmKind.REJ && message.receiverId === 0);
    const connection = begun
      ? this.byPeer.get(peerKey(peer, message.senderId))
      : this.byId.get(message.receiverId);
    if (connection?.peer.gid.equals(peer.gid)) connection.onMessage(message);
    else if (message.kind === CmKind.REQ) this.onRequest(message, peer);
    else if (message.kind === CmKind.REP || message.kind === CmKind.RTU)
      this.refuse(message, peer, RejectReason.INVALID_COMM_ID);
    // Our earlier answer was lost.
    else if (message.kind === CmKind.DREQ) this.answer(message, peer, { kind: CmKind.DREP });
    if (message.guid !== undefined) this.noteGuid(peer, message.guid);
  }

  private onDamaged(damaged: Damaged): void {
    const sign = signOfNat(damaged);
    const sgidIndex = this.indexOf(damaged.destination);
    if (sign === undefined || sgidIndex === undefined) return;
    const peer = { gid: damaged.source, udpPort: sign.udpPort, sgidIndex };
    if (sign.message.kind === CmKind.REQ) this.refuse(sign.message, peer, RejectReason.INVALID_GID);
    else this.dispatch(sign.message, peer);
  }

  /** A new GUID at a known address suggests a restart. Anyone can claim one, so each connection asks for itself. */
  private noteGuid({ gid, udpPort }: Peer, guid: bigint): void {
    const remote = this.remotes.get(addressKey(gid, udpPort));
    if (remote === undefined || remote.guid === guid) return;
    if (remote.guid !== undefined) for (const connection of remote.connections) connection.probe();
    remote.guid = guid;
  }

  private onRequest(request: Received<CmKind.REQ>, peer: Peer): void {
    const service = request.portSpace === TCP_PORT_SPACE ? this.services.get(request.port ?? 0) : undefined;
    if (!service) this.refuse(request, peer, RejectReason.INVALID_SERVICE_ID);
    else if (!request.reliable) this.refuse(request, peer, RejectReason.INVALID_TRANSPORT);
    else if (request.mtu < SMALLEST_MTU || request.mtu > Math.min(service.mtu ?? Infinity, this.mtuTo(peer)))
      this.refuse(request, peer, RejectReason.INVALID_MTU);
    else if (service.admits(peer)) {
      const connection = new CmConnection(this, peer, request);
      this.byPeer.set(peerKey(peer, request.senderId), connection);
      service.onRequest(connection);
    }
  }

  private refuse(message: Received, peer: Peer, reason: number): void {
    this.answer(message, peer, { kind: CmKind.REJ, reason, rejected: message.kind });
  }

  private answer({ transaction, senderId, receiverId }: Received, peer: Peer, body: CmBody): void {
    this.port.send({ ...body, transaction, senderId: receiverId, receiverId: senderId }, peer);
  }
}
