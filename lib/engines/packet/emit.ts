import { MigState } from '../../base/constants.js';
import { copies, CopyOp } from '../../core/memory/copy-queue.js';
import type { Link, Path } from '../../core/path.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { Headers } from '../../links/format/headers.js';
import { ACKNOWLEDGE, ICRC_BYTES, type PacketKind } from '../../links/format/opcodes.js';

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

/** Adds `outgoing` to a link that has room. If it has a payload, the open copy command holds its source. */
export function emit(qp: QueuePair, link: Link, path: Path, resend: boolean): void {
  const { counters } = qp.context;
  const { packetBytes, payloadBytes } = outgoing;
  const at = link.add(path, packetBytes, resend);
  outgoing.encode(link.view, at);
  if (payloadBytes > 0) {
    copies.beginTargets();
    copies.span(link.slot, at + outgoing.kind.headerBytes, payloadBytes);
    copies.commit(CopyOp.STAGING, payloadBytes);
  }
  counters.port_xmit_packets++;
  counters.port_xmit_data += (packetBytes + ICRC_BYTES) >> 2;
  if (path.destination.isMulticast) counters.multicast_xmit_packets++;
  else counters.unicast_xmit_packets++;
  if (resend && outgoing.kind !== ACKNOWLEDGE) counters.resent_packets++;
}
