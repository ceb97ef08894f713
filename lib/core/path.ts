import type { Route } from '../base/constants.js';
import type { Gid } from '../base/gid.js';
import type { Memory } from './memory/memory.js';

/** Waits for room on a link. */
export interface Sender {
  resume(): void;
}

/** Adds its acknowledgement to a link's batch just before that leaves. */
export interface Acknowledger {
  sendAcknowledgement(): void;
}

/** How packets travel. The packet engine writes them in place, from the BTH to the padding. */
export interface Link {
  readonly route: Route;
  readonly mtuBytes: number;
  /** Keeps every packet, in order. */
  readonly lossless: boolean;
  /** Holds packets back until a receive is posted, and needs an ACK only where the requester wants a completion. */
  readonly isStream: boolean;
  /** How many bytes of packets can wait for us, and so presumably for the peer. */
  readonly bufferBytes: number;
  /** The outgoing buffer, for headers and for payloads. */
  readonly view: DataView;
  readonly memory: Memory;
  readonly closed: boolean;
  /** Packets have been sent that the system has yet to take. `waitForRoom` tells when it has. */
  readonly holdsPackets: boolean;
  /** How many batches have left. */
  readonly batches: number;
  /** How often the owner has run out of things to do. */
  readonly idlePeriod: number;
  /** May send the batch so far. */
  hasRoom(bytes: number): boolean;
  /** Adds a packet to the batch and returns its offset in the buffer. */
  add(path: Path, bytes: number, resend: boolean, headerBytes: number): number;
  /** Has the link read a payload from where it is as the batch leaves, in place of a copy to `at`. */
  borrow?(at: number, payload: Uint8Array): void;
  /** Tells a queue pair at the other end why the NAK that follows refuses it, if the link can carry that. */
  explainRefusal?(qpn: number, reason: string): void;
  /** Asked when there is no room: for how long the one peer of this link has read nothing. */
  cloggedForUs?(): number;
  /** What the link has seen lately that would keep a peer from answering. */
  explainSilence?(peer: Gid): string | undefined;
  /** Calls `resume` once, when it is worth trying again. */
  waitForRoom(sender: Sender): void;
  /** Calls `resume` once the packets that are being received are done with. */
  runAfterBatch(sender: Sender): void;
  queueAck(acknowledger: Acknowledger): void;
  /** Has the batch leave as soon as the packets that are being received are done with. */
  flushAfterBatch(): void;
  /** Sends the batch now, or as soon as the packets that are being received are done with. */
  send(): void;
}

/** Where a queue pair or an address handle leads. */
export interface Path {
  readonly route: Route;
  /** Undefined within this thread, and for a multicast on this host. */
  readonly link: Link | undefined;
  /** Why a device on this host has no link. */
  readonly unreachable: string | undefined;
  readonly sgid: Gid;
  readonly sgidIndex: number;
  /** As the user gave it. */
  readonly dgid: Gid;
  /** The same, except for an IPv6 group on an IPv4 network. */
  readonly destination: Gid;
  readonly udpPort: number;
  readonly trafficClass: number;
  readonly hopLimit: number;
  readonly sl: number;
}
