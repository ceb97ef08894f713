import type { Runtime } from '../core/runtime.js';
import type { Timer } from '../core/timers.js';

/** A timer for code above the verbs. The runtime's own can fire inside a verbs call; this one never does. */
export class Alarm {
  private readonly timer: Timer;
  private due = false;

  constructor(runtime: Runtime, callback: () => void) {
    this.timer = runtime.timer(() => {
      this.due = true;
      runtime.defer(() => {
        if (!this.due) return;
        this.due = false;
        callback();
      });
    });
  }

  get running(): boolean {
    return this.due || this.timer.running;
  }

  start(delayUs: number): void {
    this.due = false;
    this.timer.start(delayUs);
  }

  stop(): void {
    this.due = false;
    this.timer.stop();
  }
}
