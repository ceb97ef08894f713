import { describe, expect, test } from 'vitest';
import { native } from '../../dist/base/native.js';
import { allocated, createPolicy, KiB, MiB, ORDERED, queue, ring, STAGING } from './commands.js';

const llcBytes = 8 * MiB;
const source = allocated(64 * MiB);
const target = allocated(64 * MiB);

/** Copies `volume` bytes as messages that go round `targets` bytes, and returns the share that was cacheless. */
function sweep(policy, { message, targets, sources = message, stride = message, volume = 4 * llcBytes }) {
  const before = native.policyStatistics(policy).cachelessBytes;
  for (let i = 0; i < volume / message; i++) {
    const from = [source.slot, (i * message) % sources, message];
    queue(ORDERED, [from], [[target.slot, (i * stride) % targets, message]], message);
    if (ring(policy) !== 0) throw new Error('a copy was refused');
  }
  return (native.policyStatistics(policy).cachelessBytes - before) / volume;
}

test('the CPU has a cache size and a kernel', () => {
  const cpu = native.cpuInfo();
  expect(cpu.llcBytes).toBeGreaterThanOrEqual(256 * KiB);
  expect(cpu.llcBytes).toBeLessThanOrEqual(2048 * MiB);
  expect(cpu.kernels.at(-1)).toBe(process.arch === 'arm64' ? 'stnp' : 'sse2');
});

describe.each([4 * KiB, MiB])('messages of %i bytes', (message) => {
  test('L-18: go cacheless when their targets outgrow the cache, and come back when they shrink', () => {
    const policy = createPolicy('adaptive', { llcBytes });
    const small = { message, targets: llcBytes / 4 };
    const large = { message, targets: llcBytes * 4 };
    expect(sweep(policy, small)).toBe(0);
    expect(native.policyStatistics(policy).workingSetBytes).toBe(small.targets);
    expect(sweep(policy, large)).toBeGreaterThan(0.7);
    expect(sweep(policy, large)).toBe(1);
    expect(sweep(policy, small)).toBeLessThan(0.95);
    expect(sweep(policy, small)).toBe(0);
    expect(native.policyStatistics(policy).workingSetBytes).toBe(small.targets);
  });

  test('follow the threshold', () => {
    const load = { message, targets: llcBytes / 2 };
    expect(sweep(createPolicy('adaptive', { llcBytes, threshold: 80 }), load)).toBe(0);
    expect(sweep(createPolicy('adaptive', { llcBytes, threshold: 25 }), load)).toBeGreaterThan(0.9);
  });

  test('count their sources, but keep a small target in the cache', () => {
    const share = (targets, sources) =>
      sweep(createPolicy('adaptive', { llcBytes }), { message, targets, sources });
    expect(share(llcBytes / 2, llcBytes / 2)).toBeGreaterThan(0.8);
    expect(share(llcBytes / 4, llcBytes * 4)).toBe(0);
  });

  test('come back later with a longer period', () => {
    const shareAfterShrinking = (period) => {
      const policy = createPolicy('adaptive', { llcBytes, period });
      sweep(policy, { message, targets: llcBytes * 4 });
      return sweep(policy, { message, targets: MiB });
    };
    expect(shareAfterShrinking(1)).toBeLessThan(shareAfterShrinking(1024));
  });
});

test('targets at a regular stride are all counted', () => {
  const policy = createPolicy('adaptive', { llcBytes: MiB });
  const load = { message: 4 * KiB, stride: 256 * KiB, targets: 64 * MiB, volume: 4 * MiB };
  expect(sweep(policy, load)).toBeGreaterThan(0.7);
});

test('L-18: one message above the threshold is cacheless from the start', () => {
  const load = { message: 7 * MiB, targets: 7 * MiB, volume: 7 * MiB };
  expect(sweep(createPolicy('adaptive', { llcBytes }), load)).toBe(1);
});

test.each([
  [0, 0, 1],
  [1, 1, 1],
  [128 * KiB, 0, 1],
  [2 ** 53 - 1, 0, 0],
])('L-18: a cache size of %d is survived', (size, smallShare, largeShare) => {
  const policy = createPolicy('adaptive', { llcBytes: size });
  expect(sweep(policy, { message: 4 * KiB, targets: 16 * KiB, volume: MiB })).toBe(smallShare);
  sweep(policy, { message: 4 * KiB, targets: 32 * MiB });
  expect(sweep(policy, { message: 4 * KiB, targets: 32 * MiB })).toBe(largeShare);
  native.destroyPolicy(policy);
});

test('the fixed modes ignore the working set, and tiny copies stay in the cache', () => {
  expect(sweep(createPolicy('memcpy', { llcBytes }), { message: MiB, targets: 32 * MiB })).toBe(0);
  const policy = createPolicy('cacheless', { llcBytes });
  expect(sweep(policy, { message: 4 * KiB, targets: 4 * KiB, volume: MiB })).toBe(1);
  expect(sweep(policy, { message: 64, targets: MiB, volume: 4 * KiB })).toBe(0);
  expect(native.policyStatistics(policy)).toMatchObject({ cachedBytes: 4 * KiB, cachelessBytes: MiB });
});

test('staging copies are not counted', () => {
  const policy = createPolicy('adaptive', { llcBytes });
  for (const bytes of [64, 8 * MiB])
    queue(STAGING, [[source.slot, 0, bytes]], [[target.slot, 0, bytes]], bytes);
  expect(ring(policy)).toBe(0);
  expect(native.policyStatistics(policy)).toEqual({ cachedBytes: 0, cachelessBytes: 0, workingSetBytes: 0 });
});
