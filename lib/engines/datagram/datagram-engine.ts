import { QpState, WcStatus } from '../../base/constants.js';
import { copies } from '../../core/memory/copy-queue.js';
import { Failure, NO_ROOM } from '../../core/rules/failure.js';
import { MAX_MTU_BYTES } from '../../base/limits.js';
import type { Link, Path, Sender } from '../../core/path.js';
import type { Engine, QueuePair } from '../../core/queues/queue-pair.js';
import { checkGather, checkRequest, localFault } from '../../core/rules/requester.js';
import type { SendRequest } from '../../core/queues/send-queue.js';
import { LoopbackDatagram } from './loopback-datagram.js';
import { MAX_HEADER_BYTES } from '../packet/emit.js';
import { sendDatagram } from './send-datagram.js';
import type { Timer } from '../../core/timers.js';

const RECHECK_US = 5000;
/** Longer than a healthy peer waits for a core or for its collector. */
const PATIENCE_US = 50_000;
/** While no request for another destination waits behind. */
const LONG_PATIENCE_US = 1_000_000;

/** UD, where each request names its own route. */
export class DatagramEngine implements Engine, Sender {
  private readonly loopback: LoopbackDatagram;
  private readonly recheck: Timer;
  /** The link that holds packets of this pass. */
  private filling: Link | undefined = undefined;
  /** A request that waits behind those for the link `heldUpBy`. Its index means nothing once the queue has emptied. */
  private heldUp = 0;
  private heldUpBy: Link | undefined = undefined;

  constructor(
    private readonly qp: QueuePair,
    /** The links that a multicast on this host goes over. */
    private readonly hostLinks: () => Iterable<Link>,
  ) {
    this.loopback = new LoopbackDatagram(qp);
    this.recheck = qp.context.runtime.timer(() => this.run());
  }

  run(): void {
    const { qp } = this;
    const { sq } = qp;
    copies.usePolicy(qp.context.copyPolicy);
    while (qp.mayProceed) {
      const request = sq.at(sq.next);
      const { path } = request;
      const failure =
        checkRequest(qp, request) ?? (path && (this.check(request, path) ?? this.send(request, path)));
      // A message to itself that meets a bad receive has flushed this very request.
      if (failure === NO_ROOM || qp.state === QpState.ERR) break;
      if (failure !== undefined) qp.failSend(failure.status, failure.reason);
      else {
        qp.sendPsn = (qp.sendPsn + 1) | 0;
        qp.completeSend();
      }
    }
    if (sq.next === sq.posted) this.heldUpBy = undefined;
    copies.flush();
    this.switchTo(undefined);
  }

  resume(): void {
    this.run();
  }

  halt(): void {
    this.recheck.stop();
    this.heldUpBy = undefined;
  }

  close(): void {}

  /** Checks the address handle's domain, the length and the keys (U-1). */
  private check(request: SendRequest, path: Path): Failure | undefined {
    const { qp } = this;
    const { bytes } = request.local;
    const mtuBytes = path.link?.mtuBytes ?? MAX_MTU_BYTES;
    if (request.pathPd !== qp.pd) {
      return new Failure(WcStatus.LOC_QP_OP_ERR, 'the address handle is in another protection domain');
    }
    if (bytes > mtuBytes)
      return new Failure(WcStatus.LOC_LEN_ERR, `UD send of ${bytes} bytes; the MTU is ${mtuBytes}`);
    return checkGather(qp, request);
  }

  private send(request: SendRequest, path: Path): Failure | undefined {
    const { link } = path;
    if (link !== undefined) {
      const failure = this.sendOver(link, request, path);
      return failure === NO_ROOM ? this.dropOrWait(link) : failure;
    }
    if (!this.loopback.send(request, path)) return localFault(request);
    if (!path.dgid.isMulticast) return undefined;
    // A member that has no room misses the message, rather than holding up the others.
    for (const member of this.hostLinks())
      if (this.sendOver(member, request, path) === NO_ROOM) this.qp.context.counters.drop_no_room++;
    return undefined;
  }

  /** A slow destination is waited for. One that has stopped must not hold up the others (LB-6). */
  private dropOrWait(link: Link): Failure | undefined {
    const cloggedUs = link.cloggedForUs?.() ?? 0;
    if (cloggedUs >= LONG_PATIENCE_US || (cloggedUs >= PATIENCE_US && this.holdsUpOthers(link))) {
      this.qp.context.counters.drop_no_room++;
      return undefined;
    }
    link.waitForRoom(this);
    if (!this.recheck.running) this.recheck.start(RECHECK_US);
    return NO_ROOM;
  }

  private holdsUpOthers(link: Link): boolean {
    const { sq } = this.qp;
    // The last such request is remembered, so that dropping all before it takes one search.
    if (this.heldUpBy === link && ((this.heldUp - sq.next) | 0) > 0) return true;
    for (let index = (sq.posted - 1) | 0; index !== sq.next; index = (index - 1) | 0) {
      if (sq.at(index).path?.link === link) continue;
      [this.heldUp, this.heldUpBy] = [index, link];
      return true;
    }
    return false;
  }

  private sendOver(link: Link, request: SendRequest, path: Path): Failure | undefined {
    if (link.closed) return undefined;
    this.switchTo(link);
    if (!link.hasRoom(MAX_HEADER_BYTES + request.local.bytes)) return NO_ROOM;
    return sendDatagram(this.qp, request, link, path) ? undefined : localFault(request);
  }

  private switchTo(link: Link | undefined): void {
    if (link !== this.filling) this.filling?.send();
    this.filling = link;
  }
}
