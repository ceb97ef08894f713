/** Longer than a sleeping peer takes to wake and answer, or two peers that once slept would go on doing so. */
const LONG_SPIN_US = 200;
const SHORT_SPIN_US = 2;
const MOST_SHORT_SPINS = 63;

/**
 * How long a waiter spins before it sleeps. Long spins that find nothing grow rare: traffic is sparse then, or the
 * peer needs this very core.
 */
export class SpinBudget {
  private shortSpinsLeft = 0;
  private penalty = 0;

  get us(): number {
    return this.shortSpinsLeft === 0 ? LONG_SPIN_US : SHORT_SPIN_US;
  }

  onFound(): void {
    this.shortSpinsLeft = this.penalty = 0;
  }

  onGivenUp(): void {
    if (this.shortSpinsLeft > 0) this.shortSpinsLeft--;
    else {
      this.shortSpinsLeft = this.penalty;
      this.penalty = Math.min(2 * this.penalty + 1, MOST_SHORT_SPINS);
    }
  }
}
