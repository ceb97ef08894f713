// One request between two queue pairs whose memory is both in reach: within a thread, or at a direct peer.

import { WcStatus } from '../../base/constants.js';
import { CopyFault, CopyOp } from '../../core/memory/copy-queue.js';
import { copyBetween, runAtomic } from '../../core/memory/copy.js';
import type { Range } from '../../core/memory/range.js';
import { receiveSummary, type QueuePair } from '../../core/queues/queue-pair.js';
import type { ReceiveSource } from '../../core/queues/receive-ring.js';
import { Flag, type SendRequest } from '../../core/queues/send-queue.js';
import { Failure, FAULTS, NEEDS_OWNER, NO_RECEIVE, refusal } from '../../core/rules/failure.js';
import { OpClass } from '../../core/rules/operations.js';
import { checkGather, checkScatter, localFault, packetsFor } from '../../core/rules/requester.js';
import {
  checkAllowed,
  checkFetch,
  checkReceive,
  checkRemote,
  responderFault,
  throughReceive,
  type Responder,
} from '../../core/rules/responder.js';

/**
 * Makes both sides' checks in the order of E-17. It changes neither queue pair and takes no receive, but the ranges of
 * the request and of `receives.oldest` then know their places. `receives` is undefined if out of our reach.
 */
export function checkTransfer(
  qp: QueuePair,
  request: SendRequest,
  peer: Responder,
  receives: ReceiveSource | undefined,
): Failure | undefined {
  const { op } = request;
  if (op.opClass > OpClass.WRITE) return checkReadOrAtomic(qp, request, peer);
  const failure = checkGather(qp, request) ?? checkMtu(qp, request, peer);
  if (failure !== undefined) return failure;
  if (op.opClass === OpClass.WRITE) return checkAllowed(peer, op) ?? checkWrite(qp, request, peer, receives);
  if (receives === undefined) return NEEDS_OWNER;
  return receives.peek() ? checkReceive(peer, receives.oldest, request.local.bytes) : NO_RECEIVE;
}

export function summaryOf({ op, flags }: SendRequest): number {
  return receiveSummary(op, (flags & Flag.SOLICITED) !== 0);
}

/** The range at the responder that a checked request touches. */
export function targetOf(request: SendRequest, receives: ReceiveSource | undefined): Range {
  return request.op.opClass === OpClass.SEND && receives !== undefined
    ? receives.oldest.first
    : request.remote;
}

/** Moves `take` bytes of a checked request, from `skip` on. */
export function moveBytes(
  qp: QueuePair,
  request: SendRequest,
  peer: Responder,
  target: Range,
  skip: number,
  take: number,
): Failure | undefined {
  const { op } = request;
  if (op.fetches) return fetchBytes(qp, request, peer, skip, take);
  const fault = copyBetween(op.copy, target, skip, request.local.first, skip, take);
  if (fault === CopyFault.NONE) return undefined;
  return fault === CopyFault.SOURCE ? localFault(request) : responderFault(op);
}

/** A request has been carried out. It uses the PSNs that its packets would have (QP-6). */
export function countLoopback(qp: QueuePair, bytes: number): void {
  qp.context.counters.loopback_messages++;
  qp.sendPsn = (qp.sendPsn + packetsFor(bytes, qp.mtuBytes)) | 0;
}

function checkWrite(
  qp: QueuePair,
  { op, remote }: SendRequest,
  peer: Responder,
  receives: ReceiveSource | undefined,
): Failure | undefined {
  const failure = checkRemote(peer, op, remote);
  // Packets would meet the receive with the last of them, so only a lone one meets it before its key.
  if (!op.usesReceive || (failure !== undefined && remote.length > qp.mtuBytes)) return failure;
  if (receives === undefined) return NEEDS_OWNER;
  return receives.peek() ? failure && throughReceive(failure) : NO_RECEIVE;
}

function checkReadOrAtomic(qp: QueuePair, request: SendRequest, peer: Responder): Failure | undefined {
  const { op, remote } = request;
  return (
    (op.fetches ? undefined : checkGather(qp, request)) ??
    checkAllowed(peer, op) ??
    checkFetch(peer, op, remote, 0) ??
    checkRemote(peer, op, remote)
  );
}

/** The local side of a read or an atomic is checked only when the answer comes (E-2). */
function fetchBytes(
  qp: QueuePair,
  request: SendRequest,
  peer: Responder,
  skip: number,
  take: number,
): Failure | undefined {
  const { op, local, remote } = request;
  const failure = checkMtu(qp, request, peer) ?? checkScatter(qp, request);
  let fault = CopyFault.NONE;
  if (op.opClass === OpClass.ATOMIC)
    fault = runAtomic(op.copy, remote, failure ? undefined : local.first, request);
  else if (failure === undefined) fault = copyBetween(CopyOp.PLAIN, local.first, skip, remote, skip, take);
  if (fault === CopyFault.NONE) return failure;
  return fault === CopyFault.SOURCE ? responderFault(op) : localFault(request);
}

/** E-12, E-16: what packets would make of two ends that disagree. */
function checkMtu(qp: QueuePair, request: SendRequest, peer: Responder): Failure | undefined {
  return qp.mtuBytes === peer.mtuBytes ? undefined : mismatchedMtu(qp, request, peer);
}

function mismatchedMtu(qp: QueuePair, { op, local }: SendRequest, peer: Responder): Failure | undefined {
  if (local.bytes <= Math.min(qp.mtuBytes, peer.mtuBytes)) return undefined;
  const reason = `${op.noun} of ${local.bytes} bytes, with path_mtu ${qp.mtuBytes} here and ${peer.mtuBytes} at the peer`;
  if (op.opClass === OpClass.READ) return new Failure(WcStatus.LOC_LEN_ERR, reason);
  return refusal(FAULTS.badSize, reason);
}
