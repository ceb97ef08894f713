import { QpType, WrOpcode } from '../../base/constants.js';
import type { Failure } from '../../core/rules/failure.js';
import { OpClass } from '../../core/rules/operations.js';
import type { Link, Path, Sender } from '../../core/path.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { checkGather, checkRequest, localFault, packetsFor, runLocally } from '../../core/rules/requester.js';
import { Flag, type SendRequest } from '../../core/queues/send-queue.js';
import { compose, emit, emitPayload, MAX_HEADER_BYTES } from './emit.js';
import type { Flight } from './flight.js';
import type { Headers } from '../../links/format/headers.js';
import { Has, place, REQUESTS, type PacketKind } from '../../links/format/opcodes.js';

/** A long message asks for an ACK this often, so that the window keeps moving. */
const ACK_EVERY = 8;

export interface RequesterHost extends Sender {
  /** Whether the next request should go as packets now. */
  admits(request: SendRequest): boolean;
}

/** Cuts RC and UC requests into packets, as far as window, credits, fences and read depth allow. */
export class Requester {
  private readonly reliable: boolean;
  private readonly kinds: PacketKind[];
  /** The last packet did. */
  private hasAskedForAck = true;

  constructor(
    private readonly qp: QueuePair,
    private readonly flight: Flight,
    private readonly host: RequesterHost,
  ) {
    this.reliable = qp.type === QpType.RC;
    this.kinds = REQUESTS[qp.type];
  }

  /** Returns whether it added packets to the link. */
  send(link: Link, path: Path): boolean {
    const { qp, flight } = this;
    const { sq } = qp;
    let sent = false;
    while (qp.mayProceed && !flight.paused) {
      const request = sq.at(sq.next);
      if (request.packets === 0) {
        if (!this.begin(request, link)) break;
        continue;
      }
      const index = (flight.cursor - request.firstPsn) | 0;
      const psns = flight.span(request, index);
      if (!this.mayFly(request, index, psns, link)) break;
      if (!link.hasRoom(MAX_HEADER_BYTES + Math.min(request.local.bytes, qp.mtuBytes))) {
        link.waitForRoom(this.host);
        return sent;
      }
      const failure = this.sendPacket(request, index, psns, link, path);
      if (failure !== undefined) {
        this.failInTurn(failure);
        break;
      }
      sent = true;
      if (index + psns === request.packets) sq.advance();
      if (this.reliable) continue;
      flight.onAnswered(flight.cursor);
      if (sq.next !== sq.done) qp.completeSend();
    }
    return (link.isStream && qp.mayProceed && !this.hasAskedForAck && this.askForAck(link, path)) || sent;
  }

  /** The next request waits for earlier ones that asked for no ACK. An empty write with a used PSN gets one. */
  private askForAck(link: Link, path: Path): boolean {
    const { qp } = this;
    if (!link.hasRoom(MAX_HEADER_BYTES)) {
      link.waitForRoom(this.host);
      return false;
    }
    const kind = this.kinds[(WrOpcode.RDMA_WRITE << 2) | place(true, true)];
    const headers = compose(qp, kind, this.flight.cursor - 1, 0);
    headers.addressHigh = headers.addressLow = headers.remote.key = headers.remote.length = 0;
    headers.ackRequest = this.hasAskedForAck = true;
    emit(qp, link, path, false);
    return true;
  }

  /** Gives the next request its PSNs, or runs it if it is local. False if the queue has to wait. */
  private begin(request: SendRequest, link: Link): boolean {
    const { qp, flight } = this;
    const { sq } = qp;
    const { op } = request;
    const isOldest = sq.next === sq.done;
    let failure = checkRequest(qp, request);
    if (failure === undefined && op.opClass === OpClass.LOCAL) {
      // Waiting for all earlier requests is what a fence would ask for, and a resend never meets a changed key.
      if (!isOldest) return false;
      failure = runLocally(request);
      if (failure === undefined) {
        qp.completeSend();
        return true;
      }
    }
    if (failure !== undefined) {
      this.failInTurn(failure);
      return false;
    }
    if (this.reliable && op.usesReceive && flight.credits < 0 && flight.receivesPending > 0) return false;
    if (!this.host.admits(request)) return false;
    if (isOldest) flight.restart(qp.sendPsn);
    request.firstPsn = qp.sendPsn;
    request.packets = packetsFor(request.local.bytes, qp.mtuBytes);
    // A request that has to wait has not started, as far as SQD is concerned (ST-5).
    if (!this.mayFly(request, 0, flight.span(request, 0), link)) {
      request.packets = 0;
      return false;
    }
    if (this.reliable && op.usesReceive) flight.onReceiveNeeded();
    qp.sendPsn = (qp.sendPsn + request.packets) | 0;
    sq.start();
    return true;
  }

  private mayFly(request: SendRequest, index: number, psns: number, link: Link): boolean {
    const { flight } = this;
    if (flight.room < psns && flight.cursor !== flight.answered) return false;
    if (flight.fetches === 0) return true;
    const isFetch = request.op.opClass > OpClass.WRITE;
    if (isFetch && flight.fetches >= this.qp.maxRdAtomic) return false;
    // On one host a read is never overtaken, just as when it goes direct.
    const fenced =
      (request.flags & Flag.FENCE) !== 0 ||
      (link.lossless && request.op.opClass !== OpClass.READ && this.readsPending());
    // A fence holds back only a request that has yet to begin (WR-9).
    return index > 0 || !fenced;
  }

  private readsPending(): boolean {
    const { sq } = this.qp;
    // All that was sent behind an unanswered read is a read too, so the newest request tells.
    return sq.next !== sq.done && sq.at(sq.next - 1).op.opClass === OpClass.READ;
  }

  /** E-18: the requests ahead of a failing one finish first. */
  private failInTurn(failure: Failure): void {
    const { sq } = this.qp;
    if (sq.next === sq.done) this.qp.failSend(failure.status, failure.reason);
  }

  private sendPacket(
    request: SendRequest,
    index: number,
    psns: number,
    link: Link,
    path: Path,
  ): Failure | undefined {
    const { qp, flight } = this;
    const { op, local } = request;
    const isFetch = op.opClass > OpClass.WRITE;
    const offset = index * qp.mtuBytes;
    const bytes = Math.min(local.bytes - offset, psns * qp.mtuBytes);
    const last = index + psns === request.packets;
    const failure = op.fetches ? undefined : checkGather(qp, request);
    if (failure !== undefined) return failure;
    const kind = this.kinds[(op.opcode << 2) | (isFetch ? place(true, true) : place(index === 0, last))];
    const headers = compose(qp, kind, flight.cursor, op.fetches ? 0 : bytes);
    headers.solicited = last && op.usesReceive && (request.flags & Flag.SOLICITED) !== 0;
    headers.ackRequest = this.hasAskedForAck = link.isStream
      ? isFetch || (last && (request.flags & Flag.SIGNALED) !== 0)
      : this.reliable && (last || isFetch || flight.room <= 1 || index % ACK_EVERY === ACK_EVERY - 1);
    headers.immediate = request.immediate;
    if (kind.bits & (Has.RETH | Has.ATOMIC_ETH))
      describeTarget(headers, request, offset, isFetch ? bytes : local.bytes);
    if (!emitPayload(qp, link, path, flight.cursor !== flight.horizon, local.first, offset))
      return localFault(request);
    flight.onSent(psns, isFetch);
    return undefined;
  }
}

function describeTarget(headers: Headers, request: SendRequest, offset: number, bytes: number): void {
  headers.setAddress(request.remote, offset);
  headers.remote.key = request.remote.key;
  headers.remote.length = bytes;
  if (request.op.opClass !== OpClass.ATOMIC) return;
  const { swaps } = request.op;
  headers.valueHigh = swaps ? request.swapHigh : request.compareAddHigh;
  headers.valueLow = swaps ? request.swapLow : request.compareAddLow;
  headers.compareHigh = swaps ? request.compareAddHigh : 0;
  headers.compareLow = swaps ? request.compareAddLow : 0;
}
