/** The messages of the InfiniBand connection manager, with RDMA-CM's IP addressing. Numbers are big-endian. */

export const MAD_BYTES = 256;
export const SMALLEST_MTU = 1;
export const MANAGEMENT_QKEY = 0x80010000;

export enum CmKind {
  REQ = 0x10,
  REJ = 0x12,
  REP = 0x13,
  RTU = 0x14,
  DREQ = 0x15,
  DREP = 0x16,
}

export const RejectReason = {
  NO_RESOURCES: 3,
  TIMEOUT: 4,
  INVALID_COMM_ID: 6,
  INVALID_SERVICE_ID: 8,
  INVALID_TRANSPORT: 9,
  INVALID_GID: 12,
  INVALID_MTU: 26,
  CONSUMER: 28,
} as const;

export const REFUSALS: Record<number, string | undefined> = {
  [RejectReason.NO_RESOURCES]: 'the listener has no room for another connection',
  [RejectReason.TIMEOUT]: 'the peer gave up',
  [RejectReason.INVALID_SERVICE_ID]: 'nothing listens on that port',
  [RejectReason.INVALID_GID]:
    'it knows one of us by another address, as through NAT, which RoCE cannot cross; TCP can',
  [RejectReason.CONSUMER]: 'the listener rejected the request',
};

/** What each side says of its queue pair, in REQ or REP. */
export interface QpOffer {
  qpNum: number;
  /** The first PSN that the writer expects to receive. */
  psn: number;
  responderResources: number;
  initiatorDepth: number;
  /** For the reader's queue pair. */
  rnrRetry: number;
  /** Whether it takes its receives from a shared queue. */
  srq?: boolean;
}

/** Who calls whom. */
export interface Endpoints {
  sourceGid: Uint8Array;
  destinationGid: Uint8Array;
  sourcePort: number;
}

/** The rest of a REQ. */
export interface PathOffer extends Endpoints {
  portSpace: number;
  /** `undefined` for a service outside RDMA-CM's port spaces. */
  port: number | undefined;
  reliable: boolean;
  /** An `Mtu`, unless the peer is lying. */
  mtu: number;
  ackTimeout: number;
  retryCount: number;
  /** For the packets of both sides. */
  trafficClass: number;
  sl: number;
}

export type CmBody = { privateData?: Uint8Array } & (
  | ({ kind: CmKind.REQ } & QpOffer & PathOffer)
  | ({ kind: CmKind.REP } & QpOffer)
  | { kind: CmKind.REJ; reason: number; rejected?: CmKind }
  | { kind: CmKind.DREQ; qpNum: number }
  | { kind: CmKind.RTU | CmKind.DREP }
);

/** Each side names a connection by an id of its own. */
interface CmHeader {
  transaction: bigint;
  senderId: number;
  /** 0 in a REQ. */
  receiverId: number;
}

export type CmMessage = CmHeader & CmBody;
export type Received<Kind extends CmKind = CmKind> = CmMessage & {
  kind: Kind;
  privateData: Buffer;
  /** Names the sending device, in a REQ or a REP. */
  guid?: bigint;
};

/** Base version 1, the CM class, class version 2, and the method "send". */
export const MAD_PREFIX = 0x01_07_02_03;
export const BODY_OFFSET = 24;
export const TCP_PORT_SPACE = 0x0106;
const IP_HEADER_OFFSET = 140;
export const IP_HEADER_BYTES = 36;
/** How long a peer should wait for our answers (4.096 µs × 2^20), and how often it may ask. */
const RESPONSE_TIMEOUT = 20;
const MAX_CM_RETRIES = 15;
const TARGET_ACK_DELAY = 15;
const IPV4_GID_PREFIX = Buffer.from('00000000000000000000ffff', 'hex');

const PRIVATE_DATA_OFFSET: Record<CmKind, number> = {
  [CmKind.REQ]: IP_HEADER_OFFSET + IP_HEADER_BYTES,
  [CmKind.REJ]: 84,
  [CmKind.REP]: 36,
  [CmKind.RTU]: 8,
  [CmKind.DREQ]: 12,
  [CmKind.DREP]: 8,
};

const { REQ, REJ, REP, RTU, DREQ, DREP } = CmKind;
const KINDS = new Map<number, CmKind>([REQ, REJ, REP, RTU, DREQ, DREP].map((kind) => [kind, kind]));

export function privateDataRoom(kind: CmKind): number {
  return MAD_BYTES - BODY_OFFSET - PRIVATE_DATA_OFFSET[kind];
}

function encodeRequest(body: Buffer, request: CmHeader & QpOffer & PathOffer, guid: bigint): void {
  body.writeUInt16BE(request.portSpace, 12);
  body.writeUInt16BE(request.port ?? 0, 14);
  body.writeBigUInt64BE(guid, 16);
  body.writeUIntBE(request.qpNum, 32, 3);
  body[35] = request.responderResources;
  body[39] = request.initiatorDepth;
  body[43] = (RESPONSE_TIMEOUT << 3) | (request.reliable ? 0 : 2);
  body.writeUIntBE(request.psn, 44, 3);
  body[47] = (RESPONSE_TIMEOUT << 3) | request.retryCount;
  body.writeUInt16BE(0xffff, 48); // The default partition.
  body[50] = (request.mtu << 4) | request.rnrRetry;
  body[51] = (MAX_CM_RETRIES << 4) | (request.srq ? 8 : 0);
  body.writeUInt32BE(0xffffffff, 52); // RoCE has no LIDs.
  body.set(request.sourceGid, 56);
  body.set(request.destinationGid, 72);
  body[92] = request.trafficClass;
  body[93] = 64; // The hop limit.
  body[94] = request.sl << 4;
  body[95] = request.ackTimeout << 3;
  writeIpHeader(body.subarray(IP_HEADER_OFFSET), request);
}

/** RDMA-CM starts the private data of a request with this. */
export function writeIpHeader(ip: Buffer, { sourceGid, destinationGid, sourcePort }: Endpoints): void {
  const ipv4 = IPV4_GID_PREFIX.equals(sourceGid.subarray(0, 12));
  const start = ipv4 ? 12 : 0;
  ip[1] = ipv4 ? 0x40 : 0x60;
  ip.writeUInt16BE(sourcePort, 2);
  ip.set(sourceGid.subarray(start), 4 + start);
  ip.set(destinationGid.subarray(start), 20 + start);
}

export function readIpHeader(ip: Buffer): Endpoints {
  const gidAt = (at: number): Buffer =>
    ip[1] >> 4 === 4
      ? Buffer.concat([IPV4_GID_PREFIX, ip.subarray(at + 12, at + 16)])
      : ip.subarray(at, at + 16);
  return { sourceGid: gidAt(4), destinationGid: gidAt(20), sourcePort: ip.readUInt16BE(2) };
}

function encodeReply(body: Buffer, reply: QpOffer, guid: bigint): void {
  body.writeUIntBE(reply.qpNum, 12, 3);
  body.writeUIntBE(reply.psn, 20, 3);
  body[24] = reply.responderResources;
  body[25] = reply.initiatorDepth;
  body[26] = TARGET_ACK_DELAY << 3;
  body[27] = (reply.rnrRetry << 5) | (reply.srq ? 16 : 0);
  body.writeBigUInt64BE(guid, 28);
}

/** `guid` names the sending device. */
export function encodeCm(message: CmMessage, guid: bigint): Buffer {
  const mad = Buffer.alloc(MAD_BYTES);
  mad.writeUInt32BE(MAD_PREFIX, 0);
  mad.writeBigUInt64BE(message.transaction, 8);
  mad.writeUInt16BE(message.kind, 16);
  const body = mad.subarray(BODY_OFFSET);
  body.writeUInt32BE(message.senderId, 0);
  body.writeUInt32BE(message.receiverId, 4);
  if (message.kind === CmKind.REQ) encodeRequest(body, message, guid);
  else if (message.kind === CmKind.REP) encodeReply(body, message, guid);
  else if (message.kind === CmKind.DREQ) body.writeUIntBE(message.qpNum, 8, 3);
  else if (message.kind === CmKind.REJ) {
    body[8] = (message.rejected === CmKind.REQ ? 0 : message.rejected === CmKind.REP ? 1 : 2) << 6;
    body.writeUInt16BE(message.reason, 10);
    if (message.reason === RejectReason.TIMEOUT) {
      // The sender may not know the receiver's id yet, so Linux looks the connection up by this GUID.
      body[9] = 8 << 1;
      body.writeBigUInt64BE(guid, 12);
    }
  }
  if (message.privateData) body.set(message.privateData, PRIVATE_DATA_OFFSET[message.kind]);
  return mad;
}

function decodeBody(kind: CmKind, body: Buffer): CmBody {
  switch (kind) {
    case CmKind.REQ:
      return {
        kind,
        portSpace: body.readUInt16BE(12),
        port: body.readUInt32BE(8) === 0 ? body.readUInt16BE(14) : undefined,
        sourcePort: body.readUInt16BE(IP_HEADER_OFFSET + 2),
        srq: (body[51] & 8) !== 0,
        qpNum: body.readUIntBE(32, 3),
        responderResources: body[35],
        initiatorDepth: body[39],
        reliable: (body[43] & 6) === 0,
        psn: body.readUIntBE(44, 3),
        retryCount: body[47] & 7,
        mtu: body[50] >> 4,
        rnrRetry: body[50] & 7,
        sourceGid: body.subarray(56, 72),
        destinationGid: body.subarray(72, 88),
        trafficClass: body[92],
        sl: body[94] >> 4,
        ackTimeout: body[95] >> 3,
      };
    case CmKind.REP:
      return {
        kind,
        qpNum: body.readUIntBE(12, 3),
        psn: body.readUIntBE(20, 3),
        responderResources: body[24],
        initiatorDepth: body[25],
        rnrRetry: body[27] >> 5,
        srq: (body[27] & 16) !== 0,
      };
    case CmKind.REJ:
      return { kind, reason: body.readUInt16BE(10) };
    case CmKind.DREQ:
      return { kind, qpNum: body.readUIntBE(8, 3) };
    default:
      return { kind };
  }
}

/** `undefined` for anything but the six messages that connect and disconnect. The result shares no memory. */
export function decodeCm(mad: Buffer): Received | undefined {
  if (mad.length !== MAD_BYTES || mad.readUInt32BE(0) !== MAD_PREFIX) return undefined;
  const kind = KINDS.get(mad.readUInt16BE(16));
  if (kind === undefined) return undefined;
  const body = Buffer.from(mad.subarray(BODY_OFFSET));
  return {
    ...decodeBody(kind, body),
    guid: kind === REQ ? body.readBigUInt64BE(16) : kind === REP ? body.readBigUInt64BE(28) : undefined,
    transaction: mad.readBigUInt64BE(8),
    senderId: body.readUInt32BE(0),
    receiverId: body.readUInt32BE(4),
    privateData: body.subarray(PRIVATE_DATA_OFFSET[kind]),
  };
}
