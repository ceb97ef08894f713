import { endCall } from '../core/after-call.js';
import type { Runtime } from '../core/runtime.js';
import { Timer, TimerHeap } from '../core/timers.js';

/** A seeded generator: a Weyl sequence through a 32-bit mixing function. */
export class Dice {
  private state: number;

  constructor(seed: number) {
    this.state = seed | 0;
    this.state = this.random32() ^ Math.floor(seed / 2 ** 32);
  }

  random32(): number {
    let bits = (this.state = (this.state + 0x9e3779b9) | 0);
    bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return (bits ^ (bits >>> 16)) >>> 0;
  }

  /** From 0 up to 1. */
  fraction(): number {
    return this.random32() / 2 ** 32;
  }

  happens(chance: number): boolean {
    return chance > 0 && this.fraction() < chance;
  }
}

/** Time that moves only when it is told to. */
export class VirtualRuntime implements Runtime {
  private time = 0;
  private readonly timers = new TimerHeap(() => this.time);
  /** Counts what was scheduled for user code, so that `run` knows when to let it catch up. */
  deferred = 0;

  constructor(
    private readonly dice: Dice,
    /** Runs after each moment's events. */
    private readonly afterStep: () => void,
  ) {}

  get nextDeadlineUs(): number {
    return this.timers.first?.deadlineUs ?? Infinity;
  }

  /** Moves to the next deadline, unless that lies beyond `limitUs`; then it moves there and returns false. */
  step(limitUs: number): boolean {
    const deadlineUs = this.nextDeadlineUs;
    this.time = Math.max(this.time, Math.min(deadlineUs, limitUs));
    if (deadlineUs > limitUs) return false;
    this.timers.fireDue();
    this.afterStep();
    endCall();
    return true;
  }

  nowUs(): number {
    return this.time;
  }

  timer(callback: () => void): Timer {
    return new Timer(this.timers, callback);
  }

  random32(): number {
    return this.dice.random32();
  }

  defer(callback: () => void): void {
    this.deferred++;
    queueMicrotask(callback);
  }

  nextTurn(callback: () => void): void {
    this.timer(() => this.defer(callback)).start(0);
  }

  mustYield(): boolean {
    return false;
  }

  hold(): void {}

  release(): void {}

  expect(): void {}

  progress(): void {}

  poll(): void {}
}
