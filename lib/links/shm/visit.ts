import { pause } from '../../base/barrier.js';
import { loadAcquire } from '../../base/shared-words.js';
import type { Visit } from '../../core/memory/domain.js';
import { reactor } from '../../runtime/reactor.js';
import { LinkWord } from './layout.js';

/** How long a call that has to know waits for a peer in mid-copy (LB-4). */
const PATIENCE_US = 1_000_000;
/** Most visits are over within this, which is worth spinning for. */
const SPIN_US = 100;
const FIRST_CHECK_US = 1000;
const LAST_CHECK_US = 100_000;

/** One visit of the peer, known by the odd mark that it left in our link segment. */
export class PeerVisit implements Visit {
  readonly qpn: number;
  private readonly callbacks: (() => void)[] = [];
  private readonly timer = reactor.timer(() => this.check());
  private checkUs = FIRST_CHECK_US;
  private isStuck = false;

  constructor(
    private readonly words: Int32Array,
    readonly mark: number,
    private readonly peerHasGone: () => boolean,
  ) {
    this.qpn = words[LinkWord.VISITED_QPN];
  }

  wait(): boolean {
    const startUs = reactor.nowUs();
    while (this.isMarked) {
      const waitedUs = reactor.nowUs() - startUs;
      if (waitedUs < SPIN_US && !this.isStuck) continue;
      if (this.peerHasGone()) return true;
      if ((this.isStuck ||= waitedUs > PATIENCE_US)) return false;
      pause(0.1);
    }
    return true;
  }

  whenOver(callback: () => void): void {
    this.callbacks.push(callback);
    this.check();
  }

  private get isMarked(): boolean {
    return loadAcquire(this.words, LinkWord.VISIT) === this.mark;
  }

  private check(): void {
    if (!this.isMarked || this.peerHasGone()) {
      this.timer.stop();
      for (const callback of this.callbacks.splice(0)) callback();
    } else if (!this.timer.running) {
      this.timer.start(this.checkUs);
      this.checkUs = Math.min(2 * this.checkUs, LAST_CHECK_US);
    }
  }
}
