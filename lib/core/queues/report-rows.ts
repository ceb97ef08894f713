// Completes requests and receives that have succeeded as rows. Their completion queue has room.

import type { Row } from '../memory/rows.js';
import { packetsFor } from '../rules/requester.js';
import { completeChannel, postChannel } from '../trace.js';
import { Summary } from './completion-queue.js';
import type { Lane } from './lane.js';
import type { QueuePair } from './queue-pair.js';
import { traceCompletion, tracePost } from './request-traces.js';
import { Flag } from './send-queue.js';

/** Requests that were never queued hold slots (WR-7) and use PSNs (QP-6) like any other. */
export function admitRows(qp: QueuePair, lane: Lane, count: number): void {
  qp.sendPsn = (qp.sendPsn + (lane.longest <= qp.mtuBytes ? count : packetsOf(qp, lane.first, count))) | 0;
  qp.sq.slots.used += count;
  qp.context.counters.loopback_messages += count;
  if (postChannel.hasSubscribers) tracePosts(qp, lane, count);
}

export function reportSendRows(qp: QueuePair, { op, first }: Lane, count: number): void {
  if (count !== 1) reportSeveral(qp, op.wcOpcode << Summary.OPCODE_SHIFT, first, count);
  else {
    qp.reportSuccess(op, first.flags, first.id, first.bytes);
    first.id = undefined;
  }
}

function reportSeveral(qp: QueuePair, summary: number, first: Row, count: number): void {
  if (completeChannel.hasSubscribers) traceCompletions(qp, true, summary, first, count);
  qp.sendCq.pushRows(first, count, summary, qp.qpn, qp.sq.slots);
}

export function reportReceiveRows(qp: QueuePair, summary: number, first: Row, count: number): void {
  qp.ownRq.claimRows(first, count);
  if (completeChannel.hasSubscribers) traceCompletions(qp, false, summary, first, count);
  qp.recvCq.pushRows(first, count, summary, qp.qpn, qp.ownRq.slots);
}

function packetsOf({ mtuBytes }: QueuePair, first: Row, count: number): number {
  let packets = 0;
  for (let row = first, left = count | 0; left > 0; left--, row = row.next)
    packets += packetsFor(row.bytes, mtuBytes);
  return packets;
}

function tracePosts({ qpn }: QueuePair, { op, first }: Lane, count: number): void {
  for (let row = first, left = count | 0; left > 0; left--, row = row.next)
    tracePost(qpn, op, row.id, row.bytes);
}

function traceCompletions(qp: QueuePair, isSend: boolean, summary: number, first: Row, count: number): void {
  for (let row = first, left = count | 0; left > 0; left--, row = row.next)
    if (row.flags & Flag.SIGNALED) traceCompletion(qp.qpn, isSend, row.id, summary, row.bytes);
}
