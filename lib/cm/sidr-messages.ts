/** Service ID resolution (SIDR), by which a UD client learns a server's queue pair. Numbers are big-endian. */

import {
  BODY_OFFSET,
  IP_HEADER_BYTES,
  MAD_BYTES,
  MAD_PREFIX,
  type Endpoints,
  readIpHeader,
  writeIpHeader,
} from './cm-messages.js';

export enum SidrKind {
  REQ = 0x17,
  REP = 0x18,
}

export const SidrStatus = { SUCCESS: 0, UNSUPPORTED: 1, REJECTED: 2 } as const;

export type SidrMessage = {
  transaction: bigint;
  /** The client's name for the question. */
  requestId: number;
  portSpace: number;
  port: number;
  privateData: Buffer;
} & (
  ({ kind: SidrKind.REQ } & Endpoints) | { kind: SidrKind.REP; status: number; qpNum: number; qkey: number }
);

const IP_HEADER_OFFSET = 16;
const SERVICE_OFFSET = { [SidrKind.REQ]: 8, [SidrKind.REP]: 12 };
const PRIVATE_DATA_OFFSET = { [SidrKind.REQ]: IP_HEADER_OFFSET + IP_HEADER_BYTES, [SidrKind.REP]: 96 };

export function sidrPrivateDataRoom(kind: SidrKind): number {
  return MAD_BYTES - BODY_OFFSET - PRIVATE_DATA_OFFSET[kind];
}

export function encodeSidr(message: SidrMessage): Buffer {
  const mad = Buffer.alloc(MAD_BYTES);
  mad.writeUInt32BE(MAD_PREFIX, 0);
  mad.writeBigUInt64BE(message.transaction, 8);
  mad.writeUInt16BE(message.kind, 16);
  const body = mad.subarray(BODY_OFFSET);
  body.writeUInt32BE(message.requestId, 0);
  body.writeUInt16BE(message.portSpace, SERVICE_OFFSET[message.kind] + 4);
  body.writeUInt16BE(message.port, SERVICE_OFFSET[message.kind] + 6);
  body.set(message.privateData, PRIVATE_DATA_OFFSET[message.kind]);
  if (message.kind === SidrKind.REQ) {
    body.writeUInt16BE(0xffff, 4); // The default partition.
    writeIpHeader(body.subarray(IP_HEADER_OFFSET), message);
  } else {
    body[4] = message.status;
    body.writeUIntBE(message.qpNum, 8, 3);
    body.writeUInt32BE(message.qkey, 20);
  }
  return mad;
}

/** `undefined` for any other message. The result shares no memory. */
export function decodeSidr(mad: Buffer): SidrMessage | undefined {
  if (mad.length !== MAD_BYTES || mad.readUInt32BE(0) !== MAD_PREFIX) return undefined;
  const kind = [SidrKind.REQ, SidrKind.REP].find((known: number) => known === mad.readUInt16BE(16));
  if (kind === undefined) return undefined;
  const body = Buffer.from(mad.subarray(BODY_OFFSET));
  const common = {
    transaction: mad.readBigUInt64BE(8),
    requestId: body.readUInt32BE(0),
    portSpace: body.readUInt16BE(SERVICE_OFFSET[kind] + 4),
    port: body.readUInt16BE(SERVICE_OFFSET[kind] + 6),
    privateData: body.subarray(PRIVATE_DATA_OFFSET[kind]),
  };
  if (kind === SidrKind.REQ) return { ...common, kind, ...readIpHeader(body.subarray(IP_HEADER_OFFSET)) };
  return { ...common, kind, status: body[4], qpNum: body.readUIntBE(8, 3), qkey: body.readUInt32BE(20) };
}
