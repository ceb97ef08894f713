import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { native } from '../../dist/base/native.js';
import {
  allocated,
  COMPARE_SWAP,
  COPY,
  createPolicy,
  FETCH_ADD,
  firstDifference,
  KiB,
  MiB,
  ORDERED,
  pinned,
  queue,
  ring,
  scramble,
  STAGING,
} from './commands.js';

const seeded = { seed: 20, numRuns: 300 };
const policies = [
  ...native.cpuInfo().kernels.map((kernel) => [kernel, createPolicy('cacheless', { kernel })]),
  ['memcpy', createPolicy('memcpy')],
  ['adaptive', createPolicy('adaptive', { llcBytes: 16 * KiB })],
  ['no policy', -1],
];

const operation = fc.constantFrom(COPY, ORDERED, STAGING);
const upTo = (max) => fc.integer({ min: 0, max });
const length = fc.oneof(upTo(9), upTo(130), upTo(1100), upTo(9000));
const list = fc.array(fc.tuple(upTo(130), length), { minLength: 1, maxLength: 6 });
const total = (spans) => spans.reduce((sum, span) => sum + span[2], 0);

/** Turns `[gap, length]` pairs into spans that follow one another. */
function layOut(slot, pairs) {
  let end = 0;
  return pairs.map(([gap, bytes]) => [slot, (end += gap + bytes) - bytes, bytes]);
}

describe.each(policies)('%s', (_name, policy) => {
  const source = pinned(scramble(new Uint8Array(64 * KiB), 1));
  const target = allocated(64 * KiB);
  const guards = scramble(new Uint8Array(64 * KiB), 2);

  test('copies every short length at every alignment, and nothing else', () => {
    const lengths = [0, 512].flatMap((base) => Array.from({ length: 137 }, (_, i) => base + i));
    for (const bytes of lengths) {
      const expected = guards.slice();
      target.bytes.set(guards);
      for (let skew = 0; skew < 64; skew++) {
        const [from, to] = [(skew * 7 + bytes) % 64, skew * 961];
        expected.set(source.bytes.subarray(from, from + bytes), to);
        const kind = (skew + bytes) % 3 === 0 ? COPY : ORDERED;
        queue(kind, [[source.slot, from, bytes]], [[target.slot, to, bytes]], bytes);
      }
      expect(ring(policy)).toBe(0);
      expect(firstDifference(target.bytes, expected), `${bytes} bytes`).toBe(-1);
    }
  });

  test('copies any gather list to any scatter list, and nothing else', () => {
    const property = fc.property(operation, list, list, upTo(3), (kind, gather, scatter, spare) => {
      const sources = layOut(source.slot, gather);
      const targets = layOut(target.slot, scatter);
      const bytes = Math.max(0, Math.min(total(sources), total(targets)) - spare);
      const expected = guards.slice();
      let message = Buffer.concat(
        sources.map(([, at, n]) => source.bytes.subarray(at, at + n)),
        bytes,
      );
      for (const [, at, n] of targets) {
        expected.set(message.subarray(0, n), at);
        message = message.subarray(n);
      }
      target.bytes.set(guards);
      queue(kind, sources, targets, bytes);
      expect(ring(policy)).toBe(0);
      expect(firstDifference(target.bytes, expected)).toBe(-1);
    });
    fc.assert(property, seeded);
  });

  test('CP-2: commands that overlap themselves and each other act as moves, one after another', () => {
    const move = fc.tuple(operation, upTo(12 * KiB), upTo(12 * KiB), length);
    const property = fc.property(fc.array(move, { maxLength: 80, size: 'max' }), (moves) => {
      const expected = guards.slice();
      target.bytes.set(guards);
      for (const [kind, from, to, bytes] of moves) {
        expected.copyWithin(to, from, from + bytes);
        queue(kind, [[target.slot, from, bytes]], [[target.slot, to, bytes]], bytes);
      }
      expect(ring(policy)).toBe(0);
      expect(firstDifference(target.bytes, expected)).toBe(-1);
    });
    fc.assert(property, seeded);
  });

  test('CP-2: moves to a place just further into a page, be it the same page or another', () => {
    const from = 24 * KiB + 5;
    for (const pages of [-5, -1, 0, 1, 5]) {
      for (const skew of [1, 16, 31, 32]) {
        for (const bytes of [2049, 4096, 4097, 4112, 10_001]) {
          const to = from + pages * 4096 + skew;
          target.bytes.set(guards);
          queue(COPY, [[target.slot, from, bytes]], [[target.slot, to, bytes]], bytes);
          expect(ring(policy)).toBe(0);
          const expected = guards.slice().copyWithin(to, from, from + bytes);
          expect(firstDifference(target.bytes, expected), `${bytes} bytes to ${to}`).toBe(-1);
        }
      }
    }
  });

  test('lands every tail of a long batch', () => {
    target.bytes.set(guards);
    for (let at = 0; at < 64 * KiB; at += 512) {
      queue(ORDERED, [[source.slot, at, 512]], [[target.slot, at, 512]], 512);
    }
    expect(ring(policy)).toBe(0);
    expect(firstDifference(target.bytes, source.bytes)).toBe(-1);
  });

  test('a tail is in place for later commands, even through another mapping of the same memory', () => {
    const alias = native.importSegment(native.openSegment(target.segment));
    const seen = allocated(16);
    const tail = [alias.slot, target.segmentOffset + 4088, 8];
    const write = (from) => queue(ORDERED, [[source.slot, from, 4096]], [[target.slot, 0, 4096]], 4096);
    write(0);
    queue(COPY, [tail], [[seen.slot, 0, 8]], 8);
    write(8);
    queue(FETCH_ADD, [tail], [[seen.slot, 8, 8]], 8, [0n, 0n]);
    write(16);
    queue(STAGING, [[source.slot, 0, 8]], [tail], 8);
    expect(ring(policy)).toBe(0);
    expect(seen.bytes).toEqual(source.bytes.slice(4088, 4104));
    expect(target.bytes.slice(4088, 4096)).toEqual(source.bytes.slice(0, 8));
    native.unpin(alias.slot);
  });

  test('copies messages that are large enough for a second core', () => {
    const [from, to] = [allocated(10 * MiB), allocated(10 * MiB)];
    scramble(from.bytes, 3);
    for (const [skew, bytes] of [
      [0, 8 * MiB],
      [1, 8 * MiB],
      [63, 9 * MiB + 5],
      [4097, 9 * MiB - 1],
    ]) {
      const expected = to.bytes.fill(0xa5).slice();
      expected.set(from.bytes.subarray(3, 3 + bytes), skew);
      queue(ORDERED, [[from.slot, 3, bytes]], [[to.slot, skew, bytes]], bytes);
      expect(ring(policy)).toBe(0);
      expect(firstDifference(to.bytes, expected)).toBe(-1);
    }
  });

  test.each([64, 4 * KiB])('CP-1: a thread that polls the tail of %i bytes finds them all', async (bytes) => {
    const shared = pinned(new Uint8Array(new SharedArrayBuffer(bytes)), true);
    const reader = new Worker(
      `const { parentPort, workerData } = require('node:worker_threads');
      const words = new Int32Array(workerData);
      let early = 0;
      parentPort.postMessage('polling');
      for (let tail = 0; tail < 2 ** 30; ) {
        tail = Atomics.load(words, words.length - 1);
        for (let i = words.length - 2; i >= 0; i -= 7) if (Atomics.load(words, i) < tail) early++;
      }
      parentPort.postMessage(early);`,
      { eval: true, workerData: shared.bytes.buffer },
    );
    await once(reader, 'message');
    const message = new Int32Array(bytes / 4);
    const { slot } = pinned(new Uint8Array(message.buffer));
    for (let round = 1; round <= 20_000; round++) {
      message.fill(round === 20_000 ? 2 ** 30 : round);
      queue(ORDERED, [[slot, 0, bytes]], [[shared.slot, 0, bytes]], bytes);
      ring(policy);
    }
    expect(await once(reader, 'message')).toEqual([0]);
  });
});

describe('atomics', () => {
  const memory = allocated(64);
  const longs = new BigUint64Array(memory.bytes.buffer);
  const word = [[memory.slot, 0, 8]];
  const result = [[memory.slot, 8, 8]];

  test('AT-2: fetch-add wraps, and compare-swap stores only on a match', () => {
    longs[0] = 2n ** 64n - 2n;
    for (const [kind, operands, expected] of [
      [FETCH_ADD, [5n, 0n], [3n, 2n ** 64n - 2n]],
      [COMPARE_SWAP, [4n, 9n], [3n, 3n]],
      [COMPARE_SWAP, [3n, 2n ** 63n], [2n ** 63n, 3n]],
    ]) {
      queue(kind, word, result, 8, operands);
      expect(ring()).toBe(0);
      expect([longs[0], longs[1]]).toEqual(expected);
    }
  });

  test('AT-1: the old value may be split and unaligned, but the word may not', () => {
    memory.bytes.fill(0).set([1, 2, 3, 4, 5, 6, 7, 8]);
    queue(
      FETCH_ADD,
      word,
      [
        [memory.slot, 17, 3],
        [memory.slot, 21, 5],
      ],
      8,
      [0n, 0n],
    );
    expect(ring()).toBe(0);
    expect([...memory.bytes.subarray(16, 27)]).toEqual([0, 1, 2, 3, 0, 4, 5, 6, 7, 8, 0]);

    const before = memory.bytes.slice();
    queue(FETCH_ADD, [[memory.slot, 4, 8]], result, 8, [1n, 0n]);
    queue(FETCH_ADD, [[memory.slot, 0, 4]], result, 8, [1n, 0n]);
    queue(FETCH_ADD, [], result, 8, [1n, 0n]);
    queue(FETCH_ADD, word, [[memory.slot, 8, 7]], 8, [1n, 0n]);
    queue(FETCH_ADD, word, [[memory.slot, 60, 8]], 8, [1n, 0n]);
    expect(ring()).toBe(5);
    expect(memory.bytes).toEqual(before);
  });

  test("AT-3: fetch-add is atomic against another thread's Atomics", async () => {
    const counters = new BigInt64Array(new SharedArrayBuffer(24));
    const { slot } = pinned(new Uint8Array(counters.buffer), true);
    const rival = new Worker(
      `const { parentPort, workerData: counters } = require('node:worker_threads');
      parentPort.postMessage('adding');
      for (; Atomics.load(counters, 1) === 0n; counters[2]++) Atomics.add(counters, 0, 1n);`,
      { eval: true, workerData: counters },
    );
    await once(rival, 'message');
    for (let i = 0; i < 100_000; i++) {
      queue(FETCH_ADD, [[slot, 0, 8]], [], 8, [1n, 0n]);
      if (i % 1000 === 999) ring();
    }
    Atomics.store(counters, 1, 1n);
    await once(rival, 'exit');
    expect(counters[0]).toBe(100_000n + counters[2]);
  });
});
