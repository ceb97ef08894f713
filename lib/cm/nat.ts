/**
 * NAT rewrites addresses that a packet's ICRC covers, so nothing gets through, and nobody would learn why. But a REQ
 * also names both addresses inside. If those differ from the packet's, it is rejected; and that REJ, which NAT damages
 * in turn, is believed if it names a request of ours.
 */
import { Gid } from '../base/gid.js';
import { MANAGEMENT_QPN } from '../base/limits.js';
import { replyPort } from '../links/format/arrival.js';
import type { Damaged } from '../links/network.js';
import { CmKind, decodeCm, MAD_BYTES, type Received, RejectReason } from './cm-messages.js';

/** The BTH and the DETH. */
const MAD_OFFSET = 20;

/** The message in a damaged packet, if it is a sign of NAT. */
export function signOfNat({
  packet,
  source,
  sourcePort,
  destination,
}: Damaged): { message: Received; udpPort: number } | undefined {
  if (packet.length !== MAD_OFFSET + MAD_BYTES || packet.readUIntBE(5, 3) !== MANAGEMENT_QPN)
    return undefined;
  const message = decodeCm(packet.subarray(MAD_OFFSET));
  if (message === undefined || source.isMulticast || source.isUnspecified) return undefined;
  const rewritten =
    message.kind === CmKind.REQ
      ? !Gid.fromBytes(message.sourceGid).equals(source) ||
        !Gid.fromBytes(message.destinationGid).equals(destination)
      : message.kind === CmKind.REJ && message.reason === RejectReason.INVALID_GID;
  return rewritten ? { message, udpPort: replyPort(sourcePort) } : undefined;
}
