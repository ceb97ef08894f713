import type { Mtu } from '../base/constants.js';
import type { Device } from '../verbs/device.js';

/** How a simulated network misbehaves. Each chance is per packet, from 0 to 1, and 0 by default. */
export interface Faults {
  /** The packet never arrives. */
  loss?: number;
  /** The packet arrives twice. */
  duplicate?: number;
  /** A reordered packet is held back for up to four times the delay. */
  reorder?: number;
  /** One bit is flipped. */
  corrupt?: number;
  /** One way. Default 10. */
  delayUs?: number;
}

/** What `new Network` takes. */
export interface NetworkOptions extends Faults {
  /** The same seed gives the same run. Default: a random one, which `seed` reports. */
  seed?: number;
  /** The active MTU of every port. Default 4096. */
  mtu?: Mtu;
}

/** What a `drop` rule sees of a packet. */
export interface SimPacket {
  /** `undefined` for a raw socket. */
  from: Device | undefined;
  /** `undefined` for a raw socket. */
  to: Device | undefined;
  /** The GIDs at the two ends. Every device has two, at index 1 and 2. */
  sgid: string;
  /** The GID that it is sent to, which may be a group's. */
  dgid: string;
  /** The opcode in the base transport header. */
  opcode: number;
  /** Its packet sequence number. */
  psn: number;
  /** The queue pair that it is for. */
  dest_qp: number;
  /** The sender has sent this request before, or answers a request that came before. */
  resend: boolean;
  /** From the base transport header to the padding. */
  bytes: Buffer;
}

/** A fault that lasts until it is closed. */
export interface Rule extends Disposable {
  /** Ends it. */
  close(): void;
}

/** A place on the network with no device behind it, for playing a peer packet by packet. */
export interface RawSocket extends Rule {
  /** Its address on the network. */
  readonly gid: string;
  /** What has arrived, each from the base transport header to the padding. Take what you read. */
  readonly received: Buffer[];
  /** Sends bytes of that form to a GID, with a valid ICRC. */
  send(dgid: string, packet: Uint8Array): void;
}
