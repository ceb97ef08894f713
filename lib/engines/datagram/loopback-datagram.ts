import { Datagram, deliverDatagram } from '../../core/rules/datagram.js';
import type { Path } from '../../core/path.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { gather, qkeyFor } from '../../core/rules/requester.js';
import { Flag, type SendRequest } from '../../core/queues/send-queue.js';
import { findNeighbour, neighbours } from '../loopback/neighbours.js';

/** Delivers one UD queue pair's messages to the devices of this thread, straight from the sender's memory. */
export class LoopbackDatagram extends Datagram {
  private request: SendRequest | undefined = undefined;

  constructor(private readonly qp: QueuePair) {
    super();
  }

  appendPayload(): void {
    if (this.request !== undefined) gather(this.qp, this.request, 0, this.payloadBytes);
  }

  /** The request's gather list has been checked. */
  send(request: SendRequest, path: Path): void {
    const { qp, envelope } = this;
    this.request = request;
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
      return;
    }
    for (const context of neighbours()) if (context.groups.size > 0) deliverDatagram(context, this);
  }
}
