// The greeting, the frames and the records of the message protocol.
import fc from 'fast-check';
import { listen } from 'soft-rdma';
import { expect, test } from 'vitest';
import { frame, Frame, impostor, record } from '../connection/impostor.js';
import { echoAll, expectService, onNetwork, orVerbsError } from './connection-support.js';
import { fuzzOptions, fuzzTimeout } from './options.js';

const LIMIT = 300_000;
const SETTLE_US = 200;

const word = fc.integer({ min: 0, max: 2 ** 32 - 1 });
const length = fc.oneof(
  { weight: 4, arbitrary: fc.constantFrom(0, 65_537, 100_000, 200_000, LIMIT) },
  fc.constantFrom(1, 4096, 65_536, LIMIT + 1, 2 ** 31, 2 ** 32 - 8),
  word,
);
const bytes = (maxLength) => fc.uint8Array({ maxLength, size: 'max' }).map((array) => Buffer.from(array));
const messages = fc.array(fc.oneof(bytes(20), bytes(700)), { minLength: 1, maxLength: 8 });

/** Memory that is left out is the impostor's own ring, so that the peer's writes succeed. */
const frameOf = (kind) =>
  fc.record({
    kind,
    length,
    memory: fc.option(fc.record({ addr: fc.oneof(fc.double(), word), rkey: word }), { freq: 2 }),
  });
const step = fc.oneof(
  { weight: 4, arbitrary: fc.record({ frame: frameOf(fc.constantFrom(...Object.values(Frame))) }) },
  { weight: 4, arbitrary: fc.record({ large: fc.constantFrom(65_537, 200_000, LIMIT), asks: fc.boolean() }) },
  { weight: 4, arbitrary: fc.record({ batch: messages.map((list) => list.map((each) => record(each))) }) },
  fc.record({ frame: frameOf(word) }),
  fc.record({ raw: bytes(600) }),
  fc.record({
    batch: fc.array(
      fc.oneof(
        bytes(40),
        fc.tuple(bytes(40), length).map((parts) => record(...parts)),
      ),
    ),
    credit: length,
  }),
);

async function play(net, liar, { frame: fields, raw, batch, credit, large, asks }) {
  if (fields) liar.send(frame({ ...(fields.memory ?? liar.ring), kind: fields.kind, length: fields.length }));
  if (raw) liar.send(raw);
  if (batch) liar.batch(Buffer.concat(batch), credit);
  for (const kind of large ? [...(asks ? [Frame.ASK] : []), Frame.LANDED] : []) {
    liar.send(frame({ kind, length: large }));
    await net.sleep(SETTLE_US);
  }
}

test('whatever a caller greets with and then sends, the listener serves the next', fuzzTimeout, async () => {
  const greeting = fc.oneof(
    { weight: 4, arbitrary: fc.constant({ frame: { kind: Frame.HELLO, length: LIMIT } }) },
    fc.record({ frame: frameOf(fc.constant(Frame.HELLO)) }),
    step,
  );
  const steps = fc.array(fc.tuple(step, fc.boolean()), { maxLength: 12 });
  const property = fc.asyncProperty(greeting, steps, (first, rest) =>
    onNetwork(async ({ net, near, far }) => {
      const listener = await listen({ device: far, port: 1, maxMessageSize: LIMIT });
      void echoAll(listener);
      const liar = await impostor(near, listener.address());
      for (const [each, pauses] of [[first, true], ...rest]) {
        await play(net, liar, each);
        if (pauses) await net.sleep(SETTLE_US);
      }
      await expectService({ ...listener.address(), device: near });
      for (const { kind, length: granted } of liar.heard())
        if (kind === Frame.GRANT) expect(granted).toBeLessThanOrEqual(LIMIT);
    }),
  );
  await fc.assert(property, fuzzOptions(60));
});

test('sound batches arrive as sent, and nothing after them exceeds the limit', fuzzTimeout, async () => {
  const property = fc.asyncProperty(fc.array(messages), fc.array(step, { maxLength: 4 }), (batches, noise) =>
    onNetwork(async ({ net, near, far }) => {
      const listener = await listen({ device: far, port: 1, maxMessageSize: LIMIT });
      const liar = await impostor(near, listener.address());
      liar.greet();
      const conn = await listener.accept();
      await net.sleep(SETTLE_US);
      for (const batch of batches) liar.batch(Buffer.concat(batch.map((message) => record(message))));
      for (const each of noise) await play(net, liar, each);
      await net.sleep(10 * SETTLE_US);
      await liar.close();
      const received = [];
      for (let message; (message = await orVerbsError(conn.recv()));) received.push(message);
      const sound = batches.flat();
      const hex = (list) => list.map((message) => message.toString('hex'));
      expect(hex(received.slice(0, sound.length))).toEqual(hex(sound));
      expect(received.filter((message) => message.length > LIMIT)).toEqual([]);
      await orVerbsError(conn.closed);
    }),
  );
  await fc.assert(property, fuzzOptions(40));
});
