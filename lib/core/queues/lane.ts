import { Access, QpState, WrOpcode } from '../../base/constants.js';
import { copies, CopyOp } from '../memory/copy-queue.js';
import { copyRows, runAtomicRows } from '../memory/copy-rows.js';
import { Right } from '../memory/grant.js';
import { Permit } from '../memory/permit.js';
import { Rows } from '../memory/rows.js';
import { keepUntilChange, type Voidable } from '../memory/voiding.js';
import { OpClass, operation, OPERATIONS, type Operation } from '../rules/operations.js';
import type { Responder } from '../rules/responder.js';

/** What a lane needs of its own queue pair. */
export interface Requester extends Responder {
  readonly context: { readonly copyPolicy: number };
  readonly sq: { readonly maxSge: number };
}

const NO_OPCODE = -1;

/**
 * Runs requests as they are posted, if one with their opcode has passed the full checks since the last change and permits
 * cover their ranges. A lane refuses nothing: whatever it is unsure of, it leaves untouched for the engine.
 */
export abstract class Lane implements Voidable {
  /** What it is set to, and the permits for that. */
  opcode: number = NO_OPCODE;
  op: Operation = operation(WrOpcode.SEND);
  local: Permit;
  target: Permit;
  readonly rows = new Rows();
  /** By `OpClass`. */
  private readonly targets: Permit[];
  private readonly gather: Permit;
  private readonly scatter: Permit;
  /** One bit for each that has passed. */
  private opcodes = 0;
  private isKept = false;

  constructor(
    private readonly requester: Requester,
    readonly responder: Responder,
  ) {
    const { keys, pd, receivePd } = responder;
    const remote = [Access.REMOTE_WRITE, Access.REMOTE_READ, Access.REMOTE_ATOMIC];
    this.target = new Permit(keys, receivePd, Right.SCATTER);
    this.targets = [this.target, ...remote.map((right) => new Permit(keys, pd, right))];
    this.local = this.gather = new Permit(requester.keys, requester.pd, Right.GATHER);
    this.scatter = new Permit(requester.keys, requester.pd, Right.SCATTER);
  }

  /** Carries out and completes the first of its rows, and returns how many. */
  abstract run(): number;

  /** The engine has carried out a request of this kind. */
  learn(op: Operation): void {
    const { requester } = this;
    if (op.opClass > OpClass.ATOMIC || op.invalidates || requester.state !== QpState.RTS) return;
    if (requester.mtuBytes !== this.responder.mtuBytes || requester.sq.maxSge === 0) return;
    if (!this.isKept) keepUntilChange(this);
    this.isKept = true;
    this.opcodes |= 1 << op.opcode;
  }

  switchTo(opcode: number): boolean {
    const op = OPERATIONS[opcode];
    if (op === undefined || (this.opcodes & (1 << opcode)) === 0) return false;
    this.opcode = op.opcode;
    this.op = op;
    this.local = op.fetches ? this.scatter : this.gather;
    this.target = this.targets[op.opClass];
    return true;
  }

  forget(): void {
    this.opcodes = 0;
    this.opcode = NO_OPCODE;
  }

  void(): void {
    this.forget();
    this.isKept = false;
  }

  protected get mayMove(): boolean {
    return this.rows.count !== 0 && this.opcode !== NO_OPCODE && this.local.isValid && this.target.isValid;
  }

  protected move(): void {
    const { op, rows } = this;
    const local = this.local.memory;
    const target = this.target.memory;
    copies.usePolicy(this.requester.context.copyPolicy);
    if (op.opClass === OpClass.ATOMIC) runAtomicRows(op.atomic, rows, target, local);
    else if (op.opClass === OpClass.READ) copyRows(CopyOp.PLAIN, rows, local, target, true);
    else copyRows(op.opClass === OpClass.SEND ? CopyOp.PLAIN : CopyOp.ORDERED, rows, target, local, false);
  }
}
