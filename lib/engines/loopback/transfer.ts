import { WcStatus, WrOpcode } from '../../base/constants.js';
import { copies, CopyOp } from '../../core/memory/copy-queue.js';
import { Failure, FAULTS, NEEDS_OWNER, NO_RECEIVE, refusal } from '../../core/rules/failure.js';
import { OpClass } from '../../core/rules/operations.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { RangeList } from '../../core/memory/range.js';
import type { ReceiveRing } from '../../core/queues/receive-ring.js';
import { gather, packetsFor, scatter } from '../../core/rules/requester.js';
import {
  appendReceive,
  appendRemote,
  checkAllowed,
  checkFetch,
  throughReceive,
  type Responder,
} from '../../core/rules/responder.js';
import type { SendRequest } from '../../core/queues/send-queue.js';

const receive = new RangeList();

/**
 * Makes both sides' checks in the order of E-17 and queues the one copy, for `take` bytes of the message from
 * `skip` on. It changes neither queue pair, and takes no receive. `receives` is undefined if out of our reach.
 */
export function transfer(
  qp: QueuePair,
  request: SendRequest,
  peer: Responder,
  receives: ReceiveRing | undefined,
  skip: number,
  take: number,
): Failure | undefined {
  const { op, remote } = request;
  copies.begin();
  if (op.opClass > OpClass.WRITE) return fetch(qp, request, peer, skip, take);
  let failure = gather(qp, request, skip, take) ?? checkMtu(qp, request, peer) ?? checkAllowed(peer, op);
  if (failure !== undefined) return failure;
  copies.beginTargets();

  if (op.opClass === OpClass.SEND) {
    failure = findReceive(receives) ?? appendReceive(peer, receive, skip, take, request.local.bytes);
    if (failure === undefined && take > 0) copies.commit(CopyOp.PLAIN, take);
    return failure;
  }
  failure = appendRemote(peer, op, remote, skip, take);
  if (op.usesReceive) {
    // Packets would meet the receive with the last of them, so only a lone one meets it before its key.
    if (failure === undefined) failure = findReceive(receives);
    else if (remote.length <= qp.mtuBytes) failure = findReceive(receives) ?? throughReceive(failure);
  }
  if (failure === undefined && take > 0) copies.commit(CopyOp.ORDERED, take);
  return failure;
}

/** A request has been carried out. It uses the PSNs that its packets would have (QP-6). */
export function countLoopback(qp: QueuePair, request: SendRequest): void {
  qp.context.counters.loopback_messages++;
  qp.sendPsn = (qp.sendPsn + packetsFor(request.local.bytes, qp.mtuBytes)) | 0;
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

function findReceive(receives: ReceiveRing | undefined): Failure | undefined {
  if (receives === undefined) return NEEDS_OWNER;
  return receives.peek(receive) ? undefined : NO_RECEIVE;
}

function fetch(
  qp: QueuePair,
  request: SendRequest,
  peer: Responder,
  skip: number,
  take: number,
): Failure | undefined {
  const { op, remote } = request;
  const refused =
    checkAllowed(peer, op) ?? checkFetch(peer, op, remote, 0) ?? appendRemote(peer, op, remote, skip, take);
  if (refused !== undefined) return refused;
  copies.beginTargets();
  const failure = checkMtu(qp, request, peer) ?? scatter(qp, request, skip, take);
  if (op.opClass === OpClass.ATOMIC) {
    if (failure !== undefined) copies.dropTargets(); // it runs all the same (E-2)
    copies.commitAtomic(
      op.opcode === WrOpcode.ATOMIC_CMP_AND_SWP ? CopyOp.COMPARE_SWAP : CopyOp.FETCH_ADD,
      request,
    );
  } else if (failure === undefined && take > 0) copies.commit(CopyOp.PLAIN, take);
  return failure;
}
