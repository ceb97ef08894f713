import { QpType } from '../../base/constants.js';
import { copies } from '../../core/memory/copy-queue.js';
import type { Link } from '../../core/path.js';
import type { Engine, QueuePair } from '../../core/queues/queue-pair.js';
import { receivesIn } from '../../core/rules/responder.js';
import type { SendRequest } from '../../core/queues/send-queue.js';
import { Answers } from './answers.js';
import type { Arrival } from '../../links/format/arrival.js';
import { Completer, type CompleterHost } from './completer.js';
import { Flight } from './flight.js';
import { Has } from '../../links/format/opcodes.js';
import { Requester, type RequesterHost } from './requester.js';
import { PacketResponder } from './responder.js';

/** RC and UC by packets, over any link. It owns no socket and reads no clock but its runtime's. */
export class PacketEngine implements Engine, RequesterHost, CompleterHost {
  /** Called, deferred, each time that an answer is long overdue. */
  onOverdue: (() => void) | undefined = undefined;
  protected readonly flight: Flight;
  protected readonly completer: Completer;
  private readonly requester: Requester;
  private readonly answers: Answers;
  private readonly responder: PacketResponder;
  /** The link's idle period when the last request arrived. */
  private requestIdlePeriod = -1;
  private scheduled = false;
  private closed = false;

  constructor(
    protected readonly qp: QueuePair,
    link: Link,
  ) {
    this.flight = new Flight(qp, link);
    this.completer = new Completer(qp, this.flight, this);
    this.requester = new Requester(qp, this.flight, this);
    this.answers = new Answers(qp);
    this.responder = new PacketResponder(qp, this.answers);
  }

  run(): void {
    const { qp, flight } = this;
    const { path } = qp;
    if (path?.link === undefined) return;
    const { link } = path;
    const wasIdle = flight.cursor === flight.answered;
    const { cursor } = flight;
    const { canTime } = this.completer;
    const sent = this.requester.send(link, path);
    if (qp.type === QpType.RC) this.completer.watch(sent && canTime, wasIdle ? flight.answered : cursor);
    qp.noteSent();
    if (!sent) return;
    if (wasIdle && this.requestIdlePeriod === link.idlePeriod) this.answers.delaysAcks = true;
    copies.flush();
    link.send();
  }

  receive(arrival: Arrival): void {
    if (arrival.headers.kind.bits & Has.RESPONSE) {
      this.completer.receive(arrival);
      if (!this.scheduled) arrival.link.runAfterBatch(this);
      this.scheduled = true;
    } else {
      this.requestIdlePeriod = arrival.link.idlePeriod;
      this.responder.onRequest(arrival);
    }
  }

  resume(): void {
    this.scheduled = false;
    if (!this.closed) this.run();
  }

  halt(): void {
    this.completer.halt();
    this.flight.restart(this.qp.sendPsn);
    if (!receivesIn(this.qp.state)) this.answers.halt();
  }

  close(): void {
    this.closed = true;
    this.answers.halt();
    this.answers.close();
  }

  admits(_request: SendRequest): boolean {
    return true;
  }

  peerIsBusy(): boolean {
    return false;
  }

  onSilence(): void {
    if (this.onOverdue !== undefined) this.qp.context.runtime.defer(this.onOverdue);
  }

  explainSilence(): string {
    const { path, peerQpn } = this.qp;
    const refused = path?.link?.explainSilence?.(path.destination);
    const peer = `QP ${peerQpn} at ${path?.destination.toAddress()} port ${path?.udpPort}`;
    if (refused !== undefined) return `no answer from ${peer}: ${refused}`;
    return `no answer from ${peer}: it is unreachable or behind NAT, not yet in RTR, in ERR, or connected to someone else`;
  }
}
