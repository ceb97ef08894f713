// What the Workers can do.
import { setTimeout as sleep } from 'node:timers/promises';

export function invert({ name, pixels }) {
  if (pixels.length === 0) throw new RangeError(`${name} has no pixels`);
  return { name, pixels: pixels.map((pixel) => 255 - pixel) };
}

export const dawdle = (ms, signal) => sleep(ms, 'finished', { signal });
