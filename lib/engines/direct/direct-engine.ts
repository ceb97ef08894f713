import { QpType } from '../../base/constants.js';
import type { DropCause } from '../../core/counters.js';
import { copies } from '../../core/memory/copy-queue.js';
import { gather } from '../../core/memory/copy.js';
import { Right, type Grant } from '../../core/memory/grant.js';
import type { KeyTable } from '../../core/memory/keys.js';
import type { Range } from '../../core/memory/range.js';
import type { Path } from '../../core/path.js';
import { type QueuePair } from '../../core/queues/queue-pair.js';
import type { ReceiveRing } from '../../core/queues/receive-ring.js';
import { type SendRequest } from '../../core/queues/send-queue.js';
import { NEEDS_OWNER, NO_RECEIVE, NO_ROOM, type Failure } from '../../core/rules/failure.js';
import { OpClass } from '../../core/rules/operations.js';
import { checkRequest } from '../../core/rules/requester.js';
import { dropCause, explainDrop } from '../../core/rules/responder.js';
import { rnrDelayUs } from '../../core/rules/retries.js';
import type { Imports } from '../../links/shm/imports.js';
import type { HostLink } from '../../links/shm/host-link.js';
import { SocketMessage } from '../../links/shm/layout.js';
import { AT_OWNER } from '../../links/shm/shared-keys.js';
import type { PeerQueuePair } from '../../links/shm/peer-queue-pair.js';
import type { LinkUser } from '../../links/shm/record-reader.js';
import { RingRecord } from '../../links/shm/ring.js';
import { reactor } from '../../runtime/reactor.js';
import { LoopbackEngine } from '../loopback/loopback-engine.js';
import { checkTransfer, countLoopback, moveBytes, summaryOf, targetOf } from '../loopback/transfer.js';
import { PacketEngine } from '../packet/packet-engine.js';
import { DirectLane, FEW_ROWS, SMALL_BYTES } from './direct-lane.js';
import { DirectReceiver } from './direct-receiver.js';
import { HostExposure } from './exposure.js';

/** One visit to the peer's memory is short, since a peer that revokes has to wait for its end. */
const VISIT_BYTES = 1 << 24;
const VISIT_REQUESTS = 64;

const NO_PKEY = -1;
const MOST_INLINE_BYTES: number = RingRecord.MOST_INLINE_BYTES;

/**
 * Whether a checked request may leave its payload for the owner to copy. Memory that a read or a write can reach is
 * filled directly, since those must find the bytes there even while the owner is stopped.
 */
function mayGoInline({ op, local: { bytes } }: SendRequest, target: Range, keys: KeyTable): boolean {
  if (op.opClass !== OpClass.SEND || bytes === 0 || bytes > MOST_INLINE_BYTES || bytes > target.length)
    return false;
  return ((keys.find(target.key)?.rights ?? 0) & Right.REMOTE) === 0;
}

/**
 * RC and UC to another thread or process. A request that will succeed on the peer's `alloc` memory is run from
 * here, with the loopback engine's checks. Any other goes as packets, so only the owner ever acts on a fault.
 * The two ways never overlap: a request goes direct only when all packets before it are done with.
 */
export class DirectEngine extends PacketEngine implements LinkUser {
  readonly receiver: DirectReceiver;
  private readonly reliable: boolean;
  private readonly exposed: HostExposure;
  private readonly rnrTimer = reactor.timer(() => this.run());
  private peer: PeerQueuePair | undefined = undefined;
  private lane: DirectLane | undefined = undefined;
  /** Where our last packet ends in the ring. */
  private lastPacketEnd: number;
  /** The direct way has turned the oldest request down. */
  private turnedDown = false;
  /** Bytes of the oldest request that earlier visits have moved. */
  private moved = 0;
  private isStalled = false;
  /** This visit began with many requests to run, or with a peer that is behind. */
  private hasBacklog = false;
  private sendsSinceLook = 0;
  private awaitsLastAnswer = false;
  /** The peer was last found to take our requests at this revision of its state, and under this P_Key of ours. */
  private checkedRevision = 0;
  private checkedPkey = NO_PKEY;

  constructor(
    qp: QueuePair,
    private readonly link: HostLink,
    private readonly path: Path,
    sharedRing: ReceiveRing,
  ) {
    super(qp, link);
    this.reliable = qp.type === QpType.RC;
    this.lastPacketEnd = link.position;
    this.receiver = new DirectReceiver(qp);
    qp.exposure = this.exposed = new HostExposure(qp, link, sharedRing);
    link.records.addUser(qp.qpn, this);
  }

  override run(): void {
    const { qp, link } = this;
    while (!link.closed) {
      this.turnedDown = false;
      if (qp.mayProceed && this.packetsAreDone() && this.runDirect()) return;
      if (!this.runPackets()) return;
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
    link.records.removeUser(qp.qpn);
    if (!link.closed) link.announcer.send([SocketMessage.QUEUE_PAIR_GONE, qp.qpn]);
  }

  /** An RC request that looks direct waits for the packets ahead of it. UC hears no ACK, so it never waits. */
  override admits(request: SendRequest): boolean {
    const { sq } = this.qp;
    if (!this.reliable || (this.turnedDown && sq.next === sq.done)) return true;
    return sq.next !== sq.done && !this.looksDirect(request);
  }

  override peerIsBusy(): boolean {
    const { link } = this;
    link.readSocket();
    const peer = this.findPeer();
    peer?.refresh();
    // Its last answer may have come just now. News for other queue pairs must not put the timeout off for ever.
    if (peer === undefined || this.dropCause(peer) !== undefined) {
      this.awaitsLastAnswer = link.hasNews && !this.awaitsLastAnswer;
      return this.awaitsLastAnswer;
    }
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
    this.link.readSocket();
    if (!this.link.imports?.refreshKeys()) return undefined;
    const responder = this.findPeer()?.responder;
    const grant = responder?.keys.find(key);
    return grant?.pd === responder?.pd && grant?.memory !== AT_OWNER ? grant : undefined;
  }

  private visit(imports: Imports, peer: PeerQueuePair): Failure | undefined {
    const { qp, link } = this;
    let failure: Failure | undefined;
    let hasNews: boolean;
    if (this.lane?.responder !== peer.responder)
      qp.lane = this.lane = new DirectLane(qp, link, imports, peer);
    try {
      failure = link.beginVisit(imports, peer) ? this.work(peer, this.lane) : NEEDS_OWNER;
      copies.flush();
      hasNews = link.publish();
    } finally {
      link.endVisit(imports);
    }
    if (hasNews) link.wakePeer();
    return failure;
  }

  /** Runs requests until one cannot go direct, or the visit has gone on for long enough. */
  private work(peer: PeerQueuePair, lane: DirectLane): Failure | undefined {
    const { qp } = this;
    const { sq } = qp;
    if (!this.isOpen(peer)) return NEEDS_OWNER;
    if (lane.revision !== this.checkedRevision) lane.forget();
    lane.revision = this.checkedRevision;
    let failure: Failure | undefined;
    let count = 0;
    this.hasBacklog = ((sq.posted - sq.next) | 0) > FEW_ROWS || this.isStalled;
    for (let budget = VISIT_BYTES; count < VISIT_REQUESTS;) {
      const request = sq.at(sq.next);
      const left = request.local.bytes - this.moved;
      if (left > budget && count !== 0) break;
      // The last piece of a long write has to hold all of its last 8 bytes (CP-1).
      const take = left <= budget ? left : budget - 4096;
      sq.start();
      failure = this.execute(request, peer, take);
      if (failure !== undefined || this.moved !== 0) break;
      count++;
      budget -= take;
      lane.learn(request.op);
      countLoopback(qp, request.local.bytes);
      qp.completeSend();
      if (!qp.mayProceed) break;
    }
    if (count !== 0) {
      // Before the records are published, so that an owner who has polled them finds rq_psn past them (QP-6).
      peer.ring.expectedPsn = qp.sendPsn;
      this.rnrTimer.stop();
      this.completer.retries.restore();
    }
    return failure;
  }

  /** Carries out the next `take` bytes of a request. If more are left, `moved` says how far it has come. */
  private execute(request: SendRequest, peer: PeerQueuePair, take: number): Failure | undefined {
    const { qp, link, moved } = this;
    const { op } = request;
    const { bytes } = request.local;
    const { responder, receives } = peer;
    if (op.opClass === OpClass.LOCAL || op.invalidates) return NEEDS_OWNER;
    if (op.usesReceive && !link.fits(RingRecord.HEADER_BYTES)) return NO_ROOM;
    let failure = checkRequest(qp, request) ?? checkTransfer(qp, request, responder, receives);
    if (failure !== undefined) return failure;
    const target = targetOf(request, receives);
    const summary = summaryOf(request);
    const isInline =
      ((bytes <= SMALL_BYTES && !this.hasBacklog) || link.needsOwner(target, bytes)) &&
      mayGoInline(request, target, responder.keys) &&
      link.hasRoomForInline(1);
    if (isInline) {
      const at = link.addInline(qp.peerQpn, summary, bytes, request.immediate, target.memory, target.offset);
      gather(link.memory, at, request.local.first, 0, bytes);
    } else {
      if (link.needsOwner(target, bytes)) return NEEDS_OWNER;
      failure = moveBytes(qp, request, responder, target, moved, take);
      this.moved = moved + take < bytes ? moved + take : 0;
      if (failure !== undefined || this.moved !== 0 || !op.usesReceive) return failure;
      link.addReceived(qp.peerQpn, summary, bytes, request.immediate, 0);
    }
    peer.ring.take();
    return undefined;
  }

  /** False if the oldest request has to go as packets. */
  private runDirect(): boolean {
    const { qp, link } = this;
    this.completer.halt();
    link.readSocket();
    const peer = this.findPeer();
    let failure: Failure | undefined;
    copies.usePolicy(qp.context.copyPolicy);
    const { imports } = link;
    do failure = peer === undefined || imports === undefined ? NEEDS_OWNER : this.visit(imports, peer);
    while (failure === undefined && qp.mayProceed);
    qp.noteSent();
    return failure === undefined || this.handleFailure(failure, peer);
  }

  private handleFailure(failure: Failure, peer: PeerQueuePair | undefined): boolean {
    this.moved = 0;
    if (failure === NO_ROOM) this.link.waitForRoom(this);
    else if (failure === NO_RECEIVE && this.reliable && peer !== undefined) this.awaitReceive(peer);
    else if (failure === NO_RECEIVE || failure === NEEDS_OWNER || failure.fault !== undefined) {
      this.rnrTimer.stop();
      this.turnedDown = true;
    } else this.qp.failSend(failure.status, failure.reason);
    return !this.turnedDown;
  }

  /** True if a request has completed on the spot, as a local one does, and may have a direct one behind it. */
  private runPackets(): boolean {
    const { qp, link } = this;
    const { done } = qp.sq;
    const { position } = link;
    // A request that the lane ran would overtake these packets, or miss what the peer makes of them.
    this.lane?.forget();
    super.run();
    if (link.position !== position) this.lastPacketEnd = link.position;
    return qp.sq.done !== done && qp.mayProceed;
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
    this.checkedPkey = NO_PKEY;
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
    if (peer === undefined || !peer.open || op.invalidates) return false;
    const { receives } = peer;
    const { keys } = peer.responder;
    if (op.usesReceive && receives === undefined) return false;
    if (op.opClass !== OpClass.SEND) return remote.length > 0 && keys.find(remote.key) !== undefined;
    // The look costs cache misses, since the owner is at work on the ring.
    if ((++this.sendsSinceLook & 63) !== 0 || !receives?.peek()) return false;
    return receives.oldest.count > 0 && keys.find(receives.oldest.first.key) !== undefined;
  }

  /** The checks of the two queue pairs' states are made again only when one of those has changed. */
  private isOpen(peer: PeerQueuePair): boolean {
    const { qp } = this;
    if (this.checkedPkey !== qp.pkey || this.checkedRevision !== peer.shownRevision) this.checkStates(peer);
    return (
      this.checkedPkey !== NO_PKEY && (peer.ring.expectedPsn === (qp.sendPsn & 0xffffff) || !this.reliable)
    );
  }

  private checkStates(peer: PeerQueuePair): void {
    this.checkedRevision = peer.refresh();
    this.checkedPkey = peer.open && this.dropCause(peer) === undefined ? this.qp.pkey : NO_PKEY;
  }

  /** Waits as after an RNR NAK (RT-3). Looking again before the delay is over spends none of `rnr_retry`. */
  private awaitReceive(peer: PeerQueuePair): void {
    if (this.rnrTimer.running) return;
    this.link.noteRnrNak();
    if (!this.completer.retries.spendRnr()) return;
    this.rnrTimer.start(rnrDelayUs(peer.responder.minRnrTimer));
    if (!this.isStalled) this.link.addStalled(this);
    this.isStalled = true;
  }
}
