// The greeting, the frames and the spans of the message protocol.
import fc from 'fast-check';
import { listen } from 'soft-rdma';
import { expect, test } from 'vitest';
import { frame, Frame, impostor } from '../connection/impostor.js';
import { echoAll, expectService, onNetwork, orVerbsError } from './connection-support.js';
import { fuzzOptions, fuzzTimeout } from './options.js';

const LIMIT = 5 << 20;
const SETTLE_US = 200;

const word = fc.integer({ min: 0, max: 2 ** 32 - 1 });
const length = fc.oneof(
  { weight: 4, arbitrary: fc.constantFrom(0, 1, 16_384, 100_000, 4 << 20, LIMIT) },
  fc.constantFrom(4096, 16_385, (4 << 20) + 1, LIMIT + 1, 2 ** 31, 2 ** 32 - 8),
  word,
);
const bytes = (maxLength) => fc.uint8Array({ maxLength, size: 'max' }).map((array) => Buffer.from(array));
const messages = fc.array(fc.oneof(bytes(20), bytes(700)), { maxLength: 16 });

/** Memory that is left out is the impostor's own ring, so that the peer's writes succeed. */
const frameOf = (kind) =>
  fc.record({
    kind,
    length,
    memory: fc.option(fc.record({ addr: fc.oneof(fc.double(), word), rkey: word }), { freq: 2 }),
  });
const step = fc.oneof(
  { weight: 4, arbitrary: fc.record({ frame: frameOf(fc.constantFrom(...Object.values(Frame))) }) },
  { weight: 4, arbitrary: fc.record({ wanted: length, skip: fc.nat(3), writes: fc.boolean() }) },
  { weight: 4, arbitrary: fc.record({ sound: messages }) },
  fc.record({ frame: frameOf(word) }),
  fc.record({ raw: bytes(600) }),
  fc.record({ small: bytes(300), credit: length }),
  fc.record({ span: bytes(40), claim: fc.record({ length, skip: fc.nat(31), credit: fc.nat(31) }) }),
);

async function play(
  net,
  liar,
  { frame: fields, raw, sound, small, credit, span, claim, wanted, skip, writes },
) {
  if (fields) liar.send(frame({ ...(fields.memory ?? liar.ring), kind: fields.kind, length: fields.length }));
  if (raw) liar.send(raw);
  if (small) liar.small(small, credit);
  if (span) liar.span(span, claim);
  for (const message of sound ?? []) liar[message.length > 256 ? 'span' : 'small'](message);
  if (wanted === undefined) return;
  liar.send(frame({ kind: Frame.WANT, length: wanted, rkey: skip }));
  await net.sleep(SETTLE_US);
  if (writes) liar.span(Buffer.alloc(0), { length: wanted });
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
      for (const { kind, length: offered } of liar.heard())
        if (kind === Frame.OFFER) expect(offered).toBeLessThanOrEqual(4 << 20);
    }),
  );
  await fc.assert(property, fuzzOptions(60));
});

test('sound messages arrive as sent, and nothing after them exceeds the limit', fuzzTimeout, async () => {
  const property = fc.asyncProperty(messages, fc.array(step, { maxLength: 4 }), (sound, noise) =>
    onNetwork(async ({ net, near, far }) => {
      const listener = await listen({ device: far, port: 1, maxMessageSize: LIMIT });
      const liar = await impostor(near, listener.address());
      liar.greet();
      const conn = await listener.accept();
      await net.sleep(SETTLE_US);
      await play(net, liar, { sound });
      await net.sleep(SETTLE_US);
      for (const each of noise) await play(net, liar, each);
      await net.sleep(10 * SETTLE_US);
      await liar.close();
      const received = [];
      for (let message; (message = await orVerbsError(conn.recv()));) received.push(message);
      const hex = (list) => list.map((message) => message.toString('hex'));
      expect(hex(received.slice(0, sound.length))).toEqual(hex(sound));
      expect(received.filter((message) => message.length > LIMIT)).toEqual([]);
      await orVerbsError(conn.closed);
    }),
  );
  await fc.assert(property, fuzzOptions(40));
});
