import type { Operation } from '../rules/operations.js';
import { completeChannel, postChannel, trace } from '../trace.js';
import { Explained } from './completion-queue.js';

export function tracePost(qpn: number, { opcode }: Operation, id: unknown, length: number): void {
  trace(postChannel, { qp_num: qpn, queue: 'send', wr_id: id, opcode, length });
}

export function traceCompletion(
  qpn: number,
  isSend: boolean,
  id: unknown,
  summary: number,
  bytes: number,
): void {
  const failed = id instanceof Explained;
  trace(completeChannel, {
    qp_num: qpn,
    queue: isSend ? 'send' : 'recv',
    wr_id: failed ? id.id : id,
    status: summary & 0xff,
    byte_len: bytes,
    reason: failed ? id.reason : undefined,
  });
}
