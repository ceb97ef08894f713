import { copies } from '../../core/memory/copy-queue.js';
import { Memory } from '../../core/memory/memory.js';

const CELLS = 64;
const buffer = new ArrayBuffer(CELLS * 8);
const { slot } = Memory.own(buffer);
let next = 0;

/** Where atomics' old values pass between host order in memory and the two halves in a header. */
export const scratchWords = new Int32Array(buffer);

/** Adds 8 bytes to the open copy command, and returns the index of their low word. Call `reserveScratch` first. */
export function appendScratch(): number {
  copies.span(slot, next * 8, 8);
  return 2 * next++;
}

export function reserveScratch(): void {
  if (next < CELLS) return;
  copies.flush();
  next = 0;
}
