// What a requester checks and does by itself, on every route.

import { QpType, WcStatus } from '../../base/constants.js';
import { Failure, UNREACHABLE } from './failure.js';
import { Right } from '../memory/grant.js';
import { MAX_MESSAGE_BYTES } from '../../base/limits.js';
import { OpClass } from './operations.js';
import type { QueuePair } from '../queues/queue-pair.js';
import { checkList } from './responder.js';
import { Flag, type SendRequest } from '../queues/send-queue.js';

/** Checks that the queue pair's type has the opcode (E-4), and then the length (E-3). */
export function checkRequest(qp: QueuePair, request: SendRequest): Failure | undefined {
  const { op } = request;
  const { bytes } = request.local;
  const plain =
    (op.types & (1 << qp.type)) !== 0 && bytes <= MAX_MESSAGE_BYTES && op.opClass <= OpClass.WRITE;
  return plain ? undefined : checkUnusual(qp, request);
}

function checkUnusual(qp: QueuePair, { op, local: { bytes } }: SendRequest): Failure | undefined {
  if ((op.types & (1 << qp.type)) === 0) {
    return new Failure(WcStatus.LOC_QP_OP_ERR, `a ${QpType[qp.type]} queue pair has no ${op.name}`);
  }
  if (bytes > MAX_MESSAGE_BYTES) {
    return new Failure(WcStatus.LOC_LEN_ERR, `${op.noun} of ${bytes} bytes; a message holds at most 2^31`);
  }
  if (op.isWordSized && bytes !== 8) {
    return new Failure(WcStatus.LOC_LEN_ERR, `${op.noun} whose sg_list totals ${bytes} bytes, not 8`);
  }
  if (op.opClass !== OpClass.LOCAL && qp.maxRdAtomic === 0) {
    return new Failure(WcStatus.LOC_QP_OP_ERR, `max_rd_atomic became 0 while this ${op.noun} was waiting`);
  }
  return undefined;
}

/** Checks the keys of a payload (E-1). Inline data needs none. */
export function checkGather(qp: QueuePair, request: SendRequest): Failure | undefined {
  return (request.flags & Flag.INLINE) === 0
    ? checkList(qp.keys, request.local, qp.pd, Right.GATHER)
    : undefined;
}

/** Checks the keys of the place for a read's or an atomic's answer (E-2). */
export function checkScatter(qp: QueuePair, request: SendRequest): Failure | undefined {
  return checkList(qp.keys, request.local, qp.pd, Right.SCATTER);
}

/** The keys were right, but the copy could not reach the requester's memory. */
export function localFault({ op }: SendRequest): Failure {
  return new Failure(WcStatus.LOC_PROT_ERR, `${op.noun} whose sg_list names ${UNREACHABLE}`);
}

/** Carries out a request that sends nothing (OP-7, E-5). */
export function runLocally(request: SendRequest): Failure | undefined {
  const reason = request.apply?.();
  request.apply = undefined;
  return reason === undefined ? undefined : new Failure(WcStatus.MW_BIND_ERR, reason);
}

/** How many PSNs a message uses (PK-1). */
export function packetsFor(bytes: number, mtuBytes: number): number {
  return bytes <= mtuBytes ? 1 : ((bytes - 1) >>> (31 - Math.clz32(mtuBytes))) + 1;
}

/** A Q_Key with the top bit set stands for the sender's own (UD-4). */
export function qkeyFor(qp: QueuePair, request: SendRequest): number {
  return request.remoteQkey < 0 ? qp.qkey : request.remoteQkey;
}
