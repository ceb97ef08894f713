import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { testPeer, testSide } from '../host/fixtures.js';
import { ulimit } from '../host/peer.js';
import { temporaryFolder } from '../support/folder.js';

const folder = temporaryFolder(afterAll);

const starved = () =>
  testPeer('process', { prefix: ulimit('-n 100'), routines: new URL('exhaust.js', import.meta.url) });
const all = (code, names) => Object.fromEntries(names.map((name) => [name, code]));

test('running out of memory is ENOMEM, and the device goes on', async () => {
  const endpoint = testSide().addQp();
  expect(await starved().withoutMemory(endpoint)).toEqual({
    ...all('ENOMEM', ['alloc', 'create_qp', 'create_srq', 'modify_srq', 'post_send']),
    // A completion queue takes memory only as it fills.
    ...all('done', ['create_cq', 'resize_cq', 'close', 'a small transfer']),
  });
});

test('running out of descriptors is EMFILE, and the call can be tried again', async () => {
  const endpoint = testSide().addQp();
  expect(await starved().withoutDescriptors(endpoint, join(folder, 'none'))).toEqual({
    ...all('EMFILE', ['alloc', 'address', 'capture', 'endpoint', 'qp.connect', 'listen', 'connect']),
    ...all('done', ['wait', 'afterwards']),
  });
});

test('a connection fails with an error at whichever step the descriptors run out', async () => {
  const peer = starved();
  for (let spare = 0; ; spare++) {
    const outcome = await peer.withFewDescriptors(spare, join(folder, `socket-${spare}`));
    if (outcome === 'done') break;
    expect(outcome, `with ${spare} to spare`).toMatch(/^E[A-Z]+$/);
  }
});

test('a capture that cannot be written fails the open or the close, and never the traffic', async () => {
  expect(await starved().withoutDisk(join(folder, 'capture.pcap'))).toEqual({
    open: 'ENOSPC',
    traffic: 'done',
    close: 'EFBIG',
    'close again': 'done',
  });
});
