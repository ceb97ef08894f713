import { VerbsError } from '../base/errors.js';
import { FOR_EVER } from '../core/rules/retries.js';
import type { Runtime } from '../core/runtime.js';
import { PacketEngine } from '../engines/packet/packet-engine.js';
import type { ConnectAttr } from '../verbs/attributes.js';
import type { Qp } from '../verbs/objects.js';
import type { Gid } from '../base/gid.js';
import type { Device } from '../verbs/device.js';
import {
  type CmBody,
  CmKind,
  type PathOffer,
  type QpOffer,
  type Received,
  REFUSALS,
  RejectReason,
  SMALLEST_MTU,
  TCP_PORT_SPACE,
} from './cm-messages.js';
import { Deferred } from '../base/deferred.js';
import type { ManagementPort, Peer } from './management-port.js';
import type { Rendezvous } from './rendezvous.js';
import { FIRST_RESEND_US, Resender } from './resender.js';

/** One side's queue pair, and its wishes. */
export interface CmSide {
  qp: Qp;
  /** These override what the peer proposes. */
  attr: ConnectAttr;
  privateData?: Uint8Array;
}

/** What a connection needs of its manager. */
export interface CmHost {
  readonly device: Device;
  readonly port: ManagementPort;
  readonly gids: readonly Gid[];
  mtuTo(peer: Peer): number;
  register(connection: CmConnection): number;
  forget(connection: CmConnection): void;
}

type Request = CmBody & { kind: CmKind.REQ };

enum State {
  NEW,
  REQ_SENT,
  REP_SENT,
  ESTABLISHED,
  DREQ_SENT,
  CLOSED,
}

const DREQ_RESENDS = 4;
const PROBE_US = 500_000;
const DEFAULT_ACK_TIMEOUT = 19;
const DEFAULT_DEPTH = 16;
/** Marks a DREQ's private data as a farewell. */
const FAREWELL = 0x62_79_65_21;

/** One side of REQ, REP and RTU, and later of DREQ and DREP. A message is resent until it is answered. */
export class CmConnection implements Rendezvous {
  readonly id: number;
  peerId = 0;
  /** What the peer's REQ or REP carried, padded with zeros. */
  privateData: Buffer = Buffer.alloc(0);
  onEnd: (farewell: number | undefined) => void = () => {};
  private readonly runtime: Runtime;
  private readonly resender: Resender;
  private readonly handshake = Deferred.optional();
  private readonly forgotten = new Deferred();
  private readonly psn: number;
  private state = State.NEW;
  private transaction: bigint;
  private side: CmSide | undefined;
  private peerQpNum = 0;
  private ourRequest: Request | undefined;
  private probedUs = -Infinity;

  /** With `theirRequest`, the peer began. */
  constructor(
    private readonly manager: CmHost,
    readonly peer: Peer,
    private readonly theirRequest?: Received<CmKind.REQ>,
  ) {
    this.runtime = manager.device.context.runtime;
    this.id = manager.register(this);
    this.psn = this.runtime.random32() & 0xffffff;
    this.resender = new Resender(this.runtime, (resends) => this.shouldResend(resends));
    this.transaction = theirRequest?.transaction ?? BigInt(this.id) << 32n;
    if (theirRequest) this.learn(theirRequest);
  }

  get remoteAddress(): string {
    return this.peer.gid.toAddress();
  }

  get localAddress(): string {
    return this.manager.gids[this.peer.sgidIndex].toAddress();
  }

  get localPort(): number | undefined {
    return this.theirRequest?.port;
  }

  get remotePort(): number | undefined {
    return this.ourRequest?.port;
  }

  get established(): Promise<void> {
    return this.handshake.promise;
  }

  /** Resolves once nothing more will be sent. */
  get gone(): Promise<void> {
    return this.forgotten.promise;
  }

  connect(side: CmSide, port: number): void {
    this.side = side;
    this.ask({
      ...this.offer(side),
      kind: CmKind.REQ,
      portSpace: TCP_PORT_SPACE,
      port,
      // It only names the connection.
      sourcePort: 0x8000 | (this.id & 0x7fff),
      reliable: true,
      mtu: side.attr.path_mtu ?? this.manager.mtuTo(this.peer),
      ackTimeout: side.attr.timeout ?? DEFAULT_ACK_TIMEOUT,
      retryCount: side.attr.retry_cnt ?? 7,
      trafficClass: side.attr.ah_attr?.traffic_class ?? 0,
      sl: side.attr.ah_attr?.sl ?? 0,
      sourceGid: this.manager.gids[this.peer.sgidIndex].toBytes(),
      destinationGid: this.peer.gid.toBytes(),
    });
  }

  accept(side: CmSide): void {
    if (this.state !== State.NEW) {
      throw new VerbsError('ECONNABORTED', `the request from ${this.remoteAddress} is no longer open`);
    }
    this.side = side;
    const depths = this.connectQp(this.theirRequest!, this.theirRequest!);
    this.sendUntilAnswered(State.REP_SENT, { ...this.offer(side), ...depths, kind: CmKind.REP });
  }

  reject(reason: number, privateData?: Uint8Array): void {
    if (this.state !== State.NEW) return;
    this.send({ kind: CmKind.REJ, reason, rejected: CmKind.REQ, privateData });
    this.forget();
  }

  onMessage(message: Received): void {
    const { state } = this;
    const { kind } = message;
    if (state === State.REQ_SENT) this.onAnswer(message, this.ourRequest!);
    else if (message.senderId !== this.peerId) return;
    else if (kind === CmKind.REQ && state === State.REP_SENT) this.resender.repeat();
    else if (kind === CmKind.REP && this.ourRequest) this.send({ kind: CmKind.RTU });
    else if (kind === CmKind.RTU && state === State.REP_SENT) this.establish();
    else if (kind === CmKind.DREQ) this.onDisconnect(message);
    else if (kind === CmKind.DREP && state === State.DREQ_SENT) this.forget();
    else if (kind === CmKind.REJ) this.end(undefined);
  }

  /**
   * Repeats the RTU, which a live peer ignores. A device that has taken its place rejects it, and a host where
   * nobody has answers with an ICMP error.
   */
  probe(): void {
    const nowUs = this.runtime.nowUs();
    if (this.state !== State.ESTABLISHED || nowUs - this.probedUs < FIRST_RESEND_US) return;
    this.probedUs = nowUs;
    this.send({ kind: CmKind.RTU });
  }

  /** The peer's host has refused a packet from our own port. That ends only a connection already in doubt. */
  onPortClosed(): void {
    if (this.state === State.REQ_SENT) this.refused(`no device is on its UDP port ${this.peer.udpPort}`);
    else if (this.state === State.DREQ_SENT || this.runtime.nowUs() - this.probedUs < PROBE_US)
      this.end(undefined);
  }

  close(farewell?: number): Promise<void> {
    this.onEnd = () => {};
    if (this.manager.device.closed) this.forget();
    if (this.state === State.NEW) this.reject(RejectReason.NO_RESOURCES);
    if (this.state === State.REQ_SENT || (this.state === State.REP_SENT && farewell === undefined)) {
      this.send({ kind: CmKind.REJ, reason: RejectReason.TIMEOUT });
      this.forget();
    }
    if (this.state === State.REP_SENT || this.state === State.ESTABLISHED) {
      const privateData = Buffer.alloc(8);
      if (farewell !== undefined) privateData.writeUInt32BE(farewell, privateData.writeUInt32BE(FAREWELL));
      this.transaction = (BigInt(this.id) << 32n) | 0xffffn;
      this.sendUntilAnswered(State.DREQ_SENT, { kind: CmKind.DREQ, qpNum: this.peerQpNum, privateData });
    }
    return this.gone;
  }

  private offer({ qp, attr, privateData }: CmSide): QpOffer & { privateData?: Uint8Array } {
    return {
      qpNum: qp.qp_num,
      psn: this.psn,
      responderResources: attr.max_dest_rd_atomic ?? DEFAULT_DEPTH,
      initiatorDepth: attr.max_rd_atomic ?? DEFAULT_DEPTH,
      rnrRetry: FOR_EVER,
      privateData,
    };
  }

  private learn(message: Received<CmKind.REQ | CmKind.REP>): void {
    this.peerId = message.senderId;
    this.peerQpNum = message.qpNum;
    this.privateData = message.privateData;
  }

  /** Returns the depths for READs and atomics that both sides can keep. */
  private connectQp(
    theirs: QpOffer,
    path: PathOffer,
  ): Pick<QpOffer, 'responderResources' | 'initiatorDepth'> {
    const { qp, attr } = this.side!;
    const { gid, udpPort, sgidIndex } = this.peer;
    const ours = this.offer(this.side!);
    const responderResources = Math.min(ours.responderResources, theirs.initiatorDepth);
    const initiatorDepth = Math.min(ours.initiatorDepth, theirs.responderResources);
    const address = gid.toString();
    qp.connect(
      { qp_num: theirs.qpNum, psn: this.psn, gid: address, address, udp_port: udpPort },
      {
        rnr_retry: theirs.rnrRetry,
        timeout: path.ackTimeout,
        retry_cnt: path.retryCount,
        ...attr,
        ah_attr: { traffic_class: path.trafficClass, sl: path.sl, ...attr.ah_attr, sgid_index: sgidIndex },
        // oxlint-disable-next-line typescript/no-unsafe-enum-assignment -- `connect` checks it
        path_mtu: path.mtu,
        sq_psn: theirs.psn,
        max_dest_rd_atomic: responderResources,
        max_rd_atomic: initiatorDepth,
      },
    );
    const { engine } = qp.pd.device.context.queuePairs.get(qp.qp_num)!;
    if (engine instanceof PacketEngine) engine.onOverdue = () => this.probe();
    return { responderResources, initiatorDepth };
  }

  private ask(request: Request): void {
    this.ourRequest = request;
    this.transaction++;
    this.sendUntilAnswered(State.REQ_SENT, request);
  }

  private onAnswer(message: Received, request: Request): void {
    if (message.transaction !== this.transaction) return;
    if (message.kind === CmKind.REP) this.onReply(message, request);
    else if (message.kind !== CmKind.REJ) return;
    else if (message.reason === RejectReason.INVALID_MTU && request.mtu > SMALLEST_MTU) {
      this.ask({ ...request, mtu: request.mtu - 1 });
    } else
      this.refused(REFUSALS[message.reason] ?? `rejected with reason ${message.reason}`, message.privateData);
  }

  private onReply(reply: Received<CmKind.REP>, request: Request): void {
    this.learn(reply);
    try {
      this.connectQp(reply, request);
    } catch (error) {
      this.send({ kind: CmKind.REJ, reason: RejectReason.CONSUMER, rejected: CmKind.REP });
      this.handshake.reject(error);
      this.forget();
      return;
    }
    this.send({ kind: CmKind.RTU });
    this.establish();
  }

  private onDisconnect({ qpNum, transaction, privateData }: Received<CmKind.DREQ>): void {
    if (qpNum !== this.side?.qp.qp_num) return;
    this.transaction = transaction;
    this.send({ kind: CmKind.DREP });
    // It stands in for an RTU that was lost.
    this.handshake.resolve();
    this.end(privateData.readUInt32BE(0) === FAREWELL ? privateData.readUInt32BE(4) : undefined);
  }

  private refused(why: string, privateData?: Buffer): void {
    const { port } = this.ourRequest!;
    const error = new VerbsError(
      'ECONNREFUSED',
      `cannot connect to ${this.remoteAddress} port ${port}: ${why}`,
    );
    if (privateData?.some(Boolean)) error.privateData = privateData;
    this.handshake.reject(error);
    this.forget();
  }

  private establish(): void {
    this.state = State.ESTABLISHED;
    this.resender.stop();
    this.handshake.resolve();
  }

  private end(farewell: number | undefined): void {
    this.forget();
    this.onEnd(farewell);
  }

  private forget(): void {
    if (this.state === State.CLOSED) return;
    this.state = State.CLOSED;
    this.resender.stop();
    this.manager.forget(this);
    this.handshake.reject(
      new VerbsError('ECONNABORTED', `the handshake with ${this.remoteAddress} was given up`),
    );
    this.forgotten.resolve();
  }

  private send(body: CmBody): void {
    const { transaction, id, peerId } = this;
    this.manager.port.send({ ...body, transaction, senderId: id, receiverId: peerId }, this.peer);
  }

  private sendUntilAnswered(state: State, body: CmBody): void {
    this.state = state;
    this.resender.start(() => this.send(body));
  }

  /** Whoever began the handshake also ends it, by `close`, once its time is up. */
  private shouldResend(resends: number): boolean {
    const isOver = this.manager.device.closed || (this.state === State.DREQ_SENT && resends === DREQ_RESENDS);
    if (isOver) this.end(undefined);
    return !isOver;
  }
}
