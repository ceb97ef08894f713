// Whole conversations with a peer that gets some steps wrong. The devices are simulated, so no packet goes anywhere.
import { PassThrough } from 'node:stream';
import fc from 'fast-check';
import { Mtu, VerbsError } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { describe, expect, test } from 'vitest';
import { Failure, PeerLeft } from '../../dist/cli/errors.js';
import { Exchange } from '../../dist/cli/exchange.js';
import { Session } from '../../dist/cli/perf/session.js';
import * as itself from '../../dist/cli/perf/with-itself.js';
import * as perftest from '../../dist/cli/perf/with-perftest.js';
import { introduce } from '../../dist/cli/pingpong.js';
import * as records from '../../dist/cli/records.js';
import { Side } from '../../dist/cli/side.js';
import { fuzzOptions, fuzzTimeout } from './options.js';

const { DONE, KEYS, MTU, NOTE, PINGPONG_ADDRESS, SYSTEM_SIZE, VERSION } = records;
const SIZE = 8;
const PEER = {
  qp_num: 0x3a,
  psn: 7,
  gid: '::ffff:198.18.0.2',
  udp_port: 4791,
  reads: 16,
  rkey: 9,
  addr: 4096n,
};
const KEY_RECORD = KEYS.encode(PEER);

const note = (word, count) => NOTE.encode({ word, count });
const opening = (isSoftRdma) => [
  VERSION.encode({ isSoftRdma }),
  SYSTEM_SIZE.encode(4096),
  SYSTEM_SIZE.encode(64),
  MTU.encode(Mtu.MTU_1024),
];

const edge = (bits) =>
  fc.oneof(fc.constantFrom(0, 1, 2 ** bits - 1), fc.integer({ min: 0, max: 2 ** bits - 1 }));
const oddPeer = fc
  .record(
    {
      qp_num: edge(24),
      psn: edge(24),
      gid: fc.constantFrom(
        '::',
        '::1',
        'fe80::1',
        'ff02::1',
        '::ffff:0.0.0.0',
        '::ffff:224.0.0.1',
        '::ffff:198.18.0.1',
      ),
      udp_port: edge(16),
      reads: edge(16),
      rkey: edge(32),
      addr: fc.constantFrom(0n, 1n, 2n ** 53n, 2n ** 64n - 1n),
    },
    { requiredKeys: [] },
  )
  .map((fields) => ({ ...PEER, ...fields }));
const oddNote = fc
  .tuple(fc.constantFrom('warm', 'run', 'sent', 'right', 'end'), fc.constantFrom(0, 1, SIZE + 1, 1e15 - 1))
  .map((fields) => note(...fields));

/** Each gives what the peer sends in place of one record. */
const mistake = fc.oneof(
  oddPeer.map((peer) => (record) => (record.length === KEYS.length ? KEYS : PINGPONG_ADDRESS).encode(peer)),
  oddNote.map((other) => () => other),
  fc.uint8Array({ maxLength: 120 }).map((other) => () => Buffer.from(other)),
  fc.constant((record) => Buffer.concat([record, record])),
  fc.tuple(fc.nat(), fc.nat(255)).map(([at, byte]) => (record) => {
    const changed = Buffer.from(record);
    changed[at % record.length] = byte;
    return changed;
  }),
);

/** Runs our side against a peer that sends these records and leaves. Gives the error, if there is one. */
async function converse({ isClient, play }, sent) {
  const network = new Network({ seed: 1 });
  const input = new PassThrough().end(Buffer.concat(sent));
  try {
    await play(network.open_device(), new Exchange(isClient, input, new PassThrough().resume()));
    return undefined;
  } catch (error) {
    return error;
  } finally {
    network.close();
  }
}

function pingpong(isClient, qpType) {
  const sizes = { outBytes: SIZE, inBytes: SIZE, inlineBytes: 0, txDepth: 1, rxDepth: 1 };
  return {
    isClient,
    script: [PINGPONG_ADDRESS.encode(PEER), DONE.encode()],
    play: (device, exchange) =>
      introduce(new Side(device, { qpType, memory: 'buffer', ...sizes }), exchange, { mtu: Mtu.MTU_1024 }),
  };
}

function perf(isClient, operation, latency, peerIsSoftRdma) {
  const name = `${operation}-${latency ? 'latency' : 'bandwidth'}-RC`;
  const keys = (count) => Array(count).fill(KEY_RECORD);
  const report = !latency && operation !== 'send' ? [Buffer.alloc(40), KEY_RECORD] : [];
  const steps = peerIsSoftRdma
    ? [note(name, SIZE), ...keys(2), note('warm', SIZE), note('sent', 0), note('end', 0)]
    : [...keys(report.length > 0 ? 4 : 5), ...report];
  const length = { iterations: 1 };
  async function play(device, exchange) {
    const session = await Session.open(device, exchange, { operation, latency, maxSize: SIZE, rxDepth: 4 });
    if (!session.peerIsSoftRdma)
      await (isClient ? perftest.measure : perftest.serve)(session, [SIZE], length, () => {});
    else if (isClient) await new itself.Client(session).measure(SIZE, length);
    else await itself.serve(session);
  }
  return { isClient, script: [...opening(peerIsSoftRdma), ...steps], play };
}

const operations = fc.constantFrom('send', 'write', 'read', 'atomic');
const withPeer = (peerIsSoftRdma) =>
  fc.tuple(fc.boolean(), operations, fc.boolean()).map((choices) => perf(...choices, peerIsSoftRdma));

describe.each([
  [
    'pingpong',
    fc.tuple(fc.boolean(), fc.constantFrom('RC', 'UC', 'UD')).map((choices) => pingpong(...choices)),
  ],
  ['perftest', withPeer(false)],
  ['soft-rdma perf', withPeer(true)],
])('the exchange with %s', fuzzTimeout, (_, conversations) => {
  test('ends well or with one printable line, whatever the peer gets wrong', () =>
    fc.assert(
      fc.asyncProperty(
        conversations,
        fc.array(fc.tuple(fc.nat(), mistake), { minLength: 1, maxLength: 3 }),
        async (conversation, mistakes) => {
          const sent = [...conversation.script];
          for (const [step, spoil] of mistakes) sent[step % sent.length] = spoil(sent[step % sent.length]);
          const error = await converse(conversation, sent);
          if (error === undefined) return;
          if (!(error instanceof Failure || error instanceof VerbsError)) throw error;
          expect(error.message).toMatch(/^[ -~]{1,300}$/);
        },
      ),
      fuzzOptions(),
    ));
});

test('without mistakes, the scripts get as far as they can with no traffic', async () => {
  const outcome = (conversation) => converse(conversation, conversation.script);
  for (const isClient of [true, false]) expect(await outcome(pingpong(isClient, 'RC'))).toBeUndefined();
  for (const peerIsSoftRdma of [true, false]) {
    expect(await outcome(perf(false, 'read', false, peerIsSoftRdma))).toBeUndefined();
    expect(await outcome(perf(true, 'read', false, peerIsSoftRdma))).toEqual(
      new PeerLeft('the peer left after 0 messages'),
    );
  }
});
