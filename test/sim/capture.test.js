import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { WcStatus } from 'soft-rdma';
import { expect, test } from 'vitest';
import { pattern } from '../wire/codec.js';
import { connect, network } from './pair.js';
import { temporaryFolder } from '../support/folder.js';

/** The captures of both ends of a two-way transfer over a bad network. */
async function captures(seed) {
  const net = network({ seed, loss: 0.1, duplicate: 0.1, reorder: 0.1, corrupt: 0.1 });
  const files = ['a.pcap', 'b.pcap'].map((name) => join(temporaryFolder(), name));
  const ends = connect(files.map((capture) => net.open_device({ capture })));
  await net.run(async () => {
    for (const end of ends) {
      pattern(1 << 16).copy(end.mr.buffer);
      end.write(1 << 16);
    }
    for (const end of ends) expect((await end.cq.next()).status).toBe(WcStatus.SUCCESS);
  });
  net.close();
  return Buffer.concat(files.map((file) => readFileSync(file)));
}

test('the same seed gives the same capture, byte for byte, and another seed does not', async () => {
  const first = await captures(1);
  const other = await captures(2);
  expect(first.length).toBeGreaterThan(4 << 16);
  expect(first.equals(await captures(1))).toBe(true);
  expect(first.equals(other)).toBe(false);
});
