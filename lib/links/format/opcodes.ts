import { QpType, WcFlags, WrOpcode } from '../../base/constants.js';
import { OpClass, operation, OPERATIONS, type Operation } from '../../core/rules/operations.js';

/** Which headers follow the BTH, in this order, and what else an opcode says of its packet. */
export const enum Has {
  DETH = 1,
  RETH = 2,
  ATOMIC_ETH = 4,
  AETH = 8,
  ATOMIC_ACK_ETH = 16,
  /** Immediate data, or the key to invalidate. */
  IMMEDIATE = 32,
  PAYLOAD = 64,
  FIRST = 128,
  LAST = 256,
  ONLY = FIRST | LAST,
  RESPONSE = 512,
}

export const BTH_BYTES = 12;
export const ICRC_BYTES = 4;

const HEADER_BYTES: [Has, number][] = [
  [Has.DETH, 8],
  [Has.RETH, 16],
  [Has.ATOMIC_ETH, 28],
  [Has.AETH, 4],
  [Has.ATOMIC_ACK_ETH, 8],
  [Has.IMMEDIATE, 4],
];

export class PacketKind {
  readonly headerBytes: number;

  /** `op` is what the packet shows of its message: only a last packet tells of immediate data. */
  constructor(
    readonly opcode: number,
    readonly type: QpType,
    readonly op: Operation,
    readonly bits: number,
  ) {
    this.headerBytes = HEADER_BYTES.reduce(
      (sum, [header, bytes]) => (bits & header ? sum + bytes : sum),
      BTH_BYTES,
    );
  }
}

const { SEND, SEND_WITH_IMM, SEND_WITH_INV, RDMA_WRITE, RDMA_WRITE_WITH_IMM, RDMA_READ } = WrOpcode;
const { ATOMIC_CMP_AND_SWP, ATOMIC_FETCH_AND_ADD, ATOMIC_WRITE } = WrOpcode;
const { RC, UC, UD } = QpType;

/** By the low five bits of the opcode. The top three name the transport. */
const ROWS: [code: number, WrOpcode, bits: number, QpType[]][] = [
  [0x00, SEND, Has.PAYLOAD | Has.FIRST, [RC, UC]],
  [0x01, SEND, Has.PAYLOAD, [RC, UC]],
  [0x02, SEND, Has.PAYLOAD | Has.LAST, [RC, UC]],
  [0x03, SEND_WITH_IMM, Has.PAYLOAD | Has.LAST | Has.IMMEDIATE, [RC, UC]],
  [0x04, SEND, Has.PAYLOAD | Has.ONLY, [RC, UC, UD]],
  [0x05, SEND_WITH_IMM, Has.PAYLOAD | Has.ONLY | Has.IMMEDIATE, [RC, UC, UD]],
  [0x06, RDMA_WRITE, Has.PAYLOAD | Has.FIRST | Has.RETH, [RC, UC]],
  [0x07, RDMA_WRITE, Has.PAYLOAD, [RC, UC]],
  [0x08, RDMA_WRITE, Has.PAYLOAD | Has.LAST, [RC, UC]],
  [0x09, RDMA_WRITE_WITH_IMM, Has.PAYLOAD | Has.LAST | Has.IMMEDIATE, [RC, UC]],
  [0x0a, RDMA_WRITE, Has.PAYLOAD | Has.ONLY | Has.RETH, [RC, UC]],
  [0x0b, RDMA_WRITE_WITH_IMM, Has.PAYLOAD | Has.ONLY | Has.RETH | Has.IMMEDIATE, [RC, UC]],
  [0x0c, RDMA_READ, Has.ONLY | Has.RETH, [RC]],
  [0x0d, RDMA_READ, Has.RESPONSE | Has.PAYLOAD | Has.FIRST | Has.AETH, [RC]],
  [0x0e, RDMA_READ, Has.RESPONSE | Has.PAYLOAD, [RC]],
  [0x0f, RDMA_READ, Has.RESPONSE | Has.PAYLOAD | Has.LAST | Has.AETH, [RC]],
  [0x10, RDMA_READ, Has.RESPONSE | Has.PAYLOAD | Has.ONLY | Has.AETH, [RC]],
  [0x11, SEND, Has.RESPONSE | Has.ONLY | Has.AETH, [RC]],
  [0x12, ATOMIC_FETCH_AND_ADD, Has.RESPONSE | Has.ONLY | Has.AETH | Has.ATOMIC_ACK_ETH, [RC]],
  [0x13, ATOMIC_CMP_AND_SWP, Has.ONLY | Has.ATOMIC_ETH, [RC]],
  [0x14, ATOMIC_FETCH_AND_ADD, Has.ONLY | Has.ATOMIC_ETH, [RC]],
  [0x16, SEND_WITH_INV, Has.PAYLOAD | Has.LAST | Has.IMMEDIATE, [RC]],
  [0x17, SEND_WITH_INV, Has.PAYLOAD | Has.ONLY | Has.IMMEDIATE, [RC]],
  [0x1d, ATOMIC_WRITE, Has.PAYLOAD | Has.ONLY | Has.RETH, [RC]],
];

const TRANSPORT_BITS = { [RC]: 0x00, [UC]: 0x20, [UD]: 0x60 };

const ALL = ROWS.flatMap(([code, opcode, bits, types]) =>
  types.map(
    (type) =>
      new PacketKind(
        TRANSPORT_BITS[type] | code,
        type,
        operation(opcode),
        type === UD ? bits | Has.DETH : bits,
      ),
  ),
);

/** Stands for every RC opcode that we do not know, which is a fault rather than a drop (E-10). */
export const UNKNOWN_RC = new PacketKind(0x1f, RC, operation(SEND), Has.PAYLOAD);

/** By opcode. */
export const KINDS = Array.from(
  { length: 256 },
  (_, opcode) => ALL.find((kind) => kind.opcode === opcode) ?? (opcode < 0x20 ? UNKNOWN_RC : undefined),
);

function kindOf(opcode: number): PacketKind {
  return KINDS[opcode] ?? UNKNOWN_RC;
}

export const ACKNOWLEDGE = kindOf(0x11);
export const ATOMIC_ACKNOWLEDGE = kindOf(0x12);

/** The index, in the lists below, of a packet at this place in its message. */
export function place(first: boolean, last: boolean): number {
  return (first ? 1 : 0) | (last ? 2 : 0);
}

const PLACES = [0, Has.FIRST, Has.LAST, Has.ONLY];

/** By `place`. */
export const READ_RESPONSES = [0x0e, 0x0d, 0x0f, 0x10].map(kindOf);

/** The request packets of one transport, by `WrOpcode` * 4 + `place`. */
function requestsOf(type: QpType): PacketKind[] {
  return Array.from({ length: (ATOMIC_WRITE + 1) * 4 }, (_, index) => {
    const whole = OPERATIONS[index >> 2];
    if (whole === undefined) return UNKNOWN_RC;
    const position = PLACES[index & 3];
    const hidesEnding = !(position & Has.LAST) && whole.wcFlags & (WcFlags.WITH_IMM | WcFlags.WITH_INV);
    const shown = hidesEnding ? operation(whole.opClass === OpClass.SEND ? SEND : RDMA_WRITE) : whole;
    const fits = (kind: PacketKind): boolean =>
      kind.type === type && kind.op === shown && (kind.bits & (Has.ONLY | Has.RESPONSE)) === position;
    return ALL.find(fits) ?? UNKNOWN_RC;
  });
}

export const REQUESTS = { [RC]: requestsOf(RC), [UC]: requestsOf(UC), [UD]: requestsOf(UD) };
