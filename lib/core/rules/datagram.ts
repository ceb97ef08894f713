import { Summary } from '../queues/completion-queue.js';
import { QpType, WcFlags, WrOpcode } from '../../base/constants.js';
import type { Context, ManagementCall } from '../context.js';
import { copies, CopyOp } from '../memory/copy-queue.js';
import type { DropCause } from '../counters.js';
import { Envelope, writeGrh } from '../ip-header.js';
import { GRH_BYTES, MANAGEMENT_QPN, MAX_MTU_BYTES, MULTICAST_QPN } from '../../base/limits.js';
import { Memory } from '../memory/memory.js';
import { operation } from './operations.js';
import { receiveSummary, type QueuePair } from '../queues/queue-pair.js';
import { RangeList } from '../memory/range.js';
import { appendReceive, dropCause, pkeysMatch } from './responder.js';

/** A UD message on its way in, from a packet or from a requester of this thread. */
export abstract class Datagram {
  envelope = new Envelope();
  op = operation(WrOpcode.SEND);
  destQp = 0;
  srcQp = 0;
  pkey = 0;
  qkey = 0;
  solicited = false;
  immediate = 0;
  payloadBytes = 0;

  /** Adds the payload to the open copy command. */
  abstract appendPayload(): void;
}

/** Each header stays here until the doorbell has copied it. */
const STAGED_HEADERS = 64;
const headerBuffer = new ArrayBuffer(STAGED_HEADERS * GRH_BYTES);
const headers = new DataView(headerBuffer);
const headerSlot = Memory.own(headerBuffer).slot;
let nextHeader = 0;

const receive = new RangeList();

function accept(qp: QueuePair, datagram: Datagram): DropCause | undefined {
  const cause = dropCause(qp, QpType.UD, datagram.pkey);
  if (cause !== undefined) return cause;
  if (datagram.qkey !== qp.qkey) return 'drop_qkey';
  if (!qp.rq.peek(receive)) return 'drop_no_receive';

  if (nextHeader === STAGED_HEADERS) {
    copies.flush();
    nextHeader = 0;
  }
  const headerAt = nextHeader++ * GRH_BYTES;
  const bytes = GRH_BYTES + datagram.payloadBytes;
  writeGrh(headers, headerAt, datagram.envelope);
  copies.begin();
  copies.span(headerSlot, headerAt, GRH_BYTES);
  datagram.appendPayload();
  copies.beginTargets();
  const failure = appendReceive(qp, receive, 0, bytes, bytes);
  if (failure !== undefined) {
    qp.refuse(failure);
    return undefined;
  }
  copies.commit(CopyOp.PLAIN, bytes);
  const summary = receiveSummary(datagram.op, datagram.solicited) | (WcFlags.GRH << Summary.FLAGS_SHIFT);
  qp.completeReceive(summary, bytes, datagram.immediate, datagram.srcQp, datagram.envelope.sourcePort);
  return undefined;
}

const callBuffer = new ArrayBuffer(GRH_BYTES + MAX_MTU_BYTES);
const callSlot = Memory.own(callBuffer).slot;

function keepCall(datagram: Datagram): ManagementCall {
  const { envelope, payloadBytes, qkey } = datagram;
  writeGrh(new DataView(callBuffer), 0, envelope);
  copies.begin();
  datagram.appendPayload();
  copies.beginTargets();
  copies.span(callSlot, GRH_BYTES, payloadBytes);
  copies.commit(CopyOp.STAGING, payloadBytes);
  copies.flush();
  const received = Buffer.from(callBuffer.slice(0, GRH_BYTES + payloadBytes));
  return { received, qkey, sourcePort: envelope.sourcePort };
}

function deliverTo(context: Context, qp: QueuePair | undefined, datagram: Datagram): void {
  const cause = qp === undefined ? 'drop_no_qp' : accept(qp, datagram);
  if (cause !== undefined) context.counters[cause]++;
}

/** UD-2 to UD-7, U-2 to U-4 */
export function deliverDatagram(context: Context, datagram: Datagram): void {
  const { destination } = datagram.envelope;
  if (!destination.isMulticast) {
    const qp = context.queuePairs.get(datagram.destQp);
    if (
      qp === undefined &&
      datagram.destQp === MANAGEMENT_QPN &&
      pkeysMatch(context.pkeys[0], datagram.pkey)
    ) {
      context.onManagementCall(keepCall(datagram));
    }
    deliverTo(context, qp, datagram);
    return;
  }
  const members = datagram.destQp === MULTICAST_QPN ? context.groups.get(destination.toString()) : undefined;
  for (const qp of members?.keys() ?? [undefined]) deliverTo(context, qp, datagram);
}
