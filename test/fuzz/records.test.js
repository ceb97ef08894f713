import assert from 'node:assert/strict';
import { PassThrough } from 'node:stream';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Failure } from '../../dist/cli/errors.js';
import { Exchange } from '../../dist/cli/exchange.js';
import * as records from '../../dist/cli/records.js';
import { fuzzOptions, fuzzTimeout } from './options.js';

const { DONE, KEYS, MTU, NOTE, PINGPONG_ADDRESS, REPORT_COUNT, REPORT_RATE, SYSTEM_SIZE, VERSION } = records;
const FUZZ = fuzzOptions(50);

const bits = (count) => fc.integer({ min: 0, max: 2 ** count - 1 });
const address = {
  qp_num: bits(24),
  psn: bits(24),
  gid: fc.oneof(
    fc.ipV4().map((ip) => `::ffff:${ip}`),
    fc.integer({ min: 1, max: 0xffff }).map((last) => `2001:db8::${last.toString(16)}`),
  ),
  udp_port: fc.integer({ min: 1, max: 65535 }),
};
const keys = { ...address, reads: bits(16), rkey: bits(32), addr: fc.bigInt(0n, 2n ** 64n - 1n) };

const CODECS = [
  [PINGPONG_ADDRESS, fc.record(address)],
  [KEYS, fc.record(keys)],
  [VERSION, fc.record({ isSoftRdma: fc.boolean() })],
  [MTU, fc.integer({ min: 1, max: 5 })],
  [NOTE, fc.record({ word: fc.constantFrom('run', 'atomic-bandwidth-RC'), count: bits(40) })],
  [DONE, fc.constant(undefined)],
  [SYSTEM_SIZE, bits(32)],
  [REPORT_COUNT, fc.maxSafeNat()],
  [REPORT_RATE, fc.double()],
].map(([codec, values]) => ({ name: codec.name, codec, values }));

/** Reads one record from a peer that sends these pieces and leaves. */
function read(codec, ...pieces) {
  const input = new PassThrough();
  const exchange = new Exchange(false, input, new PassThrough());
  for (const piece of pieces) input.write(piece);
  input.end();
  return exchange.read(codec);
}

describe.each(CODECS)('record %#, the $name,', fuzzTimeout, ({ codec, values }) => {
  test('comes back as it went, however the stream splits it', () =>
    fc.assert(
      fc.asyncProperty(values, fc.nat(codec.length), async (value, cut) => {
        const record = codec.encode(value);
        expect(record).toHaveLength(codec.length);
        expect(await read(codec, record.subarray(0, cut), record.subarray(cut))).toEqual(value);
      }),
      FUZZ,
    ));

  test('is refused when it is cut short', () =>
    fc.assert(
      fc.asyncProperty(values, fc.nat(codec.length - 1), async (value, length) => {
        // Not `expect().rejects`: vitest keeps each of those until the test ends, which a long run has no room for.
        await assert.rejects(read(codec, codec.encode(value).subarray(0, length)), Failure);
      }),
      FUZZ,
    ));

  test('is a sound value or one printable line of error, after any damage', () => {
    const damage = fc.array(fc.tuple(fc.nat(codec.length - 1), bits(8)), { maxLength: codec.length });
    fc.assert(
      fc.property(values, damage, (value, changes) => {
        const record = codec.encode(value);
        for (const [offset, byte] of changes) record[offset] = byte;
        let decoded;
        try {
          decoded = codec.decode(record);
        } catch (error) {
          expect(error).toBeInstanceOf(Failure);
          expect(error.message).toMatch(/^the peer's [ -~]{1,200}$/);
          return;
        }
        expect(codec.decode(codec.encode(decoded))).toEqual(decoded);
      }),
      FUZZ,
    );
  });
});

test('reads the records of the real tools', () => {
  const pingpong = Buffer.from('0000:00003a:267223:00000000000000000000ffffc0000202\0');
  const expected = { qp_num: 0x3a, psn: 0x267223, gid: '::ffff:192.0.2.2', udp_port: 4791 };
  expect(PINGPONG_ADDRESS.decode(pingpong)).toEqual(expected);
  expect(PINGPONG_ADDRESS.encode(expected)).toEqual(pingpong);
  expect(VERSION.decode(Buffer.from('6.06'.padEnd(16, '\0')))).toEqual({ isSoftRdma: false });
  expect(() => VERSION.decode(pingpong.subarray(0, 16))).toThrow('is it another program?');
});

test('stops reading from a peer that floods it', async () => {
  const input = new PassThrough();
  const exchange = new Exchange(false, input, new PassThrough());
  input.write(Buffer.alloc(1 << 20, '0'));
  await expect(exchange.read(KEYS)).rejects.toThrow('far too much');
  expect(input.destroyed).toBe(true);
});
