import { QpType, WcFlags } from '../../base/constants.js';
import { copies } from '../../core/memory/copy-queue.js';
import type { DropCause } from '../../core/counters.js';
import { NEEDS_OWNER, NO_RECEIVE, NO_ROOM, type Failure } from '../../core/rules/failure.js';
import type { Grant } from '../../core/memory/grant.js';
import { OpClass } from '../../core/rules/operations.js';
import type { Path } from '../../core/path.js';
import { receiveSummary, type QueuePair } from '../../core/queues/queue-pair.js';
import type { ReceiveRing } from '../../core/queues/receive-ring.js';
import { checkRequest } from '../../core/rules/requester.js';
import { dropCause, explainDrop } from '../../core/rules/responder.js';
import { rnrDelayUs } from '../../core/rules/retries.js';
import { Flag, type SendRequest } from '../../core/queues/send-queue.js';
import { LoopbackEngine } from '../loopback/loopback-engine.js';
import { checkTransfer, countLoopback, moveBytes, targetOf } from '../loopback/transfer.js';
import { PacketEngine } from '../packet/packet-engine.js';
import { reactor } from '../../runtime/reactor.js';
import { HostExposure } from './exposure.js';
import type { HostLink, LinkUser } from '../../links/shm/host-link.js';
import { Message } from '../../links/shm/layout.js';
import type { PeerQueuePair } from '../../links/shm/peer-queue-pair.js';
import { Record } from '../../links/shm/ring.js';

/** One visit to the peer's memory is short, since a peer that revokes has to wait for its end. */
const VISIT_BYTES = 1 << 24;
const VISIT_RECEIVES = 64;

const NO_PKEY = -1;
const WITH_INV: number = WcFlags.WITH_INV;

/**
 * RC and UC to another thread or process. A request that will succeed on the peer's `alloc` memory is run from
 * here, by the loopback engine's `transfer`. Any other goes as packets, so only the owner ever acts on a fault.
 * The two ways never overlap: a request goes direct only when all packets before it are done with.
 */
export class DirectEngine extends PacketEngine implements LinkUser {
  private readonly reliable: boolean;
  private readonly exposed: HostExposure;
  private readonly rnrTimer = reactor.timer(() => this.run());
  private peer: PeerQueuePair | undefined = undefined;
  /** Where our last packet ends in the ring. */
  private lastPacketEnd: number;
  /** The direct way has turned the oldest request down. */
  private turnedDown = false;
  /** Bytes of the oldest request that earlier visits have moved. */
  private moved = 0;
  private isStalled = false;
  private guesses = 0;
  private awaitsLastAnswer = false;
  /** The peer was last found to take our requests at this revision of its state, and under this P_Key of ours. */
  private openAt = 0;
  private openUnder = NO_PKEY;

  constructor(
    qp: QueuePair,
    private readonly link: HostLink,
    private readonly path: Path,
    sharedRing: ReceiveRing,
  ) {
    super(qp, link);
    this.reliable = qp.type === QpType.RC;
    this.lastPacketEnd = link.position;
    qp.exposure = this.exposed = new HostExposure(qp, link, sharedRing);
    link.users.set(qp.qpn, this);
  }

  override run(): void {
    const { qp, link } = this;
    const { sq } = qp;
    while (!link.closed) {
      this.turnedDown = false;
      if (qp.mayProceed && this.packetsAreDone()) {
        this.completer.halt();
        this.runDirect();
        if (!this.turnedDown) return;
      }
      const { done } = sq;
      const { position } = link;
      super.run();
      if (link.position !== position) this.lastPacketEnd = link.position;
      // A local request completes on the spot, and may have a direct one behind it.
      if (sq.done === done || !qp.mayProceed) return;
    }
  }

  override halt(): void {
    super.halt();
    this.rnrTimer.stop();
    this.moved = 0;
  }

  override close(): void {
    const { qp, link } = this;
    super.close();
    this.exposed.close();
    link.users.delete(qp.qpn);
    if (!link.closed) link.announcer.send([Message.QUEUE_PAIR_GONE, qp.qpn]);
  }

  /** An RC request that looks direct waits for the packets ahead of it. UC hears no ACK, so it never waits. */
  override admits(request: SendRequest): boolean {
    const { sq } = this.qp;
    if (!this.reliable || (this.turnedDown && sq.next === sq.done)) return true;
    return sq.next !== sq.done && !this.looksDirect(request);
  }

  override peerIsBusy(): boolean {
    const { link } = this;
    link.catchUp();
    const peer = this.findPeer();
    peer?.refresh();
    // Its last answer may have come just now. News for other queue pairs must not put the timeout off for ever.
    if (peer === undefined || this.dropCause(peer) !== undefined)
      return (this.awaitsLastAnswer = link.hasNews && !this.awaitsLastAnswer);
    this.awaitsLastAnswer = false;
    return !link.hasConsumed(this.lastPacketEnd) || link.hasNews || this.flight.isEmpty;
  }

  override explainSilence(): string {
    const peer = this.findPeer();
    if (peer === undefined)
      return `peer QP ${this.qp.peerQpn} does not exist, is not yet in RTR, or is connected elsewhere`;
    return explainDrop(
      peer.responder,
      this.dropCause(peer) ?? 'drop_sequence',
      peer.ring,
      this.flight.answered,
    );
  }

  /** What it dropped before it was ready need not wait for the ACK timeout. */
  onPeerReady(): void {
    const dropped = !this.flight.isEmpty && !this.flight.paused && this.link.hasConsumed(this.lastPacketEnd);
    if (dropped && this.qp.timeout !== 0 && !this.link.hasNews) this.completer.resend();
  }

  onLinkLost(reason: string): void {
    const { qp } = this;
    qp.useEngine(new LoopbackEngine(qp, this.path, { reason, dead: true }));
    qp.sq.next = qp.sq.done;
    qp.kick();
    if (qp.onPeerLost !== undefined) reactor.defer(qp.onPeerLost);
  }

  retryStalled(): boolean {
    if (this.rnrTimer.running) this.run();
    return (this.isStalled = this.rnrTimer.running);
  }

  /** The peer's region with this key, if we can reach it directly. */
  findRegion(key: number): Grant | undefined {
    this.link.catchUp();
    if (!this.link.imports?.refreshKeys()) return undefined;
    const responder = this.findPeer()?.responder;
    const grant = responder?.keys.find(key);
    return grant?.pd === responder?.pd ? grant : undefined;
  }

  private packetsAreDone(): boolean {
    const { sq } = this.qp;
    return sq.at(sq.done).packets === 0 && (this.reliable || this.link.hasConsumed(this.lastPacketEnd));
  }

  private findPeer(): PeerQueuePair | undefined {
    const { peer } = this;
    return peer === undefined || peer.gone ? this.lookUpPeer() : peer;
  }

  private lookUpPeer(): PeerQueuePair | undefined {
    this.openUnder = NO_PKEY;
    return (this.peer = this.link.imports?.queuePair(this.qp.peerQpn));
  }

  private dropCause({ responder }: PeerQueuePair): DropCause | undefined {
    const { qp } = this;
    return (
      dropCause(responder, qp.type, qp.pkey) ??
      (responder.peerQpn === qp.qpn ? undefined : 'drop_wrong_source')
    );
  }

  /** Only a guess, since the packets in flight have yet to take their receives. */
  private looksDirect({ op, remote }: SendRequest): boolean {
    const peer = this.findPeer();
    if (peer === undefined || !peer.open || op.wcFlags === WITH_INV) return false;
    const { keys } = peer.responder;
    if (op.usesReceive && peer.receives === undefined) return false;
    if (op.opClass !== OpClass.SEND) return remote.length > 0 && keys.find(remote.key) !== undefined;
    // The look costs cache misses, since the owner is at work on the ring.
    if ((++this.guesses & 15) !== 0 || !peer.receives?.peek()) return false;
    return peer.receives.oldest.count > 0 && keys.find(peer.receives.oldest.first.key) !== undefined;
  }

  private runDirect(): void {
    const { qp, link } = this;
    link.catchUp();
    const { imports } = link;
    const peer = this.findPeer();
    let failure: Failure | undefined;
    copies.usePolicy(qp.context.copyPolicy);
    if (imports === undefined || peer === undefined) failure = NEEDS_OWNER;
    else {
      while (failure === undefined && qp.mayProceed) {
        failure = NEEDS_OWNER;
        link.visit(imports, qp.peerQpn, () => {
          failure = this.visit(peer);
          this.endVisit();
        });
      }
    }
    qp.noteSent();
    if (failure === undefined) return;
    this.moved = 0;
    if (failure === NO_ROOM) link.waitForRoom(this);
    else if (failure === NO_RECEIVE && this.reliable && peer !== undefined) this.awaitReceive(peer);
    else if (failure === NO_RECEIVE || failure === NEEDS_OWNER || failure.fault !== undefined) {
      this.rnrTimer.stop();
      this.turnedDown = true;
    } else qp.failSend(failure.status, failure.reason);
  }

  /** Runs requests until one cannot go direct, or the visit has gone on for long enough. */
  private visit(peer: PeerQueuePair): Failure | undefined {
    const { qp } = this;
    const { sq } = qp;
    const { responder, ring, receives } = peer;
    if (!this.isOpen(peer)) return NEEDS_OWNER;
    const hasRoom = this.link.fits(VISIT_RECEIVES * Record.RECEIVED_BYTES);
    const { done } = sq;
    let budget = VISIT_BYTES;
    let failure: Failure | undefined;
    while (qp.mayProceed && ((sq.done - done) | 0) < VISIT_RECEIVES) {
      const request = sq.at(sq.next);
      const { op } = request;
      const { bytes } = request.local;
      const left = bytes - this.moved;
      if (left > budget && budget !== VISIT_BYTES) break;
      // The last piece of a long write has to hold all of its last 8 bytes (CP-1).
      const take = left <= budget ? left : budget - 4096;
      sq.start();
      if (op.opClass === OpClass.LOCAL || op.wcFlags === WITH_INV) failure = NEEDS_OWNER;
      else if (op.usesReceive && !hasRoom) failure = NO_ROOM;
      else
        failure =
          checkRequest(qp, request) ??
          checkTransfer(qp, request, responder, receives) ??
          moveBytes(qp, request, responder, targetOf(request, receives), this.moved, take);
      if (failure !== undefined) break;
      if (take < left) {
        this.moved += take;
        break;
      }
      if (op.usesReceive) {
        ring.take();
        this.link.addReceived(
          qp.peerQpn,
          receiveSummary(op, (request.flags & Flag.SOLICITED) !== 0),
          bytes,
          request.immediate,
        );
      }
      this.moved = 0;
      budget -= take;
      countLoopback(qp, request);
      qp.completeSend();
    }
    if (sq.done !== done) {
      ring.expectedPsn = qp.sendPsn;
      this.rnrTimer.stop();
      this.completer.retries.restore();
    }
    return failure;
  }

  private isOpen(peer: PeerQueuePair): boolean {
    const { qp } = this;
    if (this.openUnder !== qp.pkey || this.openAt !== peer.shownRevision) this.judge(peer);
    return (
      this.openUnder !== NO_PKEY && (peer.ring.expectedPsn === (qp.sendPsn & 0xffffff) || !this.reliable)
    );
  }

  private judge(peer: PeerQueuePair): void {
    this.openAt = peer.refresh();
    this.openUnder = peer.open && this.dropCause(peer) === undefined ? this.qp.pkey : NO_PKEY;
  }

  /** The data lands first, then the records that tell of it, and only then may the peer revoke. */
  private endVisit(): void {
    this.link.send();
  }

  /** RT-3. Only a try after the full delay costs a retry. */
  private awaitReceive(peer: PeerQueuePair): void {
    if (this.rnrTimer.running) return;
    this.link.noteRnrNak();
    if (!this.completer.retries.spendRnr()) return;
    this.rnrTimer.start(rnrDelayUs(peer.responder.minRnrTimer));
    if (!this.isStalled) this.link.addStalled(this);
    this.isStalled = true;
  }
}
