import { badArgument } from '../../base/errors.js';
import type { AtomicOperands } from '../../core/memory/rows.js';
import type { Operation } from '../../core/rules/operations.js';

/** Any work request, before it has been checked. */
export interface UncheckedWr {
  wr_id?: unknown;
  opcode?: unknown;
  send_flags?: unknown;
  sg_list?: unknown;
  remote_addr?: unknown;
  rkey?: unknown;
  imm_data?: unknown;
  invalidate_rkey?: unknown;
  compare_add?: unknown;
  swap?: unknown;
  ah?: unknown;
  remote_qpn?: unknown;
  remote_qkey?: unknown;
}

const operand = new BigInt64Array(1);
/** The low and the high half of the operand last read. */
const halves = new Int32Array(operand.buffer);

export function isOperand(value: unknown): value is number | bigint {
  return typeof value === 'bigint'
    ? value >= -0x8000000000000000n && value <= 0xffffffffffffffffn
    : Number.isSafeInteger(value);
}

/** A negative one counts modulo 2^64, so that adding -1 subtracts. */
export function readOperand(name: string, value: unknown): void {
  if (!isOperand(value))
    throw badArgument(name, value, 'a 64-bit integer: a bigint, or a number that is exact');
  if (typeof value === 'bigint') operand[0] = value;
  else {
    halves[0] = value;
    halves[1] = Math.floor(value / 2 ** 32);
  }
}

export function readOperands(op: Operation, compareAdd: unknown, swap: unknown, into: AtomicOperands): void {
  readOperand('compare_add', compareAdd);
  into.compareAddLow = halves[0];
  into.compareAddHigh = halves[1];
  if (!op.swaps) return;
  readOperand('swap', swap);
  into.swapLow = halves[0];
  into.swapHigh = halves[1];
}
