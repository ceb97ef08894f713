import { Datagram, deliverDatagram } from '../../core/rules/datagram.js';
import type { Path } from '../../core/path.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { qkeyFor } from '../../core/rules/requester.js';
import { Flag, type SendRequest } from '../../core/queues/send-queue.js';
import { findNeighbour, neighbours } from '../loopback/neighbours.js';
import { GRH_BYTES } from '../../base/limits.js';
import { CopyFault, CopyOp } from '../../core/memory/copy-queue.js';
import { copyBetween } from '../../core/memory/copy.js';
import { Range } from '../../core/memory/range.js';

/** Delivers one UD queue pair's messages to the devices of this thread, straight from the sender's memory. */
export class LoopbackDatagram extends Datagram {
  private payload = new Range();
  private wasReadable = true;

  constructor(private readonly qp: QueuePair) {
    super();
  }

  copyPayload(to: Range): CopyFault {
    const fault = copyBetween(CopyOp.PLAIN, to, GRH_BYTES, this.payload, 0, this.payloadBytes);
    this.wasReadable &&= fault !== CopyFault.SOURCE;
    return fault;
  }

  /** The request's gather list has been checked. False if its memory could not be read all the same. */
  send(request: SendRequest, path: Path): boolean {
    const { qp, envelope } = this;
    this.payload = request.local.first;
    this.wasReadable = true;
    this.op = request.op;
    this.destQp = request.remoteQpn;
    this.srcQp = qp.qpn;
    this.pkey = qp.pkey;
    this.qkey = qkeyFor(qp, request);
    this.solicited = (request.flags & Flag.SOLICITED) !== 0;
    this.immediate = request.immediate;
    this.payloadBytes = request.local.bytes;
    envelope.follow(path);
    // As if it had been a packet: BTH, DETH, immediate data, padded payload and ICRC.
    envelope.udpPayloadBytes = 24 + (request.op.wcFlags === 0 ? 0 : 4) + ((this.payloadBytes + 3) & ~3);
    qp.context.counters.loopback_messages++;

    if (!path.dgid.isMulticast) {
      const context = findNeighbour(path.dgid);
      if (context !== undefined) deliverDatagram(context, this);
    } else for (const context of neighbours()) if (context.groups.size > 0) deliverDatagram(context, this);
    return this.wasReadable;
  }
}
