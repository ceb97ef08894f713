const MIN_WINDOW = 16;
/** On a short path a larger window only drives the packets out of the cache. */
const MAX_WINDOW = 512;
/** A longer path gets a packet for each microsecond of its round trip, up to this. */
const MAX_LONG_WINDOW = 4096;
const FIRST_WINDOW = 64;
/** The kernel charges a socket about twice a packet's size. */
const BUFFER_SHARE = 2.5;
const MIN_RESEND_US = 250;
const FIRST_RESEND_US = 100_000;
const MAX_BACKOFF = 24;
/** So many ACKs make up for one gap. */
const ACKS_PER_GAP = 128;

/** How many packets may be unanswered: it grows while they arrive and shrinks when they are lost. */
export class CongestionWindow {
  packets: number;
  ceiling: number;
  /** How many packets a socket's buffer holds. */
  private readonly fitting: number;
  private threshold = MAX_LONG_WINDOW;
  private earned = 0;
  /** Packets answered since the last loss, and the average of such runs. */
  private run = 0;
  private usualRun = 0;

  constructor(bufferBytes: number, mtuBytes: number) {
    this.fitting = Math.max(MIN_WINDOW, Math.floor(bufferBytes / (BUFFER_SHARE * Math.max(mtuBytes, 512))));
    this.ceiling = Math.min(MAX_WINDOW, this.fitting);
    this.packets = Math.min(FIRST_WINDOW, this.ceiling);
  }

  onShortestRoundTrip(us: number): void {
    this.ceiling = Math.min(Math.max(MAX_WINDOW, Math.min(us, MAX_LONG_WINDOW) | 0), this.fitting);
    this.packets = Math.min(this.packets, this.ceiling);
  }

  onAnswered(packets: number): void {
    this.run = Math.min(this.run + packets, MAX_WINDOW);
    if (this.packets < this.threshold)
      this.packets = Math.min(this.packets + packets, this.threshold, this.ceiling);
    else if (this.packets < this.ceiling && (this.earned += packets) >= this.packets) {
      this.earned = 0;
      this.packets++;
    }
  }

  /** While most windows get through whole, the losses are more likely chance than a full queue, so it shrinks less. */
  onLoss(): void {
    this.usualRun += (this.run - this.usualRun) >> 3;
    const harmless = Math.min(this.packets, FIRST_WINDOW, (this.usualRun / 3) | 0);
    this.packets = this.threshold = Math.max(MIN_WINDOW, this.packets >> 1, harmless);
    this.earned = this.run = 0;
  }

  /** Nothing came back. The peer may only be busy, so the window can soon regain its size. */
  onSilence(): void {
    this.threshold = Math.max(this.threshold, this.packets);
    this.packets = MIN_WINDOW;
  }
}

/** Measures the round trip, to tell when an answer is overdue long before the ACK timeout (LB-1). */
export class RoundTrip {
  private smoothedUs = -0.5;
  private spreadUs = 0.5;
  /** How often the wait before a resend has been doubled. */
  private backoff = 0;
  /** When the last overdue packet went again, if nothing has been answered since. */
  private resentUs = -Infinity;
  private timing = false;
  private timedPsn = 0;
  private sentUs = 0.5;
  private shortestUs = Infinity;

  constructor(private readonly window: CongestionWindow | undefined) {}

  get resendAfterUs(): number {
    return this.usualUs * (1 << this.backoff);
  }

  private get usualUs(): number {
    if (this.smoothedUs < 0) return FIRST_RESEND_US;
    return Math.max(MIN_RESEND_US, 2 * this.smoothedUs + 4 * this.spreadUs);
  }

  get wantsSample(): boolean {
    return !this.timing;
  }

  /** Times the first answer that covers `psn`. */
  onSent(psn: number, nowUs: number): void {
    this.timing = true;
    this.timedPsn = psn;
    this.sentUs = nowUs;
  }

  onAnswered(endPsn: number, nowUs: number): void {
    // An answer right after a resend suggests loss rather than a slower path, though it may be one to an earlier try.
    if (nowUs - this.resentUs < this.usualUs) this.backoff >>= 1;
    this.resentUs = -Infinity;
    if (!this.timing || ((endPsn - this.timedPsn) | 0) <= 0) return;
    this.timing = false;
    // Until now the backoff had to stand: on a path that has slowed, nothing else would let an answer be timed.
    this.backoff = 0;
    const sample = nowUs - this.sentUs;
    if (sample < this.shortestUs) this.window?.onShortestRoundTrip((this.shortestUs = sample));
    const first = this.smoothedUs < 0;
    this.spreadUs = first ? sample / 2 : 0.75 * this.spreadUs + 0.25 * Math.abs(sample - this.smoothedUs);
    this.smoothedUs = first ? sample : 0.875 * this.smoothedUs + 0.125 * sample;
  }

  /** The peer has all before `psn` and misses that one, so it is not that answers are slow. */
  onLoss(psn: number, nowUs: number): void {
    this.onAnswered(psn, nowUs);
    this.timing = false;
    this.backoff = 0;
  }

  /** The peer has answered a later packet than the one that is overdue. True if that shortens the wait. */
  onLaterAnswer(): boolean {
    if (this.resentUs === -Infinity) return false;
    this.resentUs = -Infinity;
    this.backoff >>= 1;
    return true;
  }

  /** An answer to a packet sent twice cannot be timed. */
  onResend(): void {
    this.timing = false;
  }

  onOverdue(nowUs: number): void {
    this.resentUs = nowUs;
    this.backoff = Math.min(this.backoff + 1, MAX_BACKOFF);
  }
}

/** A responder's view of whether its path keeps losing packets: three gaps within a few hundred ACKs say so. */
export class LossGauge {
  private level = 0;

  onGap(): void {
    this.level = Math.min(this.level + ACKS_PER_GAP, 4 * ACKS_PER_GAP);
  }

  /** Counts an ACK. True if it had better go twice: when the last one is lost, the requester stands idle. */
  onAck(): boolean {
    return this.level > 0 && this.level-- > 2 * ACKS_PER_GAP;
  }
}
