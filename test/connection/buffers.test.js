// What one reader does with its memory harms no other.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { codeOf, pair, PLACES } from './support.js';

const MiB = 1 << 20;

test.each([false, true])('a detached message spoils no later one (reuse: %s)', async (reuse) => {
  const [[a, b], [c, d]] = [await pair(PLACES.path()), await pair(PLACES.path())];
  const [first, second] = [b.messages({ reuse }), d.messages({ reuse })];
  const [{ value }] = await Promise.all([first.next(), a.send('taken')]);
  await Promise.all([second.next(), c.send('held')]);
  await c.send('queued');
  await sleep(20);
  try {
    void new ReadableStream({ type: 'bytes', start: (controller) => controller.enqueue(value) });
  } catch {
    // Later versions of Node refuse.
  }
  const queued = await second.next().then(
    (step) => String(step.value),
    (error) => error.code,
  );
  expect(['queued', 'EFAULT']).toContain(queued);
  const [e, f] = await pair(PLACES.path());
  const [fresh] = await Promise.all([f.messages({ reuse }).next(), e.send('fresh')]);
  expect(String(fresh.value)).toBe('fresh');
});

test('a loop with reuse keeps its message while another goes on', async () => {
  const [a, b] = await pair(PLACES.path());
  const [slow, fast] = [b.messages({ reuse: true }), b.messages({ reuse: true })];
  const [{ value }] = await Promise.all([slow.next(), a.send(Buffer.alloc(MiB, 1))]);
  for (let round = 0; round < 40; round++) await Promise.all([fast.next(), a.send(Buffer.alloc(MiB, 2))]);
  expect(value.includes(2)).toBe(false);
  await slow.return();
});

test('recv rejects if into is detached while the message arrives', async () => {
  const [a, b] = await pair(PLACES.tcp());
  const into = new Uint8Array(60 * MiB);
  const outcome = codeOf(b.recv({ into }));
  a.send(Buffer.alloc(into.length, 1)).catch(() => {});
  while (into[0] === 0) await nextTurn();
  structuredClone(into, { transfer: [into.buffer] });
  expect(await outcome).toBe('EFAULT');
});
