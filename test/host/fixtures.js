import { onTestFinished } from 'vitest';
import { startPeer } from './peer.js';
import { Side } from './side.js';

/** A peer that ends with the test. By default it has this folder's routines. */
export function testPeer(kind, options) {
  const peer = startPeer(kind, { routines: new URL('routines.js', import.meta.url), ...options });
  onTestFinished(() => peer.kill());
  return peer;
}

/** A side in this thread that is closed with the test. Make it before its peers, so that they end first. */
export function testSide(options) {
  const side = new Side(options);
  onTestFinished(() => side.close());
  return side;
}
