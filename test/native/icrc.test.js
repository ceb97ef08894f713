import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { native } from '../../dist/base/native.js';
import { referenceIcrc, rxePackets } from './net-support.js';

const [noise] = fc.sample(fc.uint8Array({ minLength: 70_000, maxLength: 70_000 }), { seed: 1, numRuns: 1 });

function ipPacket(firstByte, offset, length) {
  const packet = noise.slice(0, offset + length).subarray(offset);
  packet[0] = firstByte;
  return packet;
}

describe.each(native.icrcKernels())('the %s kernel', (kernel) => {
  test('agrees with zlib at every length through its widest loop', () => {
    for (let length = 44; length < 1200; length++) {
      const packet = ipPacket(0x45, length % 64, length);
      expect(native.icrc(packet, kernel), `${length} bytes`).toBe(referenceIcrc(packet));
    }
  });

  test('agrees with zlib on IPv4, IPv4 with options and IPv6, at any alignment', () => {
    fc.assert(
      fc.property(
        fc.constantFrom(0x45, 0x46, 0x4f, 0x60, 0x6a),
        fc.nat(4000),
        fc.integer({ min: 84, max: 65_535 }),
        (firstByte, offset, length) => {
          const packet = ipPacket(firstByte, offset, length);
          expect(native.icrc(packet, kernel)).toBe(referenceIcrc(packet));
        },
      ),
      { seed: 2, numRuns: 300 },
    );
  });

  test('gives the ICRC of every packet that Linux sent', () => {
    expect(rxePackets).toHaveLength(87);
    for (const { name, bytes } of rxePackets) {
      expect(native.icrc(bytes, kernel), name).toBe(bytes.readUInt32LE(bytes.length - 4));
    }
  });
});

test('every CPU has the table kernel as its last resort', () => {
  expect(native.icrcKernels().at(-1)).toBe('table');
});

test('refuses what is not a whole packet, and an unknown kernel', () => {
  for (const [firstByte, length] of [
    [0x45, 0],
    [0x45, 43],
    [0x4f, 83],
    [0x60, 63],
    [0x44, 99],
    [0x55, 99],
  ]) {
    expect(() => native.icrc(ipPacket(firstByte, 0, length))).toThrow(RangeError);
  }
  expect(() => native.icrc(ipPacket(0x45, 0, 44), 'abacus')).toThrow(/abacus/);
  expect(() => native.icrc('text')).toThrow(TypeError);
});
