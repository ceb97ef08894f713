import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { native } from '../../dist/base/native.js';
import {
  allocated,
  COPY,
  createPolicy,
  FETCH_ADD,
  firstDifference,
  ORDERED,
  pinned,
  queue,
  ring,
  scramble,
  words,
} from './commands.js';

const cacheless = createPolicy('cacheless');

// Tiny copies and others take different paths through the doorbell.
describe.each([64, 2048])('a command of %i bytes', (bytes) => {
  const source = pinned(new Uint8Array(4096).fill(1));
  const target = allocated(4096);
  const from = [source.slot, 0, bytes];
  const to = [target.slot, 0, bytes];

  function expectRefused(sources, targets, operation = ORDERED) {
    target.bytes.fill(0);
    queue(operation, sources, targets, bytes);
    queue(COPY, [[source.slot, 0, 1]], [[target.slot, 4095, 1]], 1);
    expect(ring(cacheless)).toBe(1);
    expect(target.bytes.indexOf(1), 'only the next command ran').toBe(4095);
  }

  test.each([NaN, -1, -(2 ** 52), -Infinity, Infinity, 4097 - bytes, 2 ** 32, 2 ** 52, 2 ** 64, 1e300])(
    'is refused at offset %d',
    (offset) => {
      expectRefused([[source.slot, offset, bytes]], [to]);
      expectRefused([from], [[target.slot, offset, bytes]]);
      expectRefused([from], [to, [target.slot, offset, bytes]]);
    },
  );

  test('is refused with a free or unknown slot', () => {
    const { slot: freed } = allocated(4096);
    native.unpin(freed);
    for (const slot of [0, -1, freed, 2 ** 31 - 1]) {
      expectRefused([[slot, 0, bytes]], [to]);
      expectRefused([from], [to, [slot, 0, 0]]);
    }
  });

  test('is refused with too few bytes, too long a span or an unknown operation', () => {
    expectRefused([[source.slot, 0, bytes - 1]], [to]);
    expectRefused([from], [[target.slot, 0, bytes - 1]]);
    expectRefused([], [to]);
    expectRefused([from], []);
    expectRefused([from], [[target.slot, 0, 2 ** 32 - 1]]);
    expectRefused([from], [to], 7);
    expectRefused([from], [to], -1);
  });

  test('is refused when it runs past the cells in use', () => {
    target.bytes.fill(0);
    for (const cellsInUse of [2, 3, 32769, -1]) {
      queue(COPY, [from], [to], bytes);
      expect(ring(cacheless, cellsInUse)).toBe(1);
    }
    for (const count of [2, 2 ** 31 - 1, -1]) {
      queue(COPY, [from], [to], bytes);
      words[5] = count;
      expect(ring(cacheless)).toBe(1);
    }
    queue(FETCH_ADD, [[target.slot, 0, 8]], [], 8);
    expect(ring(cacheless)).toBe(1);
    expect(target.bytes.some(Boolean)).toBe(false);
  });

  test('is refused once its buffer has been transferred', () => {
    const moved = pinned(new Uint8Array(4096));
    queue(COPY, [from], [[moved.slot, 0, bytes]], bytes);
    expect(ring()).toBe(0);
    const heir = new Uint8Array(structuredClone(moved.bytes.buffer, { transfer: [moved.bytes.buffer] })).fill(
      7,
    );
    expectRefused([[moved.slot, 0, bytes]], [to]);
    expectRefused([from], [[moved.slot, 0, bytes]]);
    expect(heir.every((byte) => byte === 7)).toBe(true);
  });

  test.each([4096, undefined])('is refused while its buffer is shrunk (view length %s)', (length) => {
    const buffer = new ArrayBuffer(4096, { maxByteLength: 65536 });
    const { slot } = pinned(new Uint8Array(buffer, 0, length));
    buffer.resize(bytes - 1);
    expectRefused([from], [[slot, 0, bytes]]);
    buffer.resize(65536);
    expectRefused([from], [[slot, 4096, bytes]]);
    queue(COPY, [from], [[slot, 0, bytes]], bytes);
    expect(ring()).toBe(0);
    expect(new Uint8Array(buffer).indexOf(0)).toBe(bytes);
  });
});

test('random cells touch nothing outside the pinned bytes', () => {
  const whole = scramble(new Uint8Array(3 * 4096), 4);
  const before = whole.slice();
  const { slot } = pinned(whole.subarray(4096, 8192));
  const doubles = new Float64Array(native.copyQueue);
  const size = fc.oneof(fc.nat(16), fc.nat(4200), fc.integer());
  const offset = fc.oneof({ arbitrary: fc.integer({ min: -9, max: 4200 }), weight: 3 }, fc.double());
  const spans = fc.array(fc.tuple(fc.constant(slot), offset, size), { maxLength: 3 });
  const command = fc.tuple(fc.nat(5), spans, spans, size);
  const property = fc.property(fc.array(command), fc.nat(40), fc.double(), (commands, at, noise) => {
    for (const parts of commands) queue(...parts, parts[0] >= FETCH_ADD ? [1n, 2n] : undefined);
    doubles[2 + at] = noise;
    ring(cacheless);
  });
  fc.assert(property, { seed: 21, numRuns: 3000 });
  expect(firstDifference(whole, before), 'some commands ran').toBeGreaterThanOrEqual(4096);
  expect(firstDifference(whole.subarray(8192), before.subarray(8192))).toBe(-1);
});

test('a wrong argument throws', () => {
  const { slot } = allocated(64);
  const [kernel] = native.cpuInfo().kernels;
  for (const [name, ...values] of [
    ['alloc', -1, false],
    ['alloc', 1.5, false],
    ['alloc', NaN, false],
    ['alloc', '64', false],
    ['alloc', 64],
    ['discard', new ArrayBuffer(64)],
    ['discard', {}],
    ['pin', new ArrayBuffer(64), false, new Float64Array(3)],
    ['pin', new Uint32Array(4), false, new Float64Array(3)],
    ['pin', new Uint8Array(4), false, new Float64Array(2)],
    ['pin', new Uint8Array(4), false],
    ['unpin', 0],
    ['unpin', -1],
    ['unpin', 2 ** 30],
    ['pageOffset', null],
    ['viewSegment', slot, 0, 1, false],
    ['createPolicy', 'fast', 80, 256, kernel, 0],
    ['createPolicy', 'adaptive', NaN, 256, kernel, 0],
    ['createPolicy', 'adaptive', 80, -1, kernel, 0],
    ['createPolicy', 'adaptive', 80, 256, 'mmx', 0],
    ['destroyPolicy', 999],
    ['policyStatistics', -1],
  ]) {
    expect(() => native[name](...values), `${name}(${values.join(', ')})`).toThrow(Error);
  }
});
