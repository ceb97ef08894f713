// Completes requests and receives that have succeeded as rows. Their completion queue has room.

import { Row, type Rows } from '../memory/rows.js';
import type { Operation } from '../rules/operations.js';
import { completeChannel, postChannel } from '../trace.js';
import { Summary } from './completion-queue.js';
import type { QueuePair } from './queue-pair.js';
import { traceCompletion, tracePost } from './request-traces.js';
import { Flag } from './send-queue.js';

/** Requests that were never queued hold their slots all the same (WR-7). */
export function admitRows(qp: QueuePair, op: Operation, { words, ids, count }: Rows): void {
  qp.sq.slots.used += count;
  if (!postChannel.hasSubscribers) return;
  for (let index = 0; index < count; index++)
    tracePost(qp.qpn, op, ids[index], words[(index << Row.SHIFT) | Row.BYTES]);
}

export function reportSendRows(qp: QueuePair, op: Operation, rows: Rows): void {
  const summary = op.wcOpcode << Summary.OPCODE_SHIFT;
  admitRows(qp, op, rows);
  if (completeChannel.hasSubscribers) traceRows(qp, true, summary, rows);
  qp.sendCq.pushRows(rows, summary, qp.qpn, qp.sq.slots);
}

export function reportReceiveRows(qp: QueuePair, summary: number, rows: Rows): void {
  qp.ownRq.claimRows(rows);
  if (completeChannel.hasSubscribers) traceRows(qp, false, summary, rows);
  qp.recvCq.pushRows(rows, summary, qp.qpn, qp.ownRq.slots);
}

function traceRows({ qpn }: QueuePair, isSend: boolean, summary: number, { words, ids, count }: Rows): void {
  for (let index = 0, at = 0; index < count; index++, at += Row.WORDS)
    if (words[at | Row.FLAGS] & Flag.SIGNALED)
      traceCompletion(qpn, isSend, ids[index], summary, words[at | Row.BYTES]);
}
