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

/** A smaller payload is cheaper to copy than to name to the kernel. */
const BORROWED_BYTES = 16_384;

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

/** Part of a checked list, if it lies in one piece of memory that stays as it is until the batch leaves. */
function viewOf(list: Range, skip: number, bytes: number): Uint8Array | undefined {
  const start = list.offset + skip;
  const { bytes: whole } = list.memory;
  const fits = list !== scratch && skip + bytes <= list.length && start + bytes <= whole.length;
  return fits ? whole.subarray(start, start + bytes) : undefined;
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
    const at = emit(qp, link, path, resend);
    const payload = payloadBytes >= BORROWED_BYTES && link.borrow && viewOf(from, skip, payloadBytes);
    if (payload) link.borrow!(at, payload);
    else gather(link.memory, at, from, skip, payloadBytes);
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
