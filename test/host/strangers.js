import { expect } from 'vitest';
import { connectSides, startFlow } from './peer.js';

/** Two sides that cannot share memory, and have an address each, talk over UDP. */
export async function expectUdp(a, b) {
  const [number] = await startFlow(a, b, {}, 8192);
  expect(await a.awaitFlow(number, 100)).toMatchObject({ route: 'udp', failure: undefined });
}

/** Where one of them has no address, each is told both reasons. */
export async function expectNoRoute(withAddress, without, why) {
  for (const [a, b, lack] of [
    [withAddress, without, /the peer's device was opened without an address/],
    [without, withAddress, /this device was opened without an address/],
  ]) {
    const error = await connectSides(a, b).catch((thrown) => thrown);
    expect(error).toMatchObject({ name: 'VerbsError', code: 'EHOSTUNREACH' });
    expect(error.message).toMatch(why);
    expect(error.message).toMatch(lack);
  }
}
