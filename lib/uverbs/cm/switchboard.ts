import type { Gid } from '../../base/gid.js';
import {
  CmKind,
  decodeCm,
  encodeCm,
  MAD_BYTES,
  RejectReason,
  type CmBody,
  type Received,
} from '../../cm/cm-messages.js';
import { ManagementPort } from '../../cm/management-port.js';
import { decodeSidr, encodeSidr, SidrKind, SidrStatus, type SidrMessage } from '../../cm/sidr-messages.js';
import type { NetworkLink } from '../../links/network.js';
import { reactor } from '../../runtime/reactor.js';
import type { Nic } from '../nic.js';
import type { Vector } from '../router.js';
import type { Run } from '../run.js';
import { Ports, type Binder } from './ports.js';

/** How long a server that still has a connection gets to listen on its port again. */
const RELISTEN_US = 2_000_000;

export type Message = Received | SidrMessage;
export type Opening = Received<CmKind.REQ> | (SidrMessage & { kind: SidrKind.REQ });

/** The two ends of an exchange of messages. */
export interface Line {
  run: Run;
  vector: Vector;
  /** The run at the other end, unless that is on the network. */
  peer: Run | undefined;
}

/** One side of a connection or of a SIDR question. */
export interface Party {
  readonly line: Line;
  readonly transaction: bigint;
  readonly startUs: number;
  /** The request that it answers, if the peer began. */
  readonly opening: Opening | undefined;
  onMessage(message: Message): void;
  /** Nothing listens on the peer's UDP port. */
  onPortClosed(): void;
}

export interface Listener extends Binder {
  onRequest(request: Opening, line: Line): void;
}

function isSidr(message: Message): message is SidrMessage {
  return 'requestId' in message;
}

function isOpening(message: Message): message is Opening {
  return message.kind === CmKind.REQ || message.kind === SidrKind.REQ;
}

export function senderOf(message: Message): number {
  return isSidr(message) ? message.requestId : message.senderId;
}

function decode(mad: Buffer): Message | undefined {
  return decodeCm(mad) ?? decodeSidr(mad);
}

/** Carries the connection messages of all runs, through queue pair 1, and finds whom each is for. */
export class Switchboard {
  readonly ports = new Ports<Listener>();
  private readonly managementPort: ManagementPort;
  private readonly byId = new Map<number, Party>();
  /** Those that a peer began, by the peer's own name for them. */
  private readonly byPeer = new Map<string, Party>();

  constructor(readonly nic: Nic) {
    this.managementPort = new ManagementPort(nic.device, (...datagram) => this.receive(...datagram));
    nic.router.runOfManagement = (network, source, packet) => this.runOf(network, source, packet);
    nic.router.onPortClosed = (gid) => {
      for (const party of this.byId.values())
        if (party.line.peer === undefined && party.line.vector.dgid.equals(gid)) party.onPortClosed();
    };
  }

  /** Returns the party's id. It is random, so that only the peer can name it. */
  register(party: Party, callerId?: number): number {
    let id: number;
    do id = reactor.random32();
    while (id === 0 || this.byId.has(id));
    this.byId.set(id, party);
    if (callerId !== undefined) this.byPeer.set(peerKey(party.line.vector.dgid, callerId), party);
    return id;
  }

  forget(party: Party, id: number, peerId: number): void {
    const key = peerKey(party.line.vector.dgid, peerId);
    this.byId.delete(id);
    if (this.byPeer.get(key) === party) this.byPeer.delete(key);
  }

  send({ run, vector, peer }: Line, mad: Buffer): void {
    this.managementPort.post(mad, this.nic.router.route(run, vector, peer));
  }

  private find(message: Message, source: Gid): Party | undefined {
    if (isOpening(message) || (message.kind === CmKind.REJ && message.receiverId === 0))
      return this.byPeer.get(peerKey(source, senderOf(message)));
    const party = this.byId.get(isSidr(message) ? message.requestId : message.receiverId);
    return party?.line.vector.dgid.equals(source) ? party : undefined;
  }

  private listenerFor({ portSpace, port }: Opening, gid: Gid, caller: Run | undefined): Listener | undefined {
    return port === undefined ? undefined : this.ports.listener(portSpace, { gid, port }, caller);
  }

  /**
   * perftest's server listens a second time only after it has told its client to call, and on shared cores the client may
   * be quicker. Such a request is left to be resent.
   */
  private mayListenAgain({ portSpace, port }: Opening, caller: Party): boolean {
    return (
      reactor.nowUs() - caller.startUs < RELISTEN_US &&
      [...this.byPeer.values()].some(
        ({ opening }) => opening?.portSpace === portSpace && opening.port === port,
      )
    );
  }

  private runOf(network: NetworkLink, source: Gid, packet: Buffer): Run | undefined {
    const message = decode(packet.subarray(-MAD_BYTES));
    const party = message && this.find(message, source);
    if (party || !message || !isOpening(message)) return party?.line.run;
    return this.listenerFor(message, network.gid, undefined)?.run;
  }

  private receive(mad: Buffer, source: Gid, udpPort: number, destination: Gid): void {
    const message = decode(mad);
    if (!message) return;
    const party = this.find(message, source);
    if (party) {
      party.onMessage(message);
      return;
    }
    const sender = this.byId.get(senderOf(message));
    const isOurs = sender?.line.peer !== undefined && sender.transaction === message.transaction;
    const peer = isOurs ? sender.line.run : undefined;
    const vector = { sgid: destination, dgid: source, udpPort };
    const listener = isOpening(message) && this.listenerFor(message, destination, peer);
    if (listener) {
      listener.onRequest(message, { run: listener.run, vector, peer });
      return;
    }
    if (isOurs && isOpening(message) && this.mayListenAgain(message, sender)) return;
    const run = peer ?? [...this.nic.router.runs].find(({ network }) => network?.gid.equals(destination));
    const answer = run && answerToStray(message);
    if (answer) this.send({ run, vector, peer }, answer);
  }
}

function peerKey(gid: Gid, peerId: number): string {
  return `${gid.toString()} ${peerId}`;
}

function answerToStray(message: Message): Buffer | undefined {
  if (isSidr(message)) {
    const refusal = { status: SidrStatus.UNSUPPORTED, qpNum: 0, qkey: 0, privateData: Buffer.alloc(0) };
    return message.kind === SidrKind.REQ
      ? encodeSidr({ ...message, ...refusal, kind: SidrKind.REP })
      : undefined;
  }
  const { kind, transaction, senderId, receiverId } = message;
  if (kind === CmKind.REJ || kind === CmKind.DREP) return undefined;
  const reason = kind === CmKind.REQ ? RejectReason.INVALID_SERVICE_ID : RejectReason.INVALID_COMM_ID;
  const body: CmBody =
    kind === CmKind.DREQ ? { kind: CmKind.DREP } : { kind: CmKind.REJ, reason, rejected: kind };
  return encodeCm({ ...body, transaction, senderId: receiverId, receiverId: senderId }, 0n);
}
