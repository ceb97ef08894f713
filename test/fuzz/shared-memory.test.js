// The second device of the scene plays a faulty peer: the test writes to what it shares, and speaks on its socket.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import { QpState, QpType, WrOpcode } from 'soft-rdma';
import { test } from 'vitest';
import { LAYOUT_VERSION } from '../../dist/links/shm/layout.js';
import { fuzzOptions, fuzzTimeout } from './options.js';
import { inScene, REGION_BYTES, Ticket } from './scene.js';
import { requests, TRANSFERS } from './sound-calls.js';
import { attempt, nth } from './spoil.js';

// Layout 2, whose constants the compiler inlines and so does not export.
assert.equal(LAYOUT_VERSION, 2);
const Word = {
  POLLED: 0,
  MESSAGES: 1,
  KEYS_VERSION: 2,
  WANTS_ROOM: 3,
  HAS_BELL: 4,
  CONSUMED: 64,
  RNR_NAKS: 96,
};
const Segment = { KEYS_AT: 4096, KEY_BYTES: 40, RING_AT: 4096 + 40 * 2 ** 17, RING_BYTES: 2 ** 20 };
const Message = { QUEUE_PAIR: 4, QUEUE_PAIR_GONE: 5, BELL: 6, WORDS: 10 };
const Record = { WRAP: 6, RECEIVED_BYTES: 16 };
const RingWord = { POSTED: 32, TAKEN: 64, EXPECTED_PSN: 65, ENTRIES: 96 };

const index = fc.noBias(fc.nat(1000));
const word = fc.oneof(
  fc.integer({ min: -2, max: 40 }),
  fc.integer(),
  fc.constantFrom(2 ** 31 - 1, -(2 ** 31), 2 ** 20, 0x7ff80000, 0x43300000),
);
const change = fc.record({ how: fc.constantFrom('set', 'add', 'flip'), word });
const step = (kind, fields) => fc.record({ kind: fc.constant(kind), pair: fc.nat(1), ...fields });
const post = { side: fc.nat(1), count: fc.constantFrom(1, 3, 12), memory: fc.constantFrom(0, 0, 1) };
const steps = fc.array(
  fc.oneof(
    {
      weight: 4,
      arbitrary: step('send', {
        ...post,
        opcode: fc.constantFrom(WrOpcode.SEND, ...TRANSFERS),
        length: fc.constantFrom(8, 8, 5000),
        spoiled: fc.option(fc.tuple(index, change), { freq: 2 }),
      }),
    },
    { weight: 2, arbitrary: step('receive', post) },
    { weight: 2, arbitrary: step('pass', {}) },
    step('linkWord', { at: index, change }),
    step('key', { at: index, change }),
    { weight: 3, arbitrary: step('receiveRing', { side: fc.nat(1), at: index, change }) },
    {
      weight: 2,
      arbitrary: step('record', { type: fc.nat(Record.WRAP + 1), high: word, words: fc.tuple(word, word) }),
    },
    step('message', {
      type: fc.nat(Message.BELL + 1),
      at: index,
      change,
      attached: fc.constantFrom('nothing', 'segment', 'socket'),
      bytes: fc.constantFrom(40, 40, 40, 40, 39, 44),
    }),
  ),
  { minLength: 1, maxLength: 30, size: 'max' },
);

const range = (start, length) => Array.from({ length }, (_, offset) => start + offset);
const LINK_WORDS = Object.values(Word);
const INDEXES = [RingWord.POSTED, RingWord.TAKEN, RingWord.EXPECTED_PSN];
const RING_WORDS = [...range(0, 9), ...INDEXES, ...INDEXES, ...INDEXES, ...range(RingWord.ENTRIES, 12)];

function alter(words, at, { how, word: value }) {
  words[at] = { set: value, add: words[at] + value, flip: words[at] ^ (1 << value) }[how];
}

async function play(scene, program) {
  const { sides } = scene;
  const [victim, faulty] = sides;
  const pairs = [QpType.RC, QpType.UC].map((type) => scene.pair(type, { max_send_wr: 32, max_recv_wr: 32 }));
  const rings = pairs.map((qps) =>
    qps.map((qp) => qp.pd.device.context.queuePairs.get(qp.qp_num).ownRq.ring),
  );
  const [link] = faulty.device.port.host.links();
  const { segment } = faulty.mrs[0].grant.memory;
  const owed = [];

  function postAll(qp, method, list) {
    const accepted = list.slice(0, method === 'post_send' ? qp.sq_free : qp.rq_free);
    qp[method](accepted);
    if (qp.pd === victim.pd) owed.push(...accepted.map((wr) => wr.wr_id));
  }

  function poll() {
    faulty.cq.poll_cq();
    for (const wc of scene.note(victim.cq.poll_cq()))
      assert(wc.wr_id instanceof Ticket, 'a completion of no request');
  }

  const actions = {
    send({ pair, side, count, opcode, length, memory, spoiled }) {
      const { position } = link;
      const list = requests(count, opcode, length, sides[side].mrs[memory], sides[1 - side].mrs[memory]);
      const allowed = pair === 0 || TRANSFERS.indexOf(opcode) < 2;
      if (allowed) postAll(pairs[pair][side], 'post_send', list);
      if (spoiled && link.position !== position)
        alter(
          link.words,
          (Segment.RING_AT + (position % Segment.RING_BYTES)) / 4 + (spoiled[0] % 10),
          spoiled[1],
        );
    },
    receive: ({ pair, side, count, memory }) =>
      postAll(pairs[pair][side], 'post_recv', requests(count, WrOpcode.SEND, 5000, sides[side].mrs[memory])),
    pass: () => scene.pass().then(poll),
    linkWord: ({ at, change: how }) => alter(link.words, nth(LINK_WORDS, at), how),
    key({ at, change: how }) {
      const slot = faulty.device.context.keys.table.slotOf(faulty.mrs[0].rkey);
      alter(link.words, (Segment.KEYS_AT + slot * Segment.KEY_BYTES) / 4 + (at % 10), how);
      link.words[Word.KEYS_VERSION]++;
    },
    // A peer can write to the ring of either side.
    receiveRing({ pair, side, at, change: how }) {
      const { words } = rings[pair][side];
      alter(words, nth(RING_WORDS, at), how);
      words[0]++;
    },
    record({ pair, type, high, words }) {
      if (!link.fits(Record.RECEIVED_BYTES)) return;
      link.words.set(
        [pairs[pair][0].qp_num, ...words],
        link.writer.add(type | (high << 8), Record.RECEIVED_BYTES) + 1,
      );
      link.transmit();
    },
    message({ pair, type, at, change: how, attached, bytes }) {
      const [ours, theirs] = pairs[pair];
      const subject = type >= Message.QUEUE_PAIR ? theirs.qp_num : segment;
      const words = Int32Array.of(
        type,
        subject,
        theirs.qp_type,
        faulty.pd.domain.id,
        0,
        segment,
        faulty.mrs[0].grant.memory.segmentOffset,
        32,
        4,
        ours.qp_num,
        0,
      );
      alter(words, 1 + (at % 10), how);
      // An announced ring lies in a region, so that writing to it is no fault; any other place would be.
      words[6] = words[6] === faulty.mrs[0].grant.memory.segmentOffset ? words[6] : words[6] | (1 << 30);
      const { announcer } = link;
      if (attached === 'segment') announcer.send([...words.subarray(0, Message.WORDS)], link.memory.segment);
      else
        announcer.channel.send(
          new Uint8Array(words.buffer, 0, bytes),
          attached === 'socket' ? announcer.channel : -1,
        );
      link.words[Word.MESSAGES]++;
    },
  };

  await scene.pass();
  for (const pair of [0, 1])
    for (const side of [0, 1]) actions.receive({ pair, side, count: 3, memory: pair });
  // With a false key or ring, the peer can have its own shared memory read and written anywhere.
  new Uint8Array(faulty.mrs[0].buffer.buffer).fill(1, 0, 2 * REGION_BYTES);
  scene.memories = scene.memories.filter((memory) => memory.bytes !== faulty.mrs[0].buffer);
  for (const one of program)
    if (!link.closed || ['send', 'receive', 'pass'].includes(one.kind)) await actions[one.kind](one);
  await actions.pass();
  for (const [qp] of pairs) attempt(() => qp.modify_qp({ qp_state: QpState.ERR }));
  await actions.pass();
  assert(
    owed.every((ticket) => ticket.completed),
    'a request was lost',
  );
}

const ringWord = (side, place, how, value) => ({
  kind: 'receiveRing',
  pair: 0,
  side,
  at: RING_WORDS.indexOf(place),
  change: { how, word: value },
});
const sendsFrom = (side, opcode, count) => ({
  kind: 'send',
  pair: 0,
  side,
  opcode,
  count,
  memory: 0,
  length: 8,
});
const examples = [
  // A receive's address gets a fraction.
  [[ringWord(1, RingWord.ENTRIES, 'add', 1), sendsFrom(0, WrOpcode.SEND_WITH_IMM, 1)]],
  // The ring claims more receives than were posted, and the messages come as packets.
  [
    [
      ringWord(0, RingWord.POSTED, 'add', 9),
      ringWord(0, 1, 'set', 0),
      sendsFrom(1, WrOpcode.RDMA_WRITE_WITH_IMM, 12),
    ],
  ],
];

test('whatever a peer writes, each request completes once and the device goes on', fuzzTimeout, () =>
  fc.assert(
    fc.asyncProperty(steps, (program) => inScene('host', (scene) => play(scene, program))),
    { ...fuzzOptions(30), examples },
  ),
);
