// What a responder checks, written once for the loopback engine, a direct peer and the packet engine. The
// `append` functions add the checked bytes to the open copy command.

import { Access, QpState, QpType, WcStatus } from '../../base/constants.js';
import type { DropCause } from '../counters.js';
import { hex } from '../../base/errors.js';
import { FAULTS, Failure, NEEDS_OWNER, refusal, type Fault } from './failure.js';
import { Right, type Grant } from '../memory/grant.js';
import type { KeyTable } from '../memory/keys.js';
import { OpClass, type Operation } from './operations.js';
import type { Range, RangeList } from '../memory/range.js';
import type { ReceiveRing } from '../queues/receive-ring.js';

/** What a requester needs to know of a queue pair. For a direct peer it is a copy of what the owner shows. */
export class Responder {
  state = QpState.RESET;
  access = 0;
  pkey = 0;
  peerQpn = 0;
  maxDestRdAtomic = 0;
  minRnrTimer = 0;
  mtuBytes = 0;

  constructor(
    readonly qpn: number,
    readonly type: QpType,
    readonly keys: KeyTable,
    readonly pd: number,
    readonly receivePd: number,
  ) {}
}

const { RTR, ERR } = QpState;

export function receivesIn(state: QpState): boolean {
  return state >= RTR && state !== ERR;
}

/** UD-5 */
export function pkeysMatch(a: number, b: number): boolean {
  return ((a ^ b) & 0x7fff) === 0 && (a & 0x7fff) !== 0 && ((a | b) & 0x8000) !== 0;
}

/** Why a queue pair would drop a packet of this type and P_Key unseen, if it would (E-15, U-2). */
export function dropCause(qp: Responder, type: QpType, pkey: number): DropCause | undefined {
  if (qp.type !== type) return 'drop_wrong_type';
  if (!receivesIn(qp.state)) return 'drop_wrong_state';
  return pkeysMatch(qp.pkey, pkey) ? undefined : 'drop_pkey';
}

/** What a requester on the same host can say of a peer that does not answer. */
export function explainDrop(peer: Responder, cause: DropCause, ring: ReceiveRing, psn: number): string {
  const subject = `peer QP ${peer.qpn}`;
  if (cause === 'drop_wrong_type') return `${subject} is ${QpType[peer.type]}`;
  if (cause === 'drop_wrong_state') return `${subject} is in ${QpState[peer.state]}`;
  if (cause === 'drop_pkey') return `${subject} has P_Key ${hex(peer.pkey)}, which ours does not match`;
  if (cause === 'drop_sequence') return `${subject} expects PSN ${ring.expectedPsn}, not ${psn & 0xffffff}`;
  return `${subject} is connected to another queue pair`;
}

function keyFailure(
  keys: KeyTable,
  grant: Grant | undefined,
  range: Range,
  pd: number,
  rights: number,
  use: string,
  fault: Fault | undefined,
): Failure {
  if (keys.load !== undefined) return NEEDS_OWNER;
  const reason =
    grant?.explain(range, pd, rights, use) ?? `${use} with key ${hex(range.key)}, which no live region has`;
  return fault === undefined ? new Failure(WcStatus.LOC_PROT_ERR, reason) : refusal(fault, reason);
}

/** Checks a whole list (MR-3, D-8) and appends `take` of its bytes from `skip` on. */
export function appendList(
  keys: KeyTable,
  list: RangeList,
  pd: number,
  rights: number,
  skip: number,
  take: number,
  fault?: Fault,
): Failure | undefined {
  let before = skip;
  let wanted = take;
  for (
    let range: Range | undefined = list.first, left = list.count;
    left > 0 && range;
    range = range.next, left--
  ) {
    const grant = keys.find(range.key);
    if (grant === undefined || !grant.permits(range, pd, rights)) {
      const use = fault ? 'receive' : rights & Access.LOCAL_WRITE ? 'scatter' : 'gather';
      return keyFailure(keys, grant, range, pd, rights, use, fault);
    }
    if (before >= range.length) before -= range.length;
    else if (wanted > 0) {
      const part = Math.min(wanted, range.length - before);
      grant.append(range, before, part);
      wanted -= part;
      before = 0;
    }
  }
  return undefined;
}

/** E-7, then E-6. The message is known to reach byte `end`. */
export function appendReceive(
  qp: Responder,
  receive: RangeList,
  skip: number,
  take: number,
  end: number,
): Failure | undefined {
  const failure =
    appendList(qp.keys, receive, qp.receivePd, Right.SCATTER, skip, take, FAULTS.badReceive) ??
    (end > receive.bytes ? tooLong(receive, end) : undefined);
  return failure && throughReceive(failure);
}

function tooLong(receive: RangeList, end: number): Failure {
  return refusal(FAULTS.tooLong, `send of at least ${end} bytes into a ${receive.bytes}-byte receive`);
}

export function throughReceive(failure: Failure): Failure {
  if (failure !== NEEDS_OWNER) failure.usesReceive = true;
  return failure;
}

/** E-10 */
export function checkAllowed(qp: Responder, op: Operation): Failure | undefined {
  return (qp.access & op.right) === op.right ? undefined : notAllowed(qp, op);
}

function notAllowed(qp: Responder, op: Operation): Failure {
  return refusal(
    FAULTS.notAllowed,
    `${op.noun} on QP ${qp.qpn}, whose qp_access_flags lack ${Access[op.right]}`,
  );
}

/** E-11, with `pending` reads and atomics not yet answered. */
export function checkFetch(
  qp: Responder,
  op: Operation,
  remote: Range,
  pending: number,
): Failure | undefined {
  if (pending >= qp.maxDestRdAtomic) {
    const limit = `max_dest_rd_atomic of ${qp.maxDestRdAtomic}`;
    return refusal(FAULTS.badFetch, `more reads and atomics at once than QP ${qp.qpn}'s ${limit}`);
  }
  if (op.opClass !== OpClass.ATOMIC || (remote.addr & 7) === 0) return undefined;
  return refusal(FAULTS.badFetch, `atomic at ${hex(remote.addr)}, which is not a multiple of 8`);
}

/** E-8. Checks the whole remote range and appends `take` of its bytes from `skip` on. */
export function appendRemote(
  qp: Responder,
  op: Operation,
  remote: Range,
  skip: number,
  take: number,
): Failure | undefined {
  if (remote.length === 0) return undefined; // WR-12
  const rights = op.right | Right.VALID;
  const grant = qp.keys.find(remote.key);
  if (grant === undefined || !grant.permits(remote, qp.pd, rights)) {
    return keyFailure(qp.keys, grant, remote, qp.pd, rights, op.noun, FAULTS.badKey);
  }
  if (grant.boundBy !== undefined && grant.boundBy !== qp) return boundElsewhere(op, grant);
  if (op.opClass === OpClass.ATOMIC && !grant.isAtomicTarget(remote)) return unalignedInHost();
  if (take > 0) grant.append(remote, skip, take);
  return undefined;
}

function boundElsewhere(op: Operation, grant: Grant): Failure {
  return refusal(
    FAULTS.badKey,
    `${op.noun} with key ${hex(grant.key)}, a window that another queue pair bound`,
  );
}

function unalignedInHost(): Failure {
  return refusal(FAULTS.badFetch, 'atomic on bytes that are not 8-byte aligned in host memory');
}
