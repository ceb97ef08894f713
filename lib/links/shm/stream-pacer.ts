import { BRIEF_SPINS, spinBriefly } from '../../base/barrier.js';

/** So many looks that find news, with nothing sent between them, make a stream. */
const STREAM_LOOKS = 4;
/** A reader that finds more than this is far enough behind. */
const CLOSE_BYTES = 8192;
/** Twice what a writer needs for a small message, so that the pause grows as long as the stream is dense. */
const SPINS_FOR_RECORD = 40;
/** A third of what it needs, so that the writer does not run out of receives meanwhile. */
const SPINS_FOR_RECEIVE = 7;
const MOST_SPINS = 5 * BRIEF_SPINS;

/**
 * A reader on the heels of a stream takes each cache line away while it is being written, which slows the writer several
 * times over. So before its next look, it lets the writer get ahead for some microseconds.
 */
export class StreamPacer {
  private spins = 0;
  private unanswered = 0;
  private answeredAt = 0;

  pause(): void {
    if (this.spins !== 0) spinBriefly(this.spins);
  }

  onNothing(): void {
    if (this.spins !== 0) this.unanswered = this.spins = 0;
  }

  /** `written` is the position in our own ring, and `receives` how many the stream's queue can hold. */
  onNews(written: number, caughtUp: boolean, bytes: number, records: number, receives: number): void {
    this.spins = 0;
    if (written !== this.answeredAt) this.unanswered = 0;
    else if (this.unanswered < STREAM_LOOKS) this.unanswered++;
    else if (caughtUp && bytes < CLOSE_BYTES)
      this.spins = Math.max(
        BRIEF_SPINS,
        Math.min(records * SPINS_FOR_RECORD, receives * SPINS_FOR_RECEIVE, MOST_SPINS),
      );
    this.answeredAt = written;
  }
}
