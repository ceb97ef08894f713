import { Summary } from '../queues/completion-queue.js';
import { QpType, WcFlags, WrOpcode } from '../../base/constants.js';
import type { Context, ManagementCall } from '../context.js';
import { copies, CopyFault, CopyOp } from '../memory/copy-queue.js';
import type { DropCause } from '../counters.js';
import { Envelope, writeGrh } from '../ip-header.js';
import { GRH_BYTES, MANAGEMENT_QPN, MAX_MTU_BYTES, MULTICAST_QPN } from '../../base/limits.js';
import { Memory } from '../memory/memory.js';
import { operation } from './operations.js';
import { receiveSummary, type QueuePair } from '../queues/queue-pair.js';
import { Range } from '../memory/range.js';
import { checkReceive, dropCause, pkeysMatch, responderFault } from './responder.js';
import { scatter } from '../memory/copy.js';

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

  /** Copies the payload behind the GRH of a checked list. */
  abstract copyPayload(to: Range): CopyFault;
}

/** Each header stays here until the doorbell has copied it. */
const STAGED_HEADERS = 64;
const headerBuffer = new ArrayBuffer(STAGED_HEADERS * GRH_BYTES);
const headers = new DataView(headerBuffer);
const headerMemory = Memory.own(headerBuffer);
let nextHeader = 0;

function fill(receive: Range, datagram: Datagram): CopyFault {
  if (nextHeader === STAGED_HEADERS) {
    copies.flush();
    nextHeader = 0;
  }
  const headerAt = nextHeader++ * GRH_BYTES;
  writeGrh(headers, headerAt, datagram.envelope);
  const fault = scatter(CopyOp.PLAIN, receive, 0, headerMemory, headerAt, GRH_BYTES);
  return fault === CopyFault.NONE ? datagram.copyPayload(receive) : fault;
}

function accept(qp: QueuePair, datagram: Datagram): DropCause | undefined {
  const cause = dropCause(qp, QpType.UD, datagram.pkey);
  if (cause !== undefined) return cause;
  if (datagram.qkey !== qp.qkey) return 'drop_qkey';
  if (!qp.rq.peek()) return 'drop_no_receive';

  const receive = qp.rq.oldest;
  const bytes = GRH_BYTES + datagram.payloadBytes;
  const failure = checkReceive(qp, receive, bytes);
  const fault = failure === undefined ? fill(receive.first, datagram) : CopyFault.NONE;
  if (fault === CopyFault.SOURCE) return undefined;
  if (failure !== undefined || fault !== CopyFault.NONE) {
    qp.refuse(failure ?? responderFault(datagram.op));
    return undefined;
  }
  const summary = receiveSummary(datagram.op, datagram.solicited) | (WcFlags.GRH << Summary.FLAGS_SHIFT);
  qp.completeReceive(summary, bytes, datagram.immediate, datagram.srcQp, datagram.envelope.sourcePort);
  return undefined;
}

const callBuffer = new ArrayBuffer(GRH_BYTES + MAX_MTU_BYTES);
const callRange = Range.over(Memory.own(callBuffer));

function keepCall(datagram: Datagram): ManagementCall {
  const { envelope, payloadBytes, qkey } = datagram;
  writeGrh(new DataView(callBuffer), 0, envelope);
  datagram.copyPayload(callRange);
  copies.flush();
  const received = Buffer.from(callBuffer.slice(0, GRH_BYTES + payloadBytes));
  return { received, qkey, sourcePort: envelope.sourcePort };
}

function deliverTo(context: Context, qp: QueuePair | undefined, datagram: Datagram): void {
  const cause = qp === undefined ? 'drop_no_qp' : accept(qp, datagram);
  if (cause !== undefined) context.counters[cause]++;
}

/** Gives a datagram to its queue pair, or to each member of its group, and counts drops (UD-2 to UD-7, U-2 to U-4). */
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
