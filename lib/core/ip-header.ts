import { Gid } from '../base/gid.js';
import { GRH_BYTES } from '../base/limits.js';
import type { Path } from './path.js';

export const UDP_HEADER_BYTES = 8;
const UDP_PROTOCOL = 17;

/** What the IP and UDP headers say of a packet. */
export class Envelope {
  source = new Gid();
  destination = new Gid();
  sourcePort = 0;
  destinationPort = 0;
  trafficClass = 0;
  hopLimit = 0;
  ipId = 0;
  /** From the BTH to the ICRC. */
  udpPayloadBytes = 0;

  /** Takes what a path decides. */
  follow(path: Path): void {
    this.source = path.sgid;
    this.destination = path.destination;
    this.destinationPort = path.udpPort;
    this.trafficClass = path.trafficClass;
    this.hopLimit = path.hopLimit;
  }
}

export function ipHeaderBytes(address: Gid): number {
  return address.isIpv4 ? 20 : 40;
}

function writeGid(view: DataView, at: number, gid: Gid): void {
  view.setInt32(at, gid.word0, true);
  view.setInt32(at + 4, gid.word1, true);
  view.setInt32(at + 8, gid.word2, true);
  view.setInt32(at + 12, gid.word3, true);
}

function writeIpHeader(view: DataView, at: number, envelope: Envelope): void {
  const { source, destination, trafficClass, hopLimit } = envelope;
  const udpBytes = UDP_HEADER_BYTES + envelope.udpPayloadBytes;
  if (!source.isIpv4) {
    view.setInt32(at, (6 << 28) | (trafficClass << 20));
    view.setInt32(at + 4, (udpBytes << 16) | (UDP_PROTOCOL << 8) | hopLimit);
    writeGid(view, at + 8, source);
    writeGid(view, at + 24, destination);
    return;
  }
  const dontFragment = 0x4000;
  view.setInt32(at, (0x45 << 24) | (trafficClass << 16) | (20 + udpBytes));
  view.setInt32(at + 4, (envelope.ipId << 16) | dontFragment);
  view.setInt32(at + 8, (hopLimit << 24) | (UDP_PROTOCOL << 16));
  view.setInt32(at + 12, source.word3, true);
  view.setInt32(at + 16, destination.word3, true);
  let sum = 0;
  for (let offset = 0; offset < 20; offset += 2) sum += view.getUint16(at + offset);
  sum = (sum & 0xffff) + (sum >> 16);
  view.setUint16(at + 10, ~(sum + (sum >> 16)));
}

/** The 40 bytes that start a UD receive (UD-3). */
export function writeGrh(view: DataView, at: number, envelope: Envelope): void {
  const padding = GRH_BYTES - ipHeaderBytes(envelope.source);
  for (let offset = 0; offset < padding; offset += 4) view.setInt32(at + offset, 0);
  writeIpHeader(view, at + padding, envelope);
}

/** The two addresses and the traffic class in a GRH, or undefined if it is none. */
export function readGrh(
  grh: Uint8Array,
): { source: Gid; destination: Gid; trafficClass: number } | undefined {
  if (grh[0] >> 4 === 6) {
    const [source, destination] = [8, 24].map((at) => Gid.fromBytes(grh.subarray(at, at + 16)));
    return { source, destination, trafficClass: ((grh[0] << 4) | (grh[1] >> 4)) & 0xff };
  }
  if (grh[20] !== 0x45) return undefined;
  const [source, destination] = [32, 36].map((at) => Gid.fromIpv4(grh.subarray(at)));
  return { source, destination, trafficClass: grh[21] };
}

/** A whole IP packet around a UDP payload. Its UDP checksum is 0, as RoCEv2 sends it. */
export function ipPacket(envelope: Envelope, udpPayload: Uint8Array): Buffer {
  const udpAt = ipHeaderBytes(envelope.source);
  const packet = Buffer.alloc(udpAt + UDP_HEADER_BYTES + envelope.udpPayloadBytes);
  writeIpHeader(new DataView(packet.buffer, packet.byteOffset, udpAt), 0, envelope);
  packet.writeUInt16BE(envelope.sourcePort, udpAt);
  packet.writeUInt16BE(envelope.destinationPort, udpAt + 2);
  packet.writeUInt16BE(UDP_HEADER_BYTES + envelope.udpPayloadBytes, udpAt + 4);
  packet.set(udpPayload, udpAt + UDP_HEADER_BYTES);
  return packet;
}
