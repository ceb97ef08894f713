import { Gid } from '../base/gid.js';
import type { Link } from '../core/path.js';

/** A small packet whose ICRC is wrong. */
export interface Damaged {
  /** From the BTH to the padding. */
  packet: Buffer;
  source: Gid;
  sourcePort: number;
  destination: Gid;
}

/** One of a device's addresses on a network, real or simulated. */
export interface NetworkLink extends Link {
  readonly gid: Gid;
  readonly port: number;
  /** Whether its interface is up, for a link that has one. */
  readonly isRunning?: boolean;
  /** Called, outside any verb, when a host says by ICMP that nothing is on a port that this link sent to. */
  onPortClosed?: ((gid: Gid, port: number) => void) | undefined;
  /** Called outside any verb. */
  onDamaged?: ((damaged: Damaged) => void) | undefined;
  /** The most payload in a packet to this peer, where the route can carry less than the interface. */
  mtuBytesTo?(peer: Gid): number;
  /** Calls are paired: one `join` for each group, until its `leave`. */
  join(group: Gid): void;
  leave(group: Gid): void;
  close(): void;
}

/** The address that a group's packets carry on a link, or undefined if the link cannot carry them. */
export function groupAddress(group: Gid, local: Gid): Gid | undefined {
  if (group.isIpv4 === local.isIpv4) return group;
  if (group.isIpv4) return undefined;
  // RoCEv2 spells an IPv4 group ff0e::ffff:a.b.c.d. Any other goes to the range kept for local use.
  const tail = group.toBytes().subarray(12);
  const embedded = Gid.fromIpv4(tail);
  return embedded.isMulticast ? embedded : Gid.fromIpv4([239, ...tail.subarray(1)]);
}
