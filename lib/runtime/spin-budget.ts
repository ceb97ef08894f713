/** Longer than a sleeping peer takes to wake and answer, or two peers that once slept would go on doing so. */
const LONGEST_SPIN_US = 200;
const SHORTEST_SPIN_US = 8;
/** Wake-ups that are further apart than this cost too little to be worth avoiding. */
const SPARSE_US = 250;
/** The CPU time of going to sleep and being woken, on both sides. */
const WAKE_COST_US = 20;
const MOST_LOSS_US = 1000;
/** Spinning pays only if both peers do it, so all threads of a host try again at the same time. */
const RETRY_MS = 64;

/**
 * How long a waiter spins before it sleeps. Each wait that comes soon after the last adds a microsecond, and a pause
 * takes those away. Spinning pauses once it has cost clearly more than the wake-ups that it saved and the work it found.
 */
export class SpinBudget {
  private us = 0;
  private lastWakeUs = 0.5;
  private lossUs = 0.5;
  private retryAtMs = 0.5;

  get mayAllow(): boolean {
    return this.us >= SHORTEST_SPIN_US && (this.lossUs < MOST_LOSS_US || this.retry());
  }

  /** There is work, after a sleep or a spin. */
  onWake(nowUs: number): void {
    this.us = Math.min(LONGEST_SPIN_US, this.limitUs(nowUs) + 1);
    this.lastWakeUs = nowUs;
  }

  limitUs(nowUs: number): number {
    return this.us >> Math.min(31, (nowUs - this.lastWakeUs) / SPARSE_US);
  }

  /** Comes before the `onWake` of a spin that found work. */
  charge(startUs: number, spentUs: number, found: boolean): void {
    const gainUs = found ? WAKE_COST_US + startUs - this.lastWakeUs : 0;
    this.lossUs = Math.max(0, this.lossUs + spentUs - gainUs);
    if (this.lossUs >= MOST_LOSS_US) this.retryAtMs = (Math.floor(Date.now() / RETRY_MS) + 1) * RETRY_MS;
  }

  private retry(): boolean {
    const leftMs = this.retryAtMs - Date.now();
    // The clock may have been set back.
    if (leftMs > 0 && leftMs <= RETRY_MS) return false;
    this.lossUs = 0;
    return true;
  }
}
