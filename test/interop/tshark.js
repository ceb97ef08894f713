import { join } from 'node:path';
import { expect } from 'vitest';
import { start, succeed } from '../cli/program.js';
import { temporaryFolder } from '../support/folder.js';

const CHECKSUMS = ['-o', 'ip.check_checksum:TRUE', '-o', 'udp.check_checksum:TRUE'];
// These guess at the protocol inside a payload, and fail on an empty one, Linux's included.
const NO_GUESSING = ['rpcordma', 'infiniband.eoib'].flatMap((name) => ['--disable-protocol', name]);
const FAULTY = '_ws.malformed or _ws.expert.severity >= warning or not infiniband.bth';

/** A path for a capture, which is removed after the test. */
export function captureFile() {
  return join(temporaryFolder(), 'packets.pcap');
}

/** Checks that tshark finds no fault in a capture, and gives the values that a numeric field takes in it. */
export async function decodeCapture(file, field) {
  const tshark = (...words) => start('tshark', ['-nr', file, ...CHECKSUMS, ...NO_GUESSING, ...words]);
  const [faults, values] = await succeed(
    tshark('-Y', FAULTY),
    tshark('-Y', field, '-T', 'fields', '-e', field),
  );
  expect(faults.stdout).toBe('');
  return new Set(values.stdout.trim().split('\n').map(Number));
}
