import { QpType } from '../../base/constants.js';
import type { Link, Path } from '../../core/path.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { qkeyFor } from '../../core/rules/requester.js';
import { Flag, type SendRequest } from '../../core/queues/send-queue.js';
import { compose, emitPayload } from '../packet/emit.js';
import { place, REQUESTS } from '../../links/format/opcodes.js';

const KINDS = REQUESTS[QpType.UD];

/** Adds a checked UD request to a link that has room. False if its memory cannot be read. */
export function sendDatagram(qp: QueuePair, request: SendRequest, link: Link, path: Path): boolean {
  const { bytes } = request.local;
  const headers = compose(qp, KINDS[(request.op.opcode << 2) | place(true, true)], qp.sendPsn, bytes);
  headers.destQp = request.remoteQpn;
  headers.qkey = qkeyFor(qp, request);
  headers.srcQp = qp.qpn;
  headers.solicited = (request.flags & Flag.SOLICITED) !== 0;
  headers.immediate = request.immediate;
  return emitPayload(qp, link, path, false, request.local.first, 0);
}
