import { constants } from 'node:os';
import type { Context } from '../core/context.js';
import { errnoName, systemError, VerbsError } from '../base/errors.js';
import { Gid } from '../base/gid.js';
import { Envelope, ipHeaderBytes, ipPacket, UDP_HEADER_BYTES } from '../core/ip-header.js';
import { MAX_MTU_BYTES } from '../base/limits.js';
import { Memory } from '../core/memory/memory.js';
import type { UdpSocket } from '../base/native-types.js';
import { native } from '../base/native.js';
import type { Path } from '../core/path.js';
import type { Timer } from '../core/timers.js';
import { Arrival, type Deliver } from './format/arrival.js';
import { BTH_BYTES, ICRC_BYTES } from './format/opcodes.js';
import { BatchingLink } from './batching-link.js';
import type { Capture } from './capture.js';
import { IdleQueue } from './idle-queue.js';
import type { NetworkLink } from './network.js';
import { Troubles } from './udp-troubles.js';
import { reactor, type NetworkSource } from '../runtime/reactor.js';

/** The words of a row in a native packet table. */
const enum PacketRow {
  OFFSET,
  LENGTH,
  GID,
  DETAILS = 6,
  OUTCOME,
  SHIFT = 3,
}

/** A batch leaves at either limit: large enough for GSO, small enough to stay in the L2 cache. */
const BATCH_BYTES = 248_000;
const BATCH_ROWS = 256;
/** BTH, RETH, immediate data and ICRC: the most that goes with a full payload. */
const TRANSPORT_OVERHEAD = 36;
/** Enough for a connection message. */
const MOST_DAMAGED_BYTES = 512;
const FULL_SOCKET_RETRY_US = 100;

const { udpSend, udpReceive } = native;

export interface UdpOptions {
  port: number;
  offload: boolean;
  capture: Capture | undefined;
}

function openSocket(gid: Gid, port: number, group: Gid | undefined, offload: boolean): UdpSocket {
  const socket = native.udpOpen(gid.toBytes(), port, group?.toBytes() ?? null, offload, gid.zone);
  if (typeof socket !== 'number') return socket;
  const code = errnoName(socket);
  const address = gid.toAddress();
  if (group !== undefined) throw systemError(socket, `join the group ${group.toAddress()} on ${address}`);
  if (code === 'EADDRNOTAVAIL')
    throw new VerbsError(code, `address ${address} belongs to no interface of this host`);
  if (code !== 'EADDRINUSE') throw systemError(socket, `open UDP port ${port} on ${address}`);
  throw new VerbsError(
    code,
    `UDP port ${port} on ${address} is in use, by another device or by the kernel's RoCE driver; ` +
      'choose another address, or udp_port 0 for a free port',
  );
}

/** The largest RoCE MTU that fits an IP packet of `ipMtu` bytes; less than 256 if none does. */
function payloadRoom(ipMtu: number, gid: Gid): number {
  const room = ipMtu - ipHeaderBytes(gid) - UDP_HEADER_BYTES - TRANSPORT_OVERHEAD;
  return Math.min(MAX_MTU_BYTES, 2 ** Math.floor(Math.log2(Math.max(room, 1))));
}

function readRow(table: Int32Array, at: number, peer: Gid, envelope: Envelope): number {
  const details = table[at + PacketRow.DETAILS];
  peer.read(table, at + PacketRow.GID);
  envelope.trafficClass = (details >> 16) & 0xff;
  envelope.hopLimit = details >>> 24;
  envelope.ipId = Math.max(0, table[at + PacketRow.OUTCOME]);
  envelope.udpPayloadBytes = table[at + PacketRow.LENGTH];
  return details & 0xffff;
}

/** The receiving half of a socket: the link's own, or a multicast group's. */
class SocketReader implements NetworkSource {
  private readonly table: Int32Array;
  private readonly memory: Memory;
  private readonly arrival: Arrival;

  constructor(
    private readonly link: UdpLink,
    private readonly socket: UdpSocket,
    destination: Gid,
  ) {
    this.table = new Int32Array(socket.receiveTable);
    try {
      reactor.watch(socket.fd, 'network', () => this.progress());
    } catch (error) {
      native.close(socket.fd);
      throw error;
    }
    this.memory = Memory.own(socket.receiveBytes);
    this.arrival = new Arrival(link, new DataView(socket.receiveBytes), this.memory);
    this.arrival.envelope.destination = destination;
    this.arrival.envelope.destinationPort = socket.port;
    reactor.addNetworkSource(this);
  }

  progress(): void {
    const rows = udpReceive(this.socket.fd);
    if (rows > 0) this.link.receive(this.arrival, this.table, rows);
  }

  onIdle(): void {
    this.link.onIdle();
  }

  close(): void {
    reactor.removeSource(this);
    this.memory.release();
    reactor.close(this.socket.fd);
  }
}

const delayedAcks = new IdleQueue();

/** RoCEv2 over an unprivileged UDP socket. */
export class UdpLink extends BatchingLink implements NetworkLink {
  readonly route = 'udp';
  readonly lossless = false;
  readonly mtuBytes: number;
  readonly bufferBytes: number;
  readonly view: DataView;
  readonly port: number;
  onPortClosed: NetworkLink['onPortClosed'] = undefined;
  onDamaged: NetworkLink['onDamaged'] = undefined;
  private readonly troubles = new Troubles();
  private readonly socket: UdpSocket;
  private readonly table: Int32Array;
  readonly memory: Memory;
  private readonly reader: SocketReader;
  private readonly groups = new Map<string, SocketReader>();
  private readonly retry: Timer;
  private rows = 0;
  private sentRows = 0;
  private bytes = 0;

  constructor(
    context: Context,
    deliver: Deliver,
    readonly gid: Gid,
    private readonly options: UdpOptions,
  ) {
    super(context, deliver);
    const socket = (this.socket = openSocket(gid, options.port, undefined, options.offload));
    this.mtuBytes = payloadRoom(socket.interfaceMtu, gid);
    if (this.mtuBytes < 256) {
      native.close(socket.fd);
      throw new VerbsError('EMSGSIZE', `the interface's MTU of ${socket.interfaceMtu} is too small`);
    }
    this.reader = new SocketReader(this, socket, gid);
    this.bufferBytes = socket.receiveBufferBytes;
    this.port = socket.port;
    this.view = new DataView(socket.sendBytes);
    this.table = new Int32Array(socket.sendTable);
    this.memory = Memory.own(socket.sendBytes);
    this.retry = reactor.timer(() => this.onIdle());
  }

  override get holdsPackets(): boolean {
    return this.rows > 0 && !this.closed;
  }

  get isRunning(): boolean {
    return !this.closed && native.udpIsRunning(this.socket.fd);
  }

  mtuBytesTo(peer: Gid): number {
    const ipMtu = native.udpRouteMtu(this.socket.fd, peer.toBytes());
    return ipMtu < 0 ? this.mtuBytes : Math.min(this.mtuBytes, payloadRoom(ipMtu, peer));
  }

  explainSilence(peer: Gid): string | undefined {
    return this.troubles.explain(peer);
  }

  hasRoom(bytes: number): boolean {
    if (this.bytes + bytes <= BATCH_BYTES && this.rows < BATCH_ROWS) return true;
    this.sendBatch();
    return this.rows === 0;
  }

  add(path: Path, bytes: number): number {
    const { table, bytes: offset } = this;
    const at = this.rows++ << PacketRow.SHIFT;
    table[at + PacketRow.OFFSET] = offset;
    table[at + PacketRow.LENGTH] = bytes + ICRC_BYTES;
    path.destination.write(table, at + PacketRow.GID);
    table[at + PacketRow.DETAILS] = path.udpPort | (path.trafficClass << 16) | (path.hopLimit << 24);
    this.bytes = offset + bytes + ICRC_BYTES;
    return offset;
  }

  receive(arrival: Arrival, table: Int32Array, rows: number): void {
    const { context } = this;
    const { envelope } = arrival;
    reactor.noteArrival();
    this.beginReceiving();
    for (let at = 0; at < rows << PacketRow.SHIFT; at += 1 << PacketRow.SHIFT) {
      const offset = table[at + PacketRow.OFFSET];
      const length = table[at + PacketRow.LENGTH];
      envelope.sourcePort = readRow(table, at, envelope.source, envelope);
      const outcome = table[at + PacketRow.OUTCOME];
      if (outcome < 0 && outcome !== -constants.errno.EBADMSG) {
        this.onIcmpError(outcome, envelope.source.copy(), envelope.sourcePort);
        continue;
      }
      this.options.capture?.record(ipPacket(envelope, new Uint8Array(arrival.view.buffer, offset, length)));
      if (outcome >= 0) this.deliver(arrival, offset, length - ICRC_BYTES);
      else if (length < BTH_BYTES + ICRC_BYTES) context.counters.drop_malformed++;
      else this.onBadIcrc(envelope, new Uint8Array(arrival.view.buffer, offset, length - ICRC_BYTES));
    }
    this.endReceiving();
  }

  /** The owner has nothing more to add for now. */
  onIdle(): void {
    this.idlePeriod = (this.idlePeriod + 1) & 0x3fffffff;
    this.flush();
    if (this.waiting.size === 0) return;
    if (this.rows === 0) this.resumeWaiting();
    if (this.waiting.size > 0) this.awaitRoom();
  }

  join(group: Gid): void {
    const socket = openSocket(this.gid, this.port, group, this.options.offload);
    this.groups.set(group.toString(), new SocketReader(this, socket, group));
  }

  leave(group: Gid): void {
    this.groups.get(group.toString())?.close();
    this.groups.delete(group.toString());
  }

  close(): void {
    this.flush();
    this.closed = true;
    this.waiting.clear();
    this.retry.stop();
    delayedAcks.delete(this);
    this.memory.release();
    this.reader.close();
  }

  protected override flushSoon(): void {
    delayedAcks.add(this);
  }

  protected awaitRoom(): void {
    if (!this.retry.running) this.retry.start(FULL_SOCKET_RETRY_US);
  }

  protected transmit(): void {
    const { rows, sentRows, table } = this;
    if (rows === 0) return;
    this.sentRows = udpSend(this.socket.fd, sentRows, rows);
    for (
      let at = sentRows << PacketRow.SHIFT;
      at < this.sentRows << PacketRow.SHIFT;
      at += 1 << PacketRow.SHIFT
    ) {
      if (table[at + PacketRow.OUTCOME] < 0) this.onRefused(at);
      else if (this.options.capture !== undefined) this.captureSent(this.options.capture, at);
    }
    if (this.sentRows < rows) this.awaitRoom();
    else this.rows = this.sentRows = this.bytes = 0;
  }

  private onRefused(at: number): void {
    const peer = new Gid();
    peer.read(this.table, at + PacketRow.GID);
    this.context.counters.port_xmit_discards++;
    this.troubles.onError(peer, this.table[at + PacketRow.OUTCOME]);
  }

  private onBadIcrc({ source, sourcePort, destination }: Envelope, packet: Uint8Array): void {
    const { onDamaged } = this;
    this.context.counters.drop_bad_icrc++;
    this.troubles.onBadIcrc(source);
    if (onDamaged === undefined || packet.length > MOST_DAMAGED_BYTES) return;
    const damaged = { packet: Buffer.from(packet), source: source.copy(), sourcePort, destination };
    reactor.defer(() => onDamaged(damaged));
  }

  private onIcmpError(errno: number, peer: Gid, port: number): void {
    this.troubles.onError(peer, errno);
    const { onPortClosed } = this;
    if (onPortClosed && errno === -constants.errno.ECONNREFUSED)
      reactor.defer(() => onPortClosed(peer, port));
  }

  private captureSent(capture: Capture, at: number): void {
    const { table } = this;
    const envelope = new Envelope();
    envelope.source = this.gid;
    envelope.sourcePort = this.port;
    envelope.destinationPort = readRow(table, at, envelope.destination, envelope);
    capture.record(
      ipPacket(
        envelope,
        new Uint8Array(this.view.buffer, table[at + PacketRow.OFFSET], table[at + PacketRow.LENGTH]),
      ),
    );
  }
}
