// What a responder checks, written once for the loopback engine, a direct peer and the packet engine. The
// ranges that pass learn where their bytes lie.

import { Access, QpState, QpType, WcStatus } from '../../base/constants.js';
import type { DropCause } from '../counters.js';
import { hex } from '../../base/errors.js';
import { FAULTS, Failure, NEEDS_OWNER, refusal, UNREACHABLE, type Fault } from './failure.js';
import { isAtomicTarget, Right, type Grant } from '../memory/grant.js';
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

/** The same partition, with at least one full member (UD-5). */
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
  range: Range,
  pd: number,
  rights: number,
  use: string,
  fault?: Fault,
): Failure {
  if (keys.load !== undefined) return NEEDS_OWNER;
  const reason =
    keys.find(range.key)?.explain(range, pd, rights, use) ??
    `${use} with key ${hex(range.key)}, which no live region has`;
  return fault === undefined ? new Failure(WcStatus.LOC_PROT_ERR, reason) : refusal(fault, reason);
}

/** The first entry of a list that its key does not allow (MR-3, D-8). */
function firstRefused(keys: KeyTable, list: RangeList, pd: number, rights: number): Range | undefined {
  for (let range = list.first, left = list.count; left > 0; range = range.extend()) {
    if (keys.find(range.key)?.permits(range, pd, rights) !== true) return range;
    if (--left === 0) break;
  }
  return undefined;
}

/** Checks a list of the requester's own. */
export function checkList(keys: KeyTable, list: RangeList, pd: number, rights: number): Failure | undefined {
  const range = firstRefused(keys, list, pd, rights);
  return range && keyFailure(keys, range, pd, rights, rights & Access.LOCAL_WRITE ? 'scatter' : 'gather');
}

/** Checks a receive's keys (E-7), and then that it holds a message that reaches byte `end` (E-6). */
export function checkReceive(qp: Responder, receive: RangeList, end: number): Failure | undefined {
  const range = firstRefused(qp.keys, receive, qp.receivePd, Right.SCATTER);
  return range === undefined && end <= receive.bytes ? undefined : refuseReceive(qp, receive, range, end);
}

function refuseReceive(qp: Responder, receive: RangeList, range: Range | undefined, end: number): Failure {
  return throughReceive(
    range
      ? keyFailure(qp.keys, range, qp.receivePd, Right.SCATTER, 'receive', FAULTS.badReceive)
      : tooLong(receive, end),
  );
}

/** The keys were right, but the copy could not reach the responder's memory. */
export function responderFault(op: Operation): Failure {
  if (op.opClass === OpClass.SEND)
    return throughReceive(refusal(FAULTS.badReceive, `receive into ${UNREACHABLE}`));
  return refusal(FAULTS.badKey, `${op.noun} on ${UNREACHABLE}`);
}

function tooLong(receive: RangeList, end: number): Failure {
  return refusal(FAULTS.tooLong, `send of at least ${end} bytes into a ${receive.bytes}-byte receive`);
}

export function throughReceive(failure: Failure): Failure {
  if (failure !== NEEDS_OWNER) failure.usesReceive = true;
  return failure;
}

/** Checks the operation against `qp_access_flags` (E-10). */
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
  if (!op.isWordSized || (remote.addr & 7) === 0) return undefined;
  return refusal(FAULTS.badFetch, `${op.noun} at ${hex(remote.addr)}, which is not a multiple of 8`);
}

/** Checks the whole remote range of a request (E-8). An empty one needs no key (WR-12). */
export function checkRemote(qp: Responder, op: Operation, remote: Range): Failure | undefined {
  if (remote.length === 0) return undefined;
  const rights = op.right | Right.VALID;
  const grant = qp.keys.find(remote.key);
  if (grant === undefined || grant.startTop !== remote.addrTop || !grant.permits(remote, qp.pd, rights))
    return keyFailure(qp.keys, remote, qp.pd, rights, op.noun, FAULTS.badKey);
  if (grant.boundBy !== undefined && grant.boundBy !== qp) return boundElsewhere(op, grant);
  return op.isWordSized && !isAtomicTarget(remote) ? unalignedInHost() : undefined;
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
