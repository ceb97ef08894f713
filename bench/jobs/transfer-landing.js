// Where a long transfer's receiver keeps every byte, to check them all afterwards.
import { checkPattern } from '../harness/workload.js';

const areas = [];

/** Its pages are touched now, so that no contender is timed on page faults. */
export function landingArea(bytes) {
  areas.push(Buffer.allocUnsafeSlow(bytes).fill(1));
  return areas.at(-1);
}

export function check() {
  areas.forEach(checkPattern);
}
