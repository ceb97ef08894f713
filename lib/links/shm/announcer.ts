import { constants } from 'node:os';
import { native } from '../../base/native.js';
import { storeRelease } from '../../base/shared-words.js';
import { closeAttached, type Channel } from '../channel.js';
import { reactor } from '../../runtime/reactor.js';
import { Message, LinkWord } from './layout.js';

const { EPIPE, ECONNRESET, ENOENT } = constants.errno;
const FIRST_RETRY_US = 500;
const LAST_RETRY_US = 100_000;

function encode(words: number[]): Uint8Array {
  const message = new Int32Array(Message.WORDS);
  message.set(words);
  return new Uint8Array(message.buffer);
}

const WAKE = encode([Message.WAKE]);

/**
 * Tells a peer of our segments and queue pairs as soon as they exist. The messages wait in its socket, so it
 * can use them later even while we are stopped.
 */
export class Announcer {
  private readonly backlog = new Set<{ bytes: Uint8Array; segment: number }>();
  private readonly segments = new Set<number>();
  private readonly retry = reactor.timer(() => this.drain());
  private retryUs = FIRST_RETRY_US;

  constructor(
    private readonly channel: Channel,
    private readonly words: Int32Array,
  ) {}

  /** With `segment`, its descriptor goes along. */
  send(words: number[], segment = 0): void {
    if (this.backlog.add({ bytes: encode(words), segment }).size === 1) this.drain();
  }

  offerSegment(segment: number): void {
    if (this.segments.has(segment)) return;
    // A freed segment holds no pages, only the peer's address space, so it can wait until now.
    for (const old of this.segments) {
      if (!native.segmentLives(old) && this.segments.delete(old)) this.send([Message.SEGMENT_GONE, old]);
    }
    this.segments.add(segment);
    this.send([Message.SEGMENT, segment], segment);
  }

  /** If the socket is full, the peer has something to wake up for already. */
  wake(): void {
    this.channel.send(WAKE);
  }

  close(): void {
    this.backlog.clear();
    this.retry.stop();
  }

  private drain(): void {
    for (const message of this.backlog) {
      const fd = message.segment === 0 ? -1 : native.openSegment(message.segment);
      const result = message.segment !== 0 && fd < 0 ? fd : this.channel.send(message.bytes, fd);
      closeAttached(fd);
      if (result < 0 && ![EPIPE, ECONNRESET, ENOENT].includes(-result)) {
        this.retry.start(this.retryUs);
        this.retryUs = Math.min(LAST_RETRY_US, 2 * this.retryUs);
        return;
      }
      this.backlog.delete(message);
      this.retryUs = FIRST_RETRY_US;
      storeRelease(this.words, LinkWord.MESSAGES, this.words[LinkWord.MESSAGES] + 1);
    }
  }
}
