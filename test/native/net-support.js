import { readFileSync } from 'node:fs';
import { constants } from 'node:os';
import { crc32 } from 'node:zlib';
import ipaddr from 'ipaddr.js';
import { onTestFinished } from 'vitest';
import { native } from '../../dist/base/native.js';

/** Each errno as the addon returns it. */
export const failed = Object.fromEntries(
  Object.entries(constants.errno).map(([name, code]) => [name, -code]),
);

export const rxePackets = JSON.parse(
  readFileSync(new URL('../wire/rxe-packets.json', import.meta.url), 'utf8'),
).packets.map(({ name, hex }) => ({ name, bytes: Buffer.from(hex, 'hex') }));

export const uniqueName = () => `\0soft-rdma-test-${crypto.randomUUID()}`;

/** Closes a descriptor when the test ends. */
export function owned(fd) {
  if (!(fd >= 0)) throw new Error(`the addon returned ${fd}`);
  onTestFinished(() => native.close(fd));
  return fd;
}

export function gidOf(address) {
  const parsed = ipaddr.parse(address);
  return Uint8Array.from((parsed.kind() === 'ipv4' ? parsed.toIPv4MappedAddress() : parsed).toByteArray());
}

/** The ICRC by its definition. */
export function referenceIcrc(ipPacket) {
  const masked = Buffer.from(ipPacket.subarray(0, -4));
  const ipv4 = masked[0] >> 4 === 4;
  const udp = ipv4 ? (masked[0] & 15) * 4 : 40;
  if (!ipv4) masked[0] |= 15;
  for (const at of [...(ipv4 ? [1, 8, 10, 11] : [1, 2, 3, 7]), udp + 6, udp + 7, udp + 12]) masked[at] = 0xff;
  return crc32(masked, crc32(Buffer.alloc(8, 0xff)));
}

/** The ICRC that `payload` needs between two `{ address, port }` under an IPv4 id. */
export function expectedIcrc(from, to, payload, id) {
  const words = (...values) => Buffer.from(Uint16Array.from(values).buffer).swap16();
  const addresses = [from, to].map(({ address }) => Buffer.from(ipaddr.parse(address).toByteArray()));
  const length = 8 + payload.length;
  const ip = ipaddr.IPv4.isValid(from.address)
    ? words(0x4500, 20 + length, id, 0x4000, 17, 0)
    : words(0x6000, 0, length, 17 << 8);
  return referenceIcrc(Buffer.concat([ip, ...addresses, words(from.port, to.port, length, 0), payload]));
}
