import type { Runtime } from '../core/runtime.js';
import { Alarm } from '../runtime/alarm.js';

export const FIRST_RESEND_US = 50_000;
const LONGEST_RESEND_US = 1_000_000;

/** Sends a message, and then again at growing intervals until it is stopped. */
export class Resender {
  private readonly timer: Alarm;
  private transmit: () => void = () => {};
  private resends = 0;

  /** `shouldResend` is asked before each resend, with how many there have been. */
  constructor(
    private readonly runtime: Runtime,
    shouldResend: (resends: number) => boolean,
  ) {
    this.timer = new Alarm(runtime, () => {
      if (!shouldResend(this.resends)) return;
      this.resends++;
      this.sendAndWait();
    });
  }

  start(transmit: () => void): void {
    this.transmit = transmit;
    this.resends = 0;
    this.sendAndWait();
  }

  /** Out of turn, for a peer that has asked again. */
  repeat(): void {
    this.transmit();
  }

  stop(): void {
    this.timer.stop();
  }

  private sendAndWait(): void {
    this.transmit();
    // The jitter spreads out a crowd that was turned away together.
    const jitter = 1 + this.runtime.random32() / 2 ** 33;
    this.timer.start(Math.min(FIRST_RESEND_US * 2 ** this.resends, LONGEST_RESEND_US) * jitter);
  }
}
