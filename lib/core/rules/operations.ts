import { Access, QpType, WcFlags, WcOpcode, WrOpcode } from '../../base/constants.js';
import { CopyOp } from '../memory/copy-queue.js';

/** How an operation moves bytes. Those from `READ` to `ATOMIC_WRITE` have an answer of their own. */
export const enum OpClass {
  SEND,
  WRITE,
  READ,
  ATOMIC,
  ATOMIC_WRITE,
  /** Changes a key, and sends nothing. */
  LOCAL,
}

/** One row of the opcode table (OP-1 to OP-8). */
export class Operation {
  readonly name: string;
  /** Bit `1 << type` for each queue pair type that has it. */
  readonly types: number;
  /** The `Access` bit that the responder must grant. */
  readonly right: number;
  readonly usesReceive: boolean;
  readonly invalidates: boolean;
  /** Its `sg_list` is written, not read. */
  readonly fetches: boolean;
  /** It works on one aligned 64-bit word. */
  readonly isWordSized: boolean;
  /** What the copy core does for it. */
  readonly copy: CopyOp;
  readonly swaps: boolean;
  /** The receiver's completion. */
  readonly receiveOpcode: WcOpcode;
  /** What `reason` calls it. */
  readonly noun: string;

  constructor(
    readonly opcode: WrOpcode,
    readonly opClass: OpClass,
    types: QpType[],
    readonly wcOpcode: WcOpcode,
    /** `WITH_IMM` or `WITH_INV`, if the last packet carries such a word. */
    readonly wcFlags: number = 0,
  ) {
    this.name = WrOpcode[opcode];
    this.types = types.reduce((bits: number, type) => bits | (1 << type), 0);
    this.right = [0, Access.REMOTE_WRITE, Access.REMOTE_READ, Access.REMOTE_ATOMIC, Access.REMOTE_WRITE, 0][
      opClass
    ];
    this.noun = ['send', 'write', 'read', 'atomic', 'atomic write', 'local request'][opClass];
    this.usesReceive = opClass === OpClass.SEND || wcFlags !== 0;
    this.invalidates = opcode === WrOpcode.SEND_WITH_INV;
    this.fetches = opClass === OpClass.READ || opClass === OpClass.ATOMIC;
    this.isWordSized = opClass === OpClass.ATOMIC || opClass === OpClass.ATOMIC_WRITE;
    this.swaps = opcode === WrOpcode.ATOMIC_CMP_AND_SWP;
    if (opClass === OpClass.ATOMIC) this.copy = this.swaps ? CopyOp.COMPARE_SWAP : CopyOp.FETCH_ADD;
    else this.copy = opClass === OpClass.SEND || opClass === OpClass.READ ? CopyOp.PLAIN : CopyOp.ORDERED;
    this.receiveOpcode = opClass === OpClass.WRITE ? WcOpcode.RECV_RDMA_WITH_IMM : WcOpcode.RECV;
  }
}

const { RC, UC, UD } = QpType;

const ROWS = [
  new Operation(WrOpcode.SEND, OpClass.SEND, [RC, UC, UD], WcOpcode.SEND),
  new Operation(WrOpcode.SEND_WITH_IMM, OpClass.SEND, [RC, UC, UD], WcOpcode.SEND, WcFlags.WITH_IMM),
  new Operation(WrOpcode.SEND_WITH_INV, OpClass.SEND, [RC], WcOpcode.SEND, WcFlags.WITH_INV),
  new Operation(WrOpcode.RDMA_WRITE, OpClass.WRITE, [RC, UC], WcOpcode.RDMA_WRITE),
  new Operation(WrOpcode.RDMA_WRITE_WITH_IMM, OpClass.WRITE, [RC, UC], WcOpcode.RDMA_WRITE, WcFlags.WITH_IMM),
  new Operation(WrOpcode.RDMA_READ, OpClass.READ, [RC], WcOpcode.RDMA_READ),
  new Operation(WrOpcode.ATOMIC_CMP_AND_SWP, OpClass.ATOMIC, [RC], WcOpcode.COMP_SWAP),
  new Operation(WrOpcode.ATOMIC_FETCH_AND_ADD, OpClass.ATOMIC, [RC], WcOpcode.FETCH_ADD),
  new Operation(WrOpcode.ATOMIC_WRITE, OpClass.ATOMIC_WRITE, [RC], WcOpcode.ATOMIC_WRITE),
  new Operation(WrOpcode.LOCAL_INV, OpClass.LOCAL, [RC, UC], WcOpcode.LOCAL_INV),
  new Operation(WrOpcode.BIND_MW, OpClass.LOCAL, [RC, UC], WcOpcode.BIND_MW),
  new Operation(WrOpcode.REG_MR, OpClass.LOCAL, [RC, UC], WcOpcode.REG_MR),
];

/** By `WrOpcode`. */
export const OPERATIONS = Array.from({ length: WrOpcode.REG_MR + 1 }, (_, opcode: WrOpcode) =>
  ROWS.find((row) => row.opcode === opcode),
);

export function operation(opcode: WrOpcode): Operation {
  const row = OPERATIONS[opcode];
  if (row === undefined) throw new RangeError(`no opcode ${opcode}`);
  return row;
}
