import { constants } from 'node:os';
import { native } from '../../base/native.js';
import { storeRelease } from '../../base/shared-words.js';
import { closeAttached, type Channel } from '../channel.js';
import { reactor } from '../../runtime/reactor.js';
import { SocketMessage, LinkWord, WAKE_BYTES } from './layout.js';

const { EPIPE, ECONNRESET, ENOENT } = constants.errno;
const FIRST_RETRY_US = 500;
const LAST_RETRY_US = 100_000;

function encode(words: number[]): Uint8Array {
  const message = new Int32Array(SocketMessage.WORDS);
  message.set(words);
  return new Uint8Array(message.buffer);
}

const WAKE = new Uint8Array(WAKE_BYTES);

interface Announcement {
  bytes: Uint8Array;
  /** Its descriptor goes along, unless this is 0. */
  segment: number;
}

/** Who has offered each segment. */
const offers = new Map<number, Set<Announcer>>();
let listening = false;

function withdrawFreedSegments(): void {
  for (const segment of native.takeFreedSegments()) {
    for (const announcer of offers.get(segment) ?? []) announcer.withdrawSegment(segment);
  }
}

/**
 * Tells a peer of our segments and queue pairs as soon as they exist. The messages wait in its socket, so it
 * can use them later even while we are stopped. What a stopped peer has no room for waits here, and is dropped
 * if its subject goes first, so the backlog never outgrows what exists and what the peer has been told.
 */
export class Announcer {
  private readonly backlog = new Set<Announcement>();
  /** What is on offer, and the messages that say so. */
  private readonly segments = new Map<number, Announcement>();
  private readonly queuePairs = new Map<number, Announcement>();
  private readonly retry = reactor.timer(() => this.drain());
  private retryUs = FIRST_RETRY_US;

  constructor(
    private readonly channel: Channel,
    private readonly words: Int32Array,
  ) {
    if (!listening) native.onSegmentsFreed(withdrawFreedSegments);
    listening = true;
  }

  /** With `segment`, its descriptor goes along. */
  send(words: [SocketMessage, ...number[]], segment = 0): void {
    const [kind, qpn] = words;
    if (kind === SocketMessage.QUEUE_PAIR_GONE && this.cancel(this.queuePairs, qpn)) return;
    const announcement = this.enqueue(words, segment);
    if (kind === SocketMessage.QUEUE_PAIR) this.queuePairs.set(qpn, announcement);
  }

  offerSegment(segment: number): void {
    if (this.segments.has(segment)) return;
    // A caller that never yields hears of them only here.
    withdrawFreedSegments();
    offers.set(segment, (offers.get(segment) ?? new Set<Announcer>()).add(this));
    this.segments.set(segment, this.enqueue([SocketMessage.SEGMENT, segment], segment));
  }

  withdrawSegment(segment: number): void {
    this.forgetOffer(segment);
    if (!this.cancel(this.segments, segment)) this.enqueue([SocketMessage.SEGMENT_GONE, segment], 0);
  }

  /** If the socket is full, the peer has something to wake up for already. */
  wake(): void {
    this.channel.send(WAKE);
  }

  close(): void {
    for (const segment of this.segments.keys()) this.forgetOffer(segment);
    this.segments.clear();
    this.backlog.clear();
    this.retry.stop();
  }

  private forgetOffer(segment: number): void {
    const announcers = offers.get(segment);
    announcers?.delete(this);
    if (announcers?.size === 0) offers.delete(segment);
  }

  /** Ends an offer. True if the peer has not been sent it, and so need not hear of its end. */
  private cancel(offered: Map<number, Announcement>, id: number): boolean {
    const announcement = offered.get(id);
    offered.delete(id);
    return announcement !== undefined && this.backlog.delete(announcement);
  }

  private enqueue(words: number[], segment: number): Announcement {
    const announcement = { bytes: encode(words), segment };
    this.backlog.add(announcement);
    // The peer may have made room since, and a caller that never yields fires no timer.
    this.drain();
    return announcement;
  }

  private drain(): void {
    for (const announcement of this.backlog) {
      if (!this.transmit(announcement)) {
        if (this.retry.running) return;
        this.retry.start(this.retryUs);
        this.retryUs = Math.min(LAST_RETRY_US, 2 * this.retryUs);
        return;
      }
      this.backlog.delete(announcement);
      this.retryUs = FIRST_RETRY_US;
      storeRelease(this.words, LinkWord.SOCKET_MESSAGES, this.words[LinkWord.SOCKET_MESSAGES] + 1);
    }
  }

  /** False if it is worth trying again. */
  private transmit({ bytes, segment }: Announcement): boolean {
    if (segment !== 0 && !this.channel.takesDescriptor) return false;
    const fd = segment === 0 ? -1 : native.openSegment(segment);
    const result = segment !== 0 && fd < 0 ? fd : this.channel.send(bytes, fd);
    closeAttached(fd);
    return result === 0 || [EPIPE, ECONNRESET, ENOENT].includes(-result);
  }
}
