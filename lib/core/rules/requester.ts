// What a requester checks and does by itself, on every route.

import { QpType, WcStatus } from '../../base/constants.js';
import { copies } from '../memory/copy-queue.js';
import { Failure } from './failure.js';
import { Right } from '../memory/grant.js';
import { MAX_MESSAGE_BYTES } from '../../base/limits.js';
import { OpClass } from './operations.js';
import type { QueuePair } from '../queues/queue-pair.js';
import { appendList } from './responder.js';
import { Flag, type SendRequest } from '../queues/send-queue.js';

/** E-4, then E-3. */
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
  if (op.opClass === OpClass.ATOMIC && bytes !== 8) {
    return new Failure(WcStatus.LOC_LEN_ERR, `atomic whose sg_list totals ${bytes} bytes, not 8`);
  }
  if (op.opClass !== OpClass.LOCAL && qp.maxRdAtomic === 0) {
    return new Failure(WcStatus.LOC_QP_OP_ERR, `max_rd_atomic became 0 while this ${op.noun} was waiting`);
  }
  return undefined;
}

/** E-1. Appends part of the payload as the source of the open copy command. */
export function gather(qp: QueuePair, request: SendRequest, skip: number, take: number): Failure | undefined {
  if ((request.flags & Flag.INLINE) === 0)
    return appendList(qp.keys, request.local, qp.pd, Right.GATHER, skip, take);
  if (take > 0) copies.span(qp.sq.inlineMemory().slot, request.inlineOffset + skip, take);
  return undefined;
}

/** E-2. Appends where part of a read's or an atomic's answer goes. */
export function scatter(
  qp: QueuePair,
  request: SendRequest,
  skip: number,
  take: number,
): Failure | undefined {
  return appendList(qp.keys, request.local, qp.pd, Right.SCATTER, skip, take);
}

/** OP-7, E-5 */
export function runLocally(request: SendRequest): Failure | undefined {
  const reason = request.apply?.();
  request.apply = undefined;
  return reason === undefined ? undefined : new Failure(WcStatus.MW_BIND_ERR, reason);
}

/** PK-1 */
export function packetsFor(bytes: number, mtuBytes: number): number {
  return bytes <= mtuBytes ? 1 : ((bytes - 1) >>> (31 - Math.clz32(mtuBytes))) + 1;
}

/** UD-4 */
export function qkeyFor(qp: QueuePair, request: SendRequest): number {
  return request.remoteQkey < 0 ? qp.qkey : request.remoteQkey;
}
