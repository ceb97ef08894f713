// The notes that two sides trade at a socket file. Node cannot speak on that kind of socket, hence the inner import.
import fc from 'fast-check';
import { connect, open_device } from 'soft-rdma';
import { onTestFinished, test } from 'vitest';
import { ChannelServer } from '../../dist/links/channel-server.js';
import { Channel } from '../../dist/links/channel.js';
import { bareQp } from '../connection/impostor.js';
import { listening, socketPath } from '../connection/support.js';
import { echoAll, expectService, orVerbsError } from './connection-support.js';
import { fuzzOptions, fuzzTimeout } from './options.js';

const KEYS = ['qp_num', 'psn', 'gid', 'mtu', 'refusal', 'farewell', 'address'];
const value = fc.oneof(
  fc.jsonValue({ maxDepth: 1 }),
  fc.integer(),
  fc.ipV6(),
  fc.constant({ toString: 0, valueOf: 0 }),
);
const note = fc.oneof(
  {
    weight: 5,
    arbitrary: fc.record({ changes: fc.dictionary(fc.constantFrom(...KEYS), value, { maxKeys: 2 }) }),
  },
  fc.record({ raw: fc.oneof(fc.json(), fc.uint8Array({ minLength: 1 })) }),
);
const notes = fc.array(fc.tuple(note, fc.boolean()), { minLength: 1, maxLength: 3 });

/** Returns what sends notes that are made from a true endpoint, some with a socket attached. */
function teller() {
  const device = open_device();
  onTestFinished(() => device.close());
  const endpoint = bareQp(device).qp.endpoint();
  return (channel, list) => {
    for (const [{ changes, raw }, attaches] of list) {
      const sockets = attaches ? Channel.pair() : [];
      channel.send(Buffer.from(raw ?? JSON.stringify({ ...endpoint, ...changes })), sockets[0]);
      for (const socket of sockets) socket.close();
    }
  };
}

test('whatever a caller tells a listener, it serves the next', fuzzTimeout, async () => {
  const tell = teller();
  const listener = await listening({ path: socketPath() });
  void echoAll(listener);
  const property = fc.asyncProperty(notes, async (list) => {
    const channel = Channel.connect(listener.address().path);
    tell(channel, list);
    await expectService(listener.address());
    channel.close();
  });
  await fc.assert(property, fuzzOptions(60));
});

test('whatever a listener answers, the call rejects with a VerbsError', fuzzTimeout, async () => {
  const tell = teller();
  const path = socketPath();
  let answers;
  const server = new ChannelServer(path, (channel) => {
    channel.onMessage = () => {
      tell(channel, answers);
      channel.close();
    };
  });
  onTestFinished(() => server.close());
  const property = fc.asyncProperty(notes, async (list) => {
    answers = list;
    return (await orVerbsError(connect({ path, timeout: 100 }))) === undefined;
  });
  await fc.assert(property, fuzzOptions(200));
});
