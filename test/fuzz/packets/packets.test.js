// Packets with valid ICRCs and anything else wrong, from the connected peer. See ../options.js for longer runs.
import fc from 'fast-check';
import { test } from 'vitest';
import { fuzzOptions, fuzzTimeout } from '../options.js';
import { Peer, scripts } from './steps.js';
import { Target } from './target.js';

/** Most of the code lies behind the states that receive. */
const WEIGHTS = { RESET: 1, INIT: 1, RTR: 3, RTS: 10, SQD: 3, SQE: 2, ERR: 1 };

function setUps(type) {
  const states = Object.entries(WEIGHTS).filter(([state]) => type !== 'RC' || state !== 'SQE');
  return fc.record({
    type: fc.constant(type),
    state: fc.oneof(...states.map(([state, weight]) => ({ weight, arbitrary: fc.constant(state) }))),
    usesSrq: fc.boolean(),
    psn: fc.constantFrom(0, 2 ** 23 - 2, 2 ** 24 - 2),
    depth: fc.constantFrom(1, 4, 64),
  });
}

test.for([
  ['RC', 120],
  ['UC', 30],
  ['UD', 30],
])('PK-9 MR-3 no packet harms a %s queue pair, in any state', fuzzTimeout, ([type, quickRuns]) => {
  const property = fc.property(setUps(type), scripts, (setUp, steps) => {
    const target = new Target(setUp);
    try {
      const peer = new Peer(target, type);
      for (const each of steps) peer[each.does](each);
      target.check();
    } finally {
      target.net.close();
    }
  });
  fc.assert(property, fuzzOptions(quickRuns));
});
