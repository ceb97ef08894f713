import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { native } from '../../dist/base/native.js';
import { Headers } from '../../dist/links/format/headers.js';
import { decode, encode } from './codec.js';

const { packets } = JSON.parse(readFileSync(new URL('rxe-packets.json', import.meta.url), 'utf8'));

const wide = (high, low) => (BigInt(high >>> 0) << 32n) | BigInt(low >>> 0);
const viewOf = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/** The decoded fields, under tshark's names. Those that a packet does not have mean nothing. */
function fieldsOf(headers) {
  const value = wide(headers.valueHigh, headers.valueLow);
  return {
    'bth.opcode': headers.kind.opcode,
    'bth.se': headers.solicited,
    'bth.m': headers.migRequest,
    'bth.padcnt': -headers.payloadBytes & 3,
    'bth.p_key': headers.pkey,
    'bth.destqp': headers.destQp,
    'bth.a': headers.ackRequest,
    'bth.psn': headers.psn,
    'deth.q_key': headers.qkey >>> 0,
    'deth.srcqp': headers.srcQp,
    'reth.va': wide(headers.addressHigh, headers.addressLow),
    'reth.r_key': headers.remote.key >>> 0,
    'reth.dmalen': headers.remote.length,
    'atomiceth.swapdt': value,
    'atomiceth.cmpdt': wide(headers.compareHigh, headers.compareLow),
    'aeth.syndrome': headers.syndrome,
    'aeth.msn': headers.msn,
    'atomicacketh.origremdt': value,
    ieth: headers.immediate >>> 0,
    immdt: headers.immediate >>> 0,
  };
}

/** Left out: the parts of the syndrome, which is compared whole, the version, and what lies in the payload. */
function listedFields(tshark) {
  const transport = /^infiniband\.(?!aeth\.syndrome\.|bth\.tver)((bth|deth|reth|atomic|aeth|immdt|ieth).*)/;
  return Object.entries(tshark)
    .filter(([name]) => transport.test(name))
    .map(([name, text]) => [
      name.match(transport)[1],
      BigInt(text.includes(':') ? `0x${text.replaceAll(':', '')}` : text),
    ]);
}

describe('packets that Linux Soft-RoCE sent', () => {
  test('all 87 are here', () => {
    expect(packets).toHaveLength(87);
  });

  test.each(packets)('$name (IPv$ipVersion, $opcode)', ({ hex, ipVersion, tshark }) => {
    const ip = Buffer.from(hex, 'hex');
    const start = (ipVersion === 4 ? 20 : 40) + 8;
    const packet = ip.subarray(start, -4);
    const headers = new Headers();
    expect(headers.decode(viewOf(packet), 0, packet.length)).toBe(true);
    const decoded = Object.entries(fieldsOf(headers)).map(([name, value]) => [name, BigInt(value)]);
    expect(Object.fromEntries(decoded)).toMatchObject(Object.fromEntries(listedFields(tshark)));

    const rebuilt = Buffer.alloc(start + headers.packetBytes + 4, 0xee);
    const { headerBytes } = headers.kind;
    ip.copy(rebuilt, 0, 0, start);
    headers.encode(viewOf(rebuilt), start);
    packet.copy(rebuilt, start + headerBytes, headerBytes, headerBytes + headers.payloadBytes);
    rebuilt.writeUInt32LE(native.icrc(rebuilt), rebuilt.length - 4);
    expect(rebuilt.toString('hex')).toBe(hex);
    expect(rebuilt.readUInt32BE(rebuilt.length - 4)).toBe(Number(tshark['infiniband.invariant.crc']));

    // The scripted peer of the other tests has to speak the same language.
    expect(encode(decode(packet))).toEqual(packet);
    expect(decode(packet).payload).toHaveLength(headers.payloadBytes);
  });
});
