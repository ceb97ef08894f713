// RoCEv2 transport headers, written apart from the product's own so that each checks the other.

const NAMES = `SEND_FIRST SEND_MIDDLE SEND_LAST SEND_LAST_IMM SEND_ONLY SEND_ONLY_IMM
  WRITE_FIRST WRITE_MIDDLE WRITE_LAST WRITE_LAST_IMM WRITE_ONLY WRITE_ONLY_IMM
  READ READ_FIRST READ_MIDDLE READ_LAST READ_ONLY ACK ATOMIC_ACK COMPARE_SWAP FETCH_ADD
  RESERVED SEND_LAST_INV SEND_ONLY_INV`.split(/\s+/);

/** The RC opcodes. Add `UC` or `UD` for those transports. `READ` is the request; `READ_*` are its responses. */
export const Op = Object.fromEntries(NAMES.map((name, code) => [name, code]));
export const UC = 0x20;
export const UD = 0x60;

/** AETH syndromes. An ACK adds its credit code, and an RNR NAK its timer. */
export const Aeth = {
  NO_CREDITS: 0x1f,
  RNR: 0x20,
  SEQUENCE: 0x60,
  INVALID: 0x61,
  ACCESS: 0x62,
  OPERATION: 0x63,
};

/** The fields after the BTH, with their sizes. Those of 8 bytes are bigints. */
function layoutOf(opcode) {
  const name = NAMES[opcode & 0x1f] ?? '';
  return Object.entries({
    ...((opcode & 0xe0) === UD && { qkey: 4, srcQp: 4 }),
    ...(/^(WRITE_FIRST|WRITE_ONLY|READ$)/.test(name) && { va: 8, rkey: 4, length: 4 }),
    ...(/SWAP|ADD/.test(name) && { va: 8, rkey: 4, value: 8, compare: 8 }),
    ...(/ACK|READ_[FLO]/.test(name) && { syndrome: 1, msn: 3 }),
    ...(name === 'ATOMIC_ACK' && { value: 8 }),
    ...(/IMM|INV/.test(name) && { imm: 4 }),
  });
}

function bigEndian(value, size) {
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64BE(BigInt.asUintN(64, BigInt(value)));
  return bytes.subarray(8 - size);
}

/** From the BTH to the padding. */
export function encode(packet) {
  const { opcode, payload = Buffer.alloc(0), pkey = 0xffff, version = 0 } = packet;
  const padding = -payload.length & 3;
  const flags = (packet.solicited ? 0x80 : 0) | (packet.migReq ? 0x40 : 0) | (padding << 4) | version;
  return Buffer.concat([
    Buffer.of(opcode, flags, pkey >> 8, pkey, 0),
    bigEndian(packet.destQp, 3),
    Buffer.of(packet.ackReq ? 0x80 : 0),
    bigEndian(packet.psn, 3),
    ...layoutOf(opcode).map(([name, size]) => bigEndian(packet[name] ?? 0, size)),
    payload,
    Buffer.alloc(padding),
  ]);
}

export function decode(bytes) {
  const packet = {
    opcode: bytes[0],
    solicited: bytes[1] >= 0x80,
    migReq: (bytes[1] & 0x40) !== 0,
    version: bytes[1] & 15,
    pkey: bytes.readUInt16BE(2),
    destQp: bytes.readUIntBE(5, 3),
    ackReq: bytes[8] >= 0x80,
    psn: bytes.readUIntBE(9, 3),
  };
  let at = 12;
  for (const [name, size] of layoutOf(packet.opcode)) {
    packet[name] = size === 8 ? bytes.readBigUInt64BE(at) : bytes.readUIntBE(at, size);
    at += size;
  }
  const end = bytes.length - ((bytes[1] >> 4) & 3);
  return { ...packet, payload: Buffer.from(bytes.subarray(at, end)), padding: [...bytes.subarray(end)] };
}

/** Bytes that differ from one packet to the next, and from one `salt` to another. */
export function pattern(length, salt = 0) {
  return Buffer.from(Array.from({ length }, (_, at) => 1 + ((at + 37 * salt) % 251)));
}
