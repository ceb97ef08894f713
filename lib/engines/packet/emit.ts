import { MigState } from '../../base/constants.js';
import { copies, CopyFault } from '../../core/memory/copy-queue.js';
import type { Link, Path } from '../../core/path.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { Headers } from '../../links/format/headers.js';
import { ACKNOWLEDGE, ICRC_BYTES, type PacketKind } from '../../links/format/opcodes.js';
import { gather } from '../../core/memory/copy.js';
import type { Range } from '../../core/memory/range.js';
import { scratch } from './scratch.js';

/** Enough for any header. */
export const MAX_HEADER_BYTES = 48;

/** The packet being built. */
const outgoing = new Headers();

/** Starts `outgoing` with what every packet of a queue pair has. */
export function compose(qp: QueuePair, kind: PacketKind, psn: number, payloadBytes: number): Headers {
  outgoing.kind = kind;
  outgoing.psn = psn;
  outgoing.payloadBytes = payloadBytes;
  outgoing.pkey = qp.pkey;
  outgoing.destQp = qp.peerQpn;
  outgoing.migRequest = qp.migState === MigState.MIGRATED;
  outgoing.solicited = outgoing.ackRequest = false;
  return outgoing;
}

/** Adds `outgoing` to a link that has room, with its payload from a checked list. False if that cannot be read. */
export function emitPayload(
  qp: QueuePair,
  link: Link,
  path: Path,
  resend: boolean,
  from: Range,
  skip: number,
): boolean {
  const { payloadBytes } = outgoing;
  if (payloadBytes === 0 || !from.memory.fallible) {
    gather(link.memory, emit(qp, link, path, resend), from, skip, payloadBytes);
    return true;
  }
  // A packet cannot be taken back from the link, so the bytes are fetched first.
  if (gather(scratch.memory, 0, from, skip, payloadBytes) !== CopyFault.NONE) return false;
  emitPayload(qp, link, path, resend, scratch, 0);
  copies.flush();
  return true;
}

/** Adds `outgoing` to a link that has room. Returns the place for its payload. */
export function emit(qp: QueuePair, link: Link, path: Path, resend: boolean): number {
  const { counters } = qp.context;
  const { packetBytes, kind } = outgoing;
  const at = link.add(path, packetBytes, resend, kind.headerBytes);
  outgoing.encode(link.view, at);
  counters.port_xmit_packets++;
  counters.port_xmit_data += (packetBytes + ICRC_BYTES) >> 2;
  if (path.destination.isMulticast) counters.multicast_xmit_packets++;
  else counters.unicast_xmit_packets++;
  if (resend && kind !== ACKNOWLEDGE) counters.resent_packets++;
  return at + kind.headerBytes;
}
