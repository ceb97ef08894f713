// The records that ibv_rc_pingpong and perftest trade over TCP, and the one that soft-rdma adds.
import ipaddr from 'ipaddr.js';
import { Mtu } from '../base/constants.js';
import { ROCE_PORT } from '../base/limits.js';
import { Failure } from './errors.js';

export interface Codec<T> {
  /** What errors call it. */
  name: string;
  length: number;
  encode(value: T): Buffer;
  /** Throws a `Failure` for anything but a whole, well-formed record. */
  decode(record: Buffer): T;
}

/** Where a queue pair is. */
export interface QpAddress {
  qp_num: number;
  psn: number;
  gid: string;
  udp_port: number;
}

/** perftest's description of a queue pair and the memory behind it. */
export interface Keys extends QpAddress {
  /** How many READs and atomics it takes at once. */
  reads: number;
  rkey: number;
  addr: bigint;
}

/** A step of a run between two soft-rdma programs. */
export interface Note {
  word: string;
  count: number;
}

/** A record of text, padded with NULs. */
function textCodec<T>(
  name: string,
  length: number,
  pattern: string,
  format: (value: T) => string,
  build: (fields: string[]) => T,
): Codec<T> {
  const whole = new RegExp(`^${pattern}\\0*$`, 's');
  return {
    name,
    length,
    encode: (value) => Buffer.from(format(value).padEnd(length, '\0'), 'latin1'),
    decode(record) {
      const text = record.toString('latin1', 0, length);
      const match = record.length === length && whole.exec(text);
      if (match) return build(match.slice(1));
      const shown = text.replace(/\0+$/, '').replace(/[^ -~]/g, '.');
      throw new Failure(`the peer's ${name} is malformed: '${shown}'; is it another program?`);
    },
  };
}

const hexField = (digits: number): string => `([0-9a-fA-F]{${digits}})`;
const toHex = (value: number | bigint, digits: number): string => value.toString(16).padStart(digits, '0');
const fromHex = (text: string): number => parseInt(text, 16);

function gidToHex(gid: string, separator: string): string {
  const octets = ipaddr.parse(gid).toByteArray();
  return octets.map((octet) => toHex(octet, 2)).join(separator);
}

function gidFromHex(text: string): string {
  const gid = new ipaddr.IPv6([...Buffer.from(text.replaceAll(':', ''), 'hex')]);
  return gid.isIPv4MappedAddress() ? `::ffff:${gid.toIPv4Address().toString()}` : gid.toString();
}

// RoCE has no LIDs and leaves that field 0, so it can carry a UDP port other than the standard one.
const portToLid = (port: number): string => toHex(port === ROCE_PORT ? 0 : port, 4);
const portFromLid = (lid: string): number => fromHex(lid) || ROCE_PORT;

export const PINGPONG_ADDRESS = textCodec<QpAddress>(
  'pingpong address',
  52,
  [4, 6, 6, 32].map(hexField).join(':'),
  ({ udp_port, qp_num, psn, gid }) =>
    [portToLid(udp_port), toHex(qp_num, 6), toHex(psn, 6), gidToHex(gid, '')].join(':'),
  ([lid, qpn, psn, gid]) => ({
    qp_num: fromHex(qpn),
    psn: fromHex(psn),
    gid: gidFromHex(gid),
    udp_port: portFromLid(lid),
  }),
);

export const DONE = textCodec<void>(
  'closing word',
  5,
  'done',
  () => 'done',
  () => {},
);

/** We answer as perftest 4.5 does, with a mark after the NUL at which perftest stops reading. */
export const VERSION = textCodec<{ isSoftRdma: boolean }>(
  'perftest version',
  16,
  '\\d+\\.\\d+[^\\0]*(?:\\0(soft-rdma))?',
  ({ isSoftRdma }) => (isSoftRdma ? '6.06\0soft-rdma' : '6.06'),
  ([mark]) => ({ isSoftRdma: mark !== undefined }),
);

export const MTU = textCodec<Mtu>('MTU', 2, `([${Mtu.MTU_256}-${Mtu.MTU_4096}])`, String, ([digit]) =>
  Number(digit),
);

export const KEYS = textCodec<Keys>(
  'key record',
  108,
  `${[4, 4, 6, 6, 8, 16].map(hexField).join(':')}:((?:[0-9a-fA-F]{2}:){16})${hexField(8)}:`,
  ({ udp_port, reads, qp_num, psn, rkey, addr, gid }) => {
    const fields = [toHex(reads, 4), toHex(qp_num, 6), toHex(psn, 6), toHex(rkey, 8), toHex(addr, 16)];
    return `${portToLid(udp_port)}:${fields.join(':')}:${gidToHex(gid, ':')}:00000000:`;
  },
  ([lid, reads, qpn, psn, rkey, addr, gid]) => ({
    qp_num: fromHex(qpn),
    psn: fromHex(psn),
    gid: gidFromHex(gid),
    udp_port: portFromLid(lid),
    reads: fromHex(reads),
    rkey: fromHex(rkey),
    addr: BigInt(`0x${addr}`),
  }),
);

export const NOTE = textCodec<Note>(
  'note',
  48,
  '([A-Za-z_-]{1,32}) (\\d{1,15})',
  ({ word, count }) => `${word} ${count}`,
  ([word, count]) => ({ word, count: Number(count) }),
);

/** One of perftest's big-endian numbers, for which any bytes will do. */
function numberCodec(
  name: string,
  length: number,
  write: (record: Buffer, value: number) => void,
  read: (record: Buffer) => number,
): Codec<number> {
  return {
    name,
    length,
    encode(value) {
      const record = Buffer.alloc(length);
      write(record, value);
      return record;
    },
    decode(record) {
      if (record.length === length) return read(record);
      throw new Failure(`the peer's ${name} has ${record.length} bytes, not ${length}`);
    },
  };
}

export const SYSTEM_SIZE = numberCodec(
  'page or cache line size',
  4,
  (record, value) => record.writeUInt32BE(value),
  (record) => record.readUInt32BE(),
);

export const REPORT_COUNT = numberCodec(
  'report',
  8,
  (record, value) => record.writeBigUInt64BE(BigInt(value)),
  (record) => Number(record.readBigUInt64BE()),
);

export const REPORT_RATE = numberCodec(
  'report',
  8,
  (record, value) => record.writeDoubleBE(value),
  (record) => record.readDoubleBE(),
);
