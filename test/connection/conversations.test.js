// Random sends, receives, pauses, aborts, closes and deaths on both sides, on every route.
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { fuzzOptions, fuzzTimeout } from '../fuzz/options.js';
import { pattern, recvJson, sendJson } from './behaviours.js';
import { digest, LARGEST, play } from './script.js';
import { ROUTES } from './support.js';

const pausing = { pauseMs: fc.constantFrom(0, 0, 0, 1, 5), blocks: fc.boolean() };
const burst = (maxSize, maxRepeat, weight) => ({
  weight,
  arbitrary: fc.record({
    size: fc.noBias(fc.nat(maxSize)),
    repeat: fc.noBias(fc.integer({ min: 1, max: maxRepeat })),
    cuts: fc.array(fc.noBias(fc.nat()), { maxLength: 3 }),
    how: fc.constantFrom('send', 'send', 'try', 'abort'),
    waits: fc.boolean(),
    ...pausing,
  }),
});
const sends = fc.array(
  fc.oneof(burst(300, 150, 6), burst(40_000, 20, 6), burst(600_000, 3, 3), burst(LARGEST, 1, 1)),
  { maxLength: 8, size: 'max' },
);
const scriptEnding = (...endings) =>
  fc
    .record({
      seed: fc.nat(10_000),
      sends,
      receives: fc.array(fc.record({ how: fc.constantFrom('recv', 'into', 'reuse', 'abort'), ...pausing }), {
        minLength: 1,
        maxLength: 5,
      }),
      ending: fc.constantFrom(...endings),
      readsLast: fc.constantFrom(false, false, false, true),
    })
    .map((script) => ({ ...script, readsLast: script.readsLast && script.ending === 'close' }));
const anyScript = scriptEnding('close', 'close', 'close', 'end', 'end', 'destroy', 'giveUp');
const highWaterMark = fc.constantFrom(1, 50_000, 1 << 20);

function expectDelivery(sender, receiver) {
  const sent = sender.sent.filter(({ fate }) => fate !== 'withdrawn');
  expect(sent.filter(({ fate }) => fate === 'pending')).toEqual([]);
  expect(sender.bufferedAmount).toBe(0);
  expect(receiver.received).toEqual(sent.slice(0, receiver.received.length).map((entry) => entry.digest));
  const lost = sent.slice(receiver.received.length).filter(({ fate }) => fate === 'resolved');
  if (receiver.end === 'clean' || receiver.closed === 'clean') expect(lost).toEqual([]);
}

async function begin(open, script, options) {
  const conn = await open('script', options);
  await sendJson(conn, script);
  await conn.recv();
  return conn;
}

describe.each(ROUTES)('$name', ({ route, run }) => {
  test('what arrives is a gapless prefix, and after a clean end all', fuzzTimeout, () =>
    run((open) =>
      fc.assert(
        fc.asyncProperty(anyScript, anyScript, highWaterMark, async (ours, theirs, mark) => {
          const near = await play(await begin(open, theirs, { highWaterMark: mark }), ours);
          const reporting = await open('report');
          await reporting.send('script');
          const far = await recvJson(reporting);
          await reporting.close();
          expectDelivery(near, far);
          expectDelivery(far, near);
          if ([ours, theirs].every(({ ending }) => ending === 'close' || ending === 'end'))
            expect([near.closed, far.closed, near.end, far.end]).toEqual(Array(4).fill('clean'));
        }),
        fuzzOptions(15),
      ),
    ),
  );

  test('what a dying peer has sent arrives, and then the failure', fuzzTimeout, () =>
    fc.assert(
      fc.asyncProperty(scriptEnding('none'), scriptEnding('die'), (ours, script) =>
        run(async (open) => {
          const steps = script.sends.map((step) => ({ ...step, how: 'send', waits: true }));
          const near = await play(await begin(open, { ...script, sends: steps }, { keepAlive: 50 }), ours);
          const sent = steps.flatMap(({ size, repeat }, index) =>
            Array.from({ length: repeat }, (_, count) =>
              digest(pattern(size, script.seed + 1000 * index + count)),
            ),
          );
          // Nobody is left to send a lost packet again.
          const mayLose = route === 'sim' || route === 'udp';
          expect(near.received).toEqual(mayLose ? sent.slice(0, near.received.length) : sent);
          expect([near.end, near.closed]).toEqual(['ECONNRESET', 'ECONNRESET']);
        }),
      ),
      fuzzOptions(3),
    ),
  );
});
