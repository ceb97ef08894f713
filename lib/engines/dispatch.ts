import { EventType, MigState, QpType } from '../base/constants.js';
import type { Context } from '../core/context.js';
import type { DropCause } from '../core/counters.js';
import { Datagram, deliverDatagram } from '../core/rules/datagram.js';
import { GRH_BYTES, MAX_MTU_BYTES } from '../base/limits.js';
import type { QueuePair } from '../core/queues/queue-pair.js';
import { dropCause, pkeysMatch } from '../core/rules/responder.js';
import type { Arrival, Deliver } from '../links/format/arrival.js';
import { ICRC_BYTES } from '../links/format/opcodes.js';
import { PacketEngine } from './packet/packet-engine.js';
import { CopyFault, CopyOp } from '../core/memory/copy-queue.js';
import type { Range } from '../core/memory/range.js';

class PacketDatagram extends Datagram {
  private arrival: Arrival | undefined = undefined;

  copyPayload(to: Range): CopyFault {
    return this.arrival?.copyPayload(CopyOp.PLAIN, to, GRH_BYTES) ?? CopyFault.NONE;
  }

  deliver(context: Context, arrival: Arrival): void {
    const { headers } = arrival;
    this.arrival = arrival;
    this.envelope = arrival.envelope;
    this.op = headers.kind.op;
    this.destQp = headers.destQp;
    this.srcQp = headers.srcQp;
    this.pkey = headers.pkey;
    this.qkey = headers.qkey;
    this.solicited = headers.solicited;
    this.immediate = headers.immediate;
    this.payloadBytes = headers.payloadBytes;
    deliverDatagram(context, this);
    this.arrival = undefined;
  }
}

const datagram = new PacketDatagram();

/** PM-3, PM-4. The peer has moved to its alternate path; if that is ours, we follow. */
function followMigration(qp: QueuePair, arrival: Arrival): DropCause | undefined {
  const { alternate, context } = qp;
  if (
    alternate &&
    arrival.cameBy(alternate.path) &&
    pkeysMatch(context.pkeys[alternate.pkeyIndex], arrival.headers.pkey)
  ) {
    qp.migrate();
    return undefined;
  }
  context.raise(EventType.PATH_MIG_ERR, qp, 'the peer asked to migrate, but not over the alternate path');
  return 'drop_wrong_source';
}

function route(context: Context, arrival: Arrival): DropCause | undefined {
  const { headers } = arrival;
  const { type } = headers.kind;
  if (type === QpType.UD) {
    if (headers.payloadBytes > MAX_MTU_BYTES) return 'drop_malformed';
    datagram.deliver(context, arrival);
    return undefined;
  }
  const qp = context.queuePairs.get(headers.destQp);
  if (qp === undefined || arrival.envelope.destination.isMulticast) return 'drop_no_qp';
  const cause = dropCause(qp, type, headers.pkey);
  if (cause !== undefined && cause !== 'drop_pkey') return cause;
  const { engine } = qp;
  if (!(engine instanceof PacketEngine)) return 'drop_wrong_source';

  if (qp.migState === MigState.ARMED && headers.migRequest) {
    const refused = followMigration(qp, arrival);
    if (refused !== undefined) return refused;
  } else if (!arrival.cameBy(qp.path)) return 'drop_wrong_source';
  else if (cause !== undefined) return cause;
  else if (qp.migState === MigState.REARM && !headers.migRequest) qp.migState = MigState.ARMED;
  engine.receive(arrival);
  return undefined;
}

/** Hands the packets of a device's links to its engines. */
export function dispatcher(context: Context): Deliver {
  return (arrival, offset, bytes) => dispatch(context, arrival, offset, bytes);
}

function dispatch(context: Context, arrival: Arrival, offset: number, bytes: number): void {
  const { counters } = context;
  counters.port_rcv_packets++;
  counters.port_rcv_data += (bytes + ICRC_BYTES) >> 2;
  if (arrival.envelope.destination.isMulticast) counters.multicast_rcv_packets++;
  else counters.unicast_rcv_packets++;
  arrival.offset = offset;
  arrival.envelope.udpPayloadBytes = bytes + ICRC_BYTES;
  const cause = arrival.headers.decode(arrival.view, offset, bytes)
    ? route(context, arrival)
    : 'drop_malformed';
  if (cause !== undefined) counters[cause]++;
}
