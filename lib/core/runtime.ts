import type { Timer } from './timers.js';

/** What a poll asks for. A link may leave the rest unread, so that the caller can post receives in between. */
export interface Demand {
  /** Counts the completions of the queue that is polled, on 32 bits. */
  readonly tail: number;
  readonly wanted: number;
}

/** Time, chance and scheduling: the event loop's, or a simulator's. The engines have no other source of them. */
export interface Runtime {
  nowUs(): number;
  /** A timer never keeps the process alive. */
  timer(callback: () => void): Timer;
  random32(): number;
  /** Runs user-visible work soon, but never inside a verbs call. */
  defer(callback: () => void): void;
  nextTurn(callback: () => void): void;
  /** Whether the event loop has been kept waiting for long enough. */
  mustYield(): boolean;
  /** Keeps the process alive until the matching `release`. */
  hold(): void;
  release(): void;
  /** Says that the caller now waits for traffic, which is worth a short spin. */
  expect(): void;
  /** Takes in what has arrived. Only with `network` does that cost a system call. */
  progress(network: boolean): void;
  /** The same for a poll, which also fires what is due, since its caller may never yield to the event loop. */
  poll(network: boolean, starved: boolean, demand: Demand): void;
}
