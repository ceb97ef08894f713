import { native } from './native.js';

// Sleeping and revoking both need a store to be seen before a later load. The rare side pays for both with
// membarrier, so that the busy side needs no fence. Where that call is refused, both sides fence.

const cell = new Int32Array(new SharedArrayBuffer(4));
let enabled: boolean | undefined;

export function hasBarrier(): boolean {
  return (enabled ??= native.enableBarrier());
}

export function fence(): void {
  Atomics.or(cell, 0, 0);
}

export function barrier(): void {
  if (hasBarrier()) native.barrier();
  else fence();
}

/** A microsecond or two. */
export const BRIEF_SPINS = 400;

/** Does nothing for a time that is too short for a clock or a sleep. */
export function spinBriefly(spins = BRIEF_SPINS): void {
  for (let count = 0; count < spins; count++) Atomics.load(cell, 0);
}

export function pause(milliseconds: number): void {
  Atomics.wait(cell, 0, 0, milliseconds);
}
