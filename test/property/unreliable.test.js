// Random programs on UC and UD. Without faults, just the messages arrive that the rules let through, in order. With
// faults any may be lost or doubled, but what arrives is whole, and nothing lands where it was not sent.
//   FUZZ_RUNS=10000 npx vitest run test/property/unreliable
import { deepStrictEqual, ok } from 'node:assert';
import { Access, Mtu, SendFlags, WcFlags } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { describe, onTestFinished, test } from 'vitest';
import { fuzzTimeout } from '../fuzz/options.js';
import { wrongTag } from '../support/region.js';
import { RemotePlace } from '../support/remote-place.js';
import { ROUTES } from '../support/routes.js';
import { named, QKEY } from '../support/side.js';
import { World } from '../support/world.js';
import { Dice } from './dice.js';
import { replayable, seeds } from './seeds.js';

/** Each message has a slot of its own at its source and its target, and so has each receive. */
const SLOT = 1024;
const MOST_MESSAGES = 24;
/** Enough for every message to come twice, and for the last. */
const RECEIVES = 2 * MOST_MESSAGES + 2;
const ROOM = 900;
const LAST = 0xffffffff;
const OPCODES = {
  UC: ['SEND', 'SEND_WITH_IMM', 'RDMA_WRITE', 'RDMA_WRITE_WITH_IMM'],
  UD: ['SEND', 'SEND_WITH_IMM'],
};

function randomLists(dice, type) {
  const messages = dice.some(1, MOST_MESSAGES, (id) => {
    const opcode = dice.pick(OPCODES[type]);
    const isSend = opcode.startsWith('SEND');
    const flaw =
      dice.chance(0.1) && (isSend ? dice.pick(type === 'UD' ? ['long', 'qkey'] : ['long']) : 'rkey');
    const usual = dice.pick([dice.between(1, 64), 256 * dice.between(1, 3) + dice.between(-4, 4), ROOM]);
    const length = flaw === 'long' ? dice.between(ROOM + 1, SLOT) : usual;
    return {
      id,
      opcode,
      isSend,
      flaw,
      length,
      inline: length <= 64 && dice.chance(0.2),
      signaled: dice.chance(0.6),
    };
  });
  const lists = [];
  for (let at = 0; at < messages.length; at += lists.at(-1).length)
    lists.push(messages.slice(at, at + dice.pick([1, 1, 8])));
  return lists;
}

function workRequest(a, { id, opcode, flaw, length, inline, signaled }) {
  return a.wr(opcode, {
    wr_id: id,
    offset: id * SLOT,
    at: id * SLOT,
    length,
    imm_data: id,
    send_flags: (signaled && SendFlags.SIGNALED) | (inline && SendFlags.INLINE),
    ...(flaw === 'rkey' && { rkey: wrongTag(a.peer.mem.rkey) }),
    ...(flaw === 'qkey' && { remote_qkey: QKEY + 1 }),
  });
}

/** Gives the completions of the receives, up to that of a last message which no fault can touch. */
async function exchange(world, a, b, lists) {
  for (const list of lists) a.qp.post_send(list.map((message) => workRequest(a, message)));
  if (world.net) {
    await world.quiet();
    world.net.configure({ loss: 0, duplicate: 0, reorder: 0, corrupt: 0 });
  }
  a.post('SEND_WITH_IMM', { wr_id: LAST, length: 0, imm_data: LAST });
  const signaled = [...lists.flat().flatMap((one) => (one.signaled ? one.id : [])), LAST];
  const sent = await a.sent(signaled.length);
  deepStrictEqual(
    sent.map(({ wr_id, status }) => [wr_id, status]),
    signaled.map((id) => [id, 'SUCCESS']),
  );
  const received = [];
  for (let wc; (wc = named(await b.recvCq.next())).imm_data !== LAST;) received.push(wc);
  return received;
}

async function play(world, type, dice, isFaulty) {
  const grh = type === 'UD' ? 40 : 0;
  const cap = { max_send_wr: MOST_MESSAGES + 1, max_recv_wr: RECEIVES };
  const attr = type === 'UC' ? { path_mtu: Mtu.MTU_256 } : {};
  const { a, b } = world.pair({ type, cap, attr, mem: { size: MOST_MESSAGES * SLOT } });
  const inbox = b.host.region({ size: RECEIVES * SLOT, access: Access.LOCAL_WRITE });
  b.qp.post_recv(
    Array.from({ length: RECEIVES }, (_, n) => ({ wr_id: n, sg_list: [inbox.sge(n * SLOT, grh + ROOM)] })),
  );
  const lists = randomLists(dice, type);
  const received = await exchange(world, a, b, lists);

  const [source, landed, written, before] = [a.mem.read(), inbox.read(), b.mem.read(), b.mem.original()];
  const slotOf = (bytes, id, from, length) => bytes.subarray(id * SLOT + from, id * SLOT + from + length);
  const good = lists.flat().filter(({ flaw }) => !flaw);
  const isWhole = (wc, { id, opcode, isSend, length }) =>
    wc.status === 'SUCCESS' &&
    wc.byte_len === grh + length &&
    wc.opcode === (isSend ? 'RECV' : 'RECV_RDMA_WITH_IMM') &&
    (wc.wc_flags & WcFlags.WITH_IMM ? wc.imm_data : undefined) ===
      (opcode.endsWith('IMM') ? id : undefined) &&
    (isSend ? slotOf(landed, wc.wr_id, grh, length) : slotOf(written, id, 0, length)).equals(
      slotOf(source, id, 0, length),
    );
  const due = good.filter(({ opcode }) => opcode !== 'RDMA_WRITE');
  if (!isFaulty) deepStrictEqual(received.length, due.length);
  for (const [n, wc] of received.entries())
    ok(
      wc.wr_id === n && (isFaulty ? due : [due[n]]).some((one) => isWhole(wc, one)),
      `receive ${n} is wrong`,
    );

  const expected = Buffer.from(before);
  for (const { id, isSend, length } of good)
    if (!isSend) slotOf(source, id, 0, length).copy(expected, id * SLOT);
  const wrong = written.findIndex((byte, at) => byte !== expected[at] && !(isFaulty && byte === before[at]));
  deepStrictEqual(wrong, -1, `byte ${wrong} of the target is wrong`);
  deepStrictEqual([a.state, b.state], ['RTS', 'RTS']);
}

describe.each(['UC', 'UD'])('U-2 U-3 U-6 random programs on %s', (type) => {
  test.for(ROUTES)('[$name]', fuzzTimeout, async (route) => {
    const remote = route.peer && new RemotePlace(route.peer);
    onTestFinished(() => remote?.close());
    for (const seed of seeds(route.peer ? 5 : 40)) {
      const dice = new Dice(seed);
      const isFaulty = route.name === 'sim' && dice.chance(0.7);
      const share = () => (isFaulty ? dice.pick([0, 0.02, 0.2]) : 0);
      const faults = { loss: share(), duplicate: share(), reorder: share(), corrupt: share() };
      const network = route.network && (() => new Network({ seed, ...faults }));
      const world = new World({ ...route, network }, remote?.place);
      await replayable(seed, `on ${type}`, () => world.run(() => play(world, type, dice, isFaulty))).finally(
        () => world.close(),
      );
      remote?.forget();
    }
  });
});
