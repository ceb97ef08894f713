// Sanitizers cannot see the protocols between processes, so models of them are run in every order.
import { describe, expect, test } from 'vitest';
import { explore } from './explore.js';
import { mapping, revoking, sleeping, waitingForRoom } from './protocols.js';

const LATE_WRITE = 'the peer wrote after the close';
const LOST = 'a message is never taken';
const STUCK = 'the writer never resumes';

const ONE_SENDER = { messages: { peer: 2 }, fates: { peer: 'dies' } };
const TWO_SENDERS = { messages: { first: 1, second: 1 }, fates: { first: 'stops', second: 'stops' } };
const REVOKING_NEEDS = { barrier: LATE_WRITE, wait: LATE_WRITE, 'end of file': 'the close never returns' };
const SLEEPING_NEEDS = { barrier: LOST, 'look after parking': LOST, 'look before sleeping': LOST };

/** `needs` gives the fault that comes of leaving out each step. */
function check(model, options, needs) {
  test('holds in every order', () => {
    expect(explore(model(options))).toBeUndefined();
  });

  test.each(Object.entries(needs))('without "%s", %s', (without, fault) => {
    expect(explore(model({ ...options, without }))).toMatchObject({ fault });
  });
}

describe.each([
  ['with membarrier', false],
  ['with fences', true],
])('%s', (_, fences) => {
  describe.each([
    ['closing a region', revoking, {}, { ...REVOKING_NEEDS, 'key first': LATE_WRITE }],
    ['giving a link up', revoking, { givesUp: true }, REVOKING_NEEDS],
    [
      'sleeping beside a sender that may die',
      sleeping,
      ONE_SENDER,
      { ...SLEEPING_NEEDS, 'clear first': LOST },
    ],
    ['sleeping beside two senders that may stop', sleeping, TWO_SENDERS, SLEEPING_NEEDS],
    ['waiting for room', waitingForRoom, {}, { barrier: STUCK, 'look after parking': STUCK }],
  ])('%s', (_name, model, options, needs) => {
    check(model, { ...options, fences }, fences ? { ...needs, fence: needs.barrier } : needs);
  });
});

describe('mapping a region that is being freed', () => {
  const fault = 'a view shows another allocation';
  check(mapping, {}, { barrier: fault, fence: fault, 'second look': fault });
});
