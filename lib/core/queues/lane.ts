import { Access, QpState, WrOpcode } from '../../base/constants.js';
import { copies } from '../memory/copy-queue.js';
import { copyRows, fetchRows } from '../memory/copy-rows.js';
import { Right } from '../memory/grant.js';
import { isGone } from '../memory/memory.js';
import { Permit } from '../memory/permit.js';
import { Row } from '../memory/rows.js';
import { keepUntilChange, type Voidable } from '../memory/voiding.js';
import { OpClass, operation, OPERATIONS, type Operation } from '../rules/operations.js';
import type { Responder } from '../rules/responder.js';

/** What a lane needs of its own queue pair. */
export interface Requester extends Responder {
  readonly context: { readonly copyPolicy: number };
  readonly sq: { readonly maxSge: number; readonly maxInline: number };
  readonly forcedFlags: number;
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
  readonly first = new Row();
  /** No row has more bytes. Compared with a power of two, it is as good as the longest row. */
  longest = 0;
  /** Of the list that the rows were posted in. */
  listLength = 0;
  readonly forcedFlags: number;
  readonly maxInline: number;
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
    this.forcedFlags = requester.forcedFlags;
    this.maxInline = requester.sq.maxInline;
    const { keys, pd, receivePd } = responder;
    const remote = [Access.REMOTE_WRITE, Access.REMOTE_READ, Access.REMOTE_ATOMIC];
    this.target = new Permit(keys, receivePd, Right.SCATTER);
    this.targets = [this.target, ...remote.map((right) => new Permit(keys, pd, right))];
    this.local = this.gather = new Permit(requester.keys, requester.pd, Right.GATHER);
    this.scatter = new Permit(requester.keys, requester.pd, Right.SCATTER);
  }

  /** Carries out and completes up to so many of its rows, and returns how many. */
  abstract run(rows: number): number;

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

  /** Lets go of the ids of rows that were not run. */
  dropRows(count: number): void {
    for (let row = this.first, left = count | 0; left > 0; left--, row = row.next) row.id = undefined;
  }

  /** Asked last, once no user code can run before the copy. Whatever voids a permit voids the lane too. */
  protected get isStale(): boolean {
    return this.opcode === NO_OPCODE || isGone(this.local.memory.bytes);
  }

  protected move(count: number): void {
    const { op } = this;
    const local = this.local.memory;
    const target = this.target.memory;
    copies.usePolicy(this.requester.context.copyPolicy);
    if (op.fetches) fetchRows(op.copy, this.first, count, target, local);
    else copyRows(op.copy, this.first, count, target, local);
  }
}
