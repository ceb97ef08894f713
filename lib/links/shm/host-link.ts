import { afterCall } from '../../core/after-call.js';
import type { Context } from '../../core/context.js';
import type { DirectPeer, Visit } from '../../core/memory/domain.js';
import type { Gid } from '../../base/gid.js';
import type { Grant } from '../../core/memory/grant.js';
import { native } from '../../base/native.js';
import { loadAcquire, storeRelease } from '../../base/shared-words.js';
import { barrier, fence, hasBarrier } from '../../base/barrier.js';
import { closeAttached, type Channel } from '../channel.js';
import { reactor } from '../../runtime/reactor.js';
import type { Deliver } from '../format/arrival.js';
import { Imports } from './imports.js';
import { kindOf, LAYOUT_VERSION, SocketMessage, LinkWord, WAKE_BYTES } from './layout.js';
import { Announcer } from './announcer.js';
import type { LinkUser } from './record-reader.js';
import { RingLink } from './ring-link.js';
import { SharedKeys } from './shared-keys.js';
import { PeerVisit } from './visit.js';
import type { PeerQueuePair } from './peer-queue-pair.js';
import type { Demand } from '../../core/runtime.js';
import type { Member, PeerLink } from '../../runtime/peer-set.js';

export interface LinkOwner {
  /** Reads the greetings that have arrived. */
  acceptPeers(): void;
  forget(link: HostLink): void;
}

/** The words of a message, or undefined if it is none of ours. */
export function decodeMessage(bytes: Uint8Array): Int32Array | undefined {
  return bytes.length === SocketMessage.WORDS * 4 ? new Int32Array(bytes.slice().buffer) : undefined;
}

/** All between two devices on one host: the sockets, what each has shared, and who is working on whose memory. */
export class HostLink extends RingLink implements DirectPeer, PeerLink {
  readonly announcer: Announcer;
  /** Two, if both sides dialled at once. Each sends on its first. */
  private readonly channels = new Set<Channel>();
  private readonly keys = new SharedKeys(this.buffer);
  private readonly stalled: LinkUser[] = [];
  private readonly member: Member;
  private nextStalled = 0;
  private messagesSeen = 0;
  private keysVersion = 1;
  private visitMark = 0;
  private lastVisit: PeerVisit | undefined = undefined;
  private rnrNaksSeen = 0;
  private lost = false;

  constructor(
    context: Context,
    deliver: Deliver,
    peerGid: Gid,
    channel: Channel,
    private readonly owner: LinkOwner,
  ) {
    super(context, deliver, peerGid);
    try {
      this.member = reactor.peers.add(this);
    } catch (error) {
      this.freeSegment();
      throw error;
    }
    const { word0, word1, word2, word3 } = context.hostGid;
    const hello = [
      LAYOUT_VERSION,
      word0,
      word1,
      word2,
      word3,
      context.keys.table.disguise,
      Number(hasBarrier()),
    ];
    this.words[LinkWord.KEYS_VERSION] = this.keysVersion;
    this.announcer = new Announcer(channel, this.words);
    this.announcer.send([SocketMessage.HELLO, ...hello], this.memory.segment);
    this.announcer.send([SocketMessage.BELL, this.member.index], reactor.peers.bellSegment);
    this.listenTo(channel);
  }

  listenTo(channel: Channel): void {
    this.channels.add(channel);
    channel.onMessage = (bytes, fd) => {
      if (bytes.length === WAKE_BYTES && fd < 0) reactor.peers.noteWake();
      else this.onMessage(decodeMessage(bytes), fd);
    };
    channel.onEnd = () => this.lose('the peer has closed its device, or its thread or process has ended');
    channel.isLast = () => this.hasReadAll;
    channel.readBy('host');
  }

  get needsPolling(): boolean {
    return (
      this.stalled.length > 0 ||
      this.imports === undefined ||
      loadAcquire(this.imports.words, LinkWord.HAS_BELL) === 0
    );
  }

  progress(demand: Demand | undefined): boolean {
    const hasNews = this.imports !== undefined && this.look(this.imports, demand);
    if (this.imports === undefined || this.waiting.size > 0 || this.stalled.length > 0) this.serveOthers();
    return hasNews;
  }

  answerBell(): void {
    // An exchange, so that the ring is read after it on arm64 too.
    Atomics.exchange(this.words, LinkWord.RUNG, 0);
  }

  showPolled(polled: boolean): void {
    storeRelease(this.words, LinkWord.POLLED, polled ? 1 : 0);
  }

  private serveOthers(): void {
    if (this.closed) return;
    if (this.imports === undefined && loadAcquire(this.words, LinkWord.MAPPED) !== 0) this.readRing();
    if (this.waiting.size > 0) this.serveWaiting();
    if (this.stalled.length > 0) this.retryOneStalled();
  }

  /** Reads what the peer has told us. That takes a system call only if there is something. */
  readSocket(): void {
    if (!this.hasReadAll) this.readMessages();
  }

  private get hasReadAll(): boolean {
    const { imports } = this;
    return (
      imports !== undefined && loadAcquire(imports.words, LinkWord.SOCKET_MESSAGES) === this.messagesSeen
    );
  }

  private readMessages(): void {
    if (this.imports === undefined) this.owner.acceptPeers();
    for (const channel of this.channels) channel.read(true);
  }

  /** Has the user look for a receive whenever this thread polls (LB-1). */
  addStalled(user: LinkUser): void {
    this.stalled.push(user);
    reactor.peers.pollWhileNeeded(this.member);
  }

  /** We found no receive. The peer counts that as a NAK that it sent, as on the other routes (CT-1). */
  noteRnrNak(): void {
    this.words[LinkWord.RNR_NAKS]++;
  }

  /** Brings our counter up to date with what the peer has noted. */
  countRnrNaks(): void {
    const noted = this.imports?.words[LinkWord.RNR_NAKS] ?? this.rnrNaksSeen;
    this.context.counters.rnr_naks_sent += (noted - this.rnrNaksSeen) >>> 0;
    this.rnrNaksSeen = noted;
  }

  /**
   * Until `endVisit`, what the peer shows stays valid: it waits for us before it revokes anything. False if it shows
   * nothing any more. Data has to land first, then the records that tell of it, and only then may the visit end.
   */
  beginVisit(imports: Imports, peer: PeerQueuePair): boolean {
    const { words } = imports;
    words[LinkWord.VISITED_QPN] = peer.responder.qpn;
    storeRelease(words, LinkWord.VISIT, (this.visitMark = (this.visitMark + 2) & 0x3fffffff) + 1);
    if (this.fences) fence();
    return imports.refreshKeys();
  }

  endVisit(imports: Imports): void {
    storeRelease(imports.words, LinkWord.VISIT, this.visitMark);
  }

  currentVisit(): Visit | undefined {
    const mark = this.closed ? 0 : loadAcquire(this.words, LinkWord.VISIT);
    if ((mark & 1) === 0) return undefined;
    if (this.lastVisit?.mark !== mark) {
      // One socket of two may have been turned away by a peer that lives.
      const peerHasGone = (): boolean => [...this.channels].every((channel) => channel.hungUp);
      this.lastVisit = new PeerVisit(this.words, mark, peerHasGone);
    }
    return this.lastVisit;
  }

  /** Calls back once the peer has seen what we have changed so far, or is dead. */
  whenSeen(callback: () => void): void {
    barrier();
    const visit = this.currentVisit();
    if (visit === undefined) callback();
    else visit.whenOver(callback);
  }

  /** Completes the receives that the peer has filled, and runs its packets. */
  readRing(): void {
    if (!this.closed && this.imports === undefined) this.readSocket();
    if (!this.closed && this.imports !== undefined) this.drain(this.imports, undefined);
  }

  offer(grant: Grant): void {
    if (this.closed) return;
    if (grant.memory.segment !== 0) this.announcer.offerSegment(grant.memory.segment);
    this.keys.show(this.context.keys.table.slotOf(grant.key), grant);
  }

  hide(grant: Grant): void {
    if (this.closed || this.lost) return;
    this.keys.hide(this.context.keys.table.slotOf(grant.key));
    storeRelease(this.words, LinkWord.KEYS_VERSION, (this.keysVersion = (this.keysVersion + 1) | 0 || 1));
  }

  onMessage(message: Int32Array | undefined, fd: number): void {
    const { imports } = this;
    const kind = kindOf(message);
    this.messagesSeen = (this.messagesSeen + 1) | 0;
    if (message !== undefined && kind === SocketMessage.HELLO && imports === undefined)
      this.onHello(message, fd);
    else if (message !== undefined && kind === SocketMessage.SEGMENT && imports !== undefined)
      imports.addSegment(message[1], fd);
    else if (message !== undefined && kind === SocketMessage.BELL && imports !== undefined) {
      imports.addBell(message[1], fd);
      storeRelease(this.words, LinkWord.HAS_BELL, imports.bell === undefined ? 0 : 1);
    } else closeAttached(fd);

    if (message === undefined) this.lose('the peer sent nonsense');
    else if (kind === SocketMessage.SEGMENT_GONE) imports?.removeSegment(message[1]);
    else if (kind === SocketMessage.QUEUE_PAIR_GONE) imports?.removeQueuePair(message[1]);
    else if (kind === SocketMessage.QUEUE_PAIR) {
      imports?.addQueuePair(message);
      afterCall(() => this.records.users.get(message[9])?.onPeerReady());
    }
  }

  close(): void {
    if (this.closed) return;
    this.closed = true;
    storeRelease(this.words, LinkWord.KEYS_VERSION, 0);
    this.countRnrNaks();
    reactor.peers.remove(this.member);
    this.owner.forget(this);
    this.announcer.close();
    for (const channel of this.channels) channel.close();
    this.imports?.close();
    this.imports = undefined;
    this.freeSegment();
  }

  protected startPolling(): void {
    reactor.peers.startPolling(this.member);
  }

  private freeSegment(): void {
    this.memory.release();
    native.discard(this.buffer);
  }

  protected sendWake(): void {
    this.announcer.wake();
  }

  protected lose(reason: string): void {
    if (this.lost) return;
    this.lost = true;
    // The peer may well be alive, and the link stays until it can no longer be at work on our memory.
    storeRelease(this.words, LinkWord.KEYS_VERSION, 0);
    afterCall(() => this.whenSeen(() => afterCall(() => this.endUsers(reason))));
  }

  private endUsers(reason: string): void {
    // What the peer finished before it went still counts.
    if (!this.closed) this.readSocket();
    this.readRing();
    const waiting = [...this.waiting];
    this.close();
    for (const user of this.records.users.values()) user.onLinkLost(reason);
    for (const sender of waiting) sender.resume();
  }

  private onHello(message: Int32Array, fd: number): void {
    const imports = Imports.open(fd, message[6]);
    if (imports === undefined) {
      this.lose("the peer's memory cannot be mapped; this process may be out of descriptors or memory");
      return;
    }
    this.fences = !hasBarrier() || message[7] === 0;
    this.attach(imports);
  }

  private retryOneStalled(): void {
    const { stalled } = this;
    const index = (this.nextStalled = (this.nextStalled + 1) % stalled.length);
    if (stalled[index].retryStalled()) return;
    stalled[index] = stalled[stalled.length - 1];
    stalled.pop();
  }
}
