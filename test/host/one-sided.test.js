import { setTimeout as sleep } from 'node:timers/promises';
import { EventType, QpState, WcStatus, WrOpcode } from 'soft-rdma';
import { describe, expect, test } from 'vitest';
import { testPeer, testSide } from './fixtures.js';
import { resume, stop, until } from './inspect.js';
import { connectSides } from './peer.js';
import { scaled } from './scale.js';
import { at, sgeOf } from './side.js';

const { SEND, RDMA_WRITE, RDMA_READ, ATOMIC_FETCH_AND_ADD, ATOMIC_CMP_AND_SWP } = WrOpcode;
const statuses = (completions) => completions.map((wc) => wc.status);

describe('LB-5: an owner that is stopped', () => {
  async function expectOneSided(side, owner, [ours, theirs], remote) {
    await owner.postRecv(theirs, { wr_id: 'receive', sg_list: [sgeOf(remote, 16, 5)] });
    await stop(owner);
    const local = side.register(64, 'ordinary');
    local.buffer.write('hello');
    side.postSend(ours, [
      { opcode: RDMA_WRITE, sg_list: [local.sge(0, 5)], ...at(remote, 8) },
      { opcode: RDMA_READ, sg_list: [local.sge(8, 5)], ...at(remote, 8) },
      { opcode: ATOMIC_FETCH_AND_ADD, sg_list: [local.sge(16, 8)], compare_add: 7, ...at(remote) },
      { opcode: ATOMIC_CMP_AND_SWP, sg_list: [local.sge(24, 8)], compare_add: 7, swap: 33, ...at(remote) },
      { opcode: SEND, sg_list: [local.sge(0, 5)] },
    ]);
    expect(statuses(side.cq.poll_cq())).toEqual([0, 0, 0, 0, 0]);
    expect([local.buffer.toString('latin1', 8, 13), local.buffer[16], local.buffer[24]]).toEqual([
      'hello',
      0,
      7,
    ]);
    resume(owner);
    expect(await owner.completions(1)).toMatchObject([{ wr_id: 'receive', status: 0, byte_len: 5 }]);
    expect((await owner.text(remote, 0, 21)).replaceAll('\0', '')).toBe('!hellohello');
  }

  test.each(['first', 'second'])(
    'right after it has connected %s still serves every request',
    async (order) => {
      const [side, owner] = [testSide(), testPeer('process')];
      const remote = await owner.addRegion(64);
      const numbers = await (order === 'first' ? connectSides(owner, side) : connectSides(side, owner));
      await expectOneSided(side, owner, order === 'first' ? numbers.toReversed() : numbers, remote);
    },
  );

  test('before we have connected at all still serves a write', async () => {
    const [side, owner] = [testSide(), testPeer('process')];
    const [remote, theirs, ours] = await Promise.all([owner.addRegion(64), owner.addQp(), side.addQp()]);
    await owner.connect(theirs.qp_num, ours);
    await stop(owner);
    side.connect(ours.qp_num, theirs);
    side.postSend(ours.qp_num, { opcode: RDMA_WRITE, sg_list: [side.register(8).sge()], ...at(remote) });
    expect(statuses(side.cq.poll_cq())).toEqual([0]);
  });

  test('serves a large region that it registered after connecting', async () => {
    const [side, owner] = [testSide(), testPeer('process')];
    const numbers = await connectSides(side, owner);
    await expectOneSided(side, owner, numbers, await owner.addRegion(2 ** 25));
  });
});

describe('LB-2: a request that needs its stopped owner', () => {
  async function writeToStopped(attr) {
    const [side, owner] = [testSide(), testPeer('process')];
    const remote = await owner.addRegion(2 ** 22, 'ordinary');
    const [ours] = await connectSides(side, owner, attr);
    await stop(owner);
    const wr = { opcode: RDMA_WRITE, sg_list: [side.register(2 ** 22).sge()], ...at(remote) };
    side.postSend(ours, [wr, wr]);
    await sleep(50);
    expect(side.cq.poll_cq()).toEqual([]);
    return [side, owner];
  }

  test('waits far beyond its ACK timeout, since busy is not dead', async () => {
    const [side, owner] = await writeToStopped({ timeout: 1, retry_cnt: 0 });
    resume(owner);
    expect(statuses(await side.completions(2))).toEqual([0, 0]);
  });

  test('fails when the owner dies, even with no ACK timeout', async () => {
    const [side, owner] = await writeToStopped({ timeout: 0 });
    await owner.kill();
    const completions = await side.completions(2);
    expect(statuses(completions)).toEqual([WcStatus.RETRY_EXC_ERR, WcStatus.WR_FLUSH_ERR]);
    expect(completions[0].reason).toMatch(/process has ended/);
  });
});

describe('LB-3: receives that a peer has filled', () => {
  async function sendTo(side, sender, receives) {
    const [ours, theirs] = await connectSides(side, sender);
    const qp = side.qps.get(ours);
    qp.post_recv(Array.from({ length: receives }, (_, wr_id) => ({ wr_id })));
    await sender.postSend(
      theirs,
      Array.from({ length: receives }, () => ({ opcode: SEND })),
    );
    expect(new Set(statuses(await sender.completions(receives)))).toEqual(new Set([0]));
    return qp;
  }

  test('come oldest first for each queue, and ahead of its flush', async () => {
    const side = testSide();
    const qps = await Promise.all(['process', 'worker'].map((kind) => sendTo(side, testPeer(kind), 100)));
    for (const qp of qps) {
      qp.post_recv({ wr_id: 100 });
      qp.modify_qp({ qp_state: QpState.ERR });
    }
    const completions = side.cq.poll_cq();
    for (const { qp_num } of qps) {
      expect(completions.filter((wc) => wc.qp_num === qp_num).map((wc) => [wc.wr_id, wc.status])).toEqual(
        Array.from({ length: 101 }, (_, index) => [index, index < 100 ? 0 : WcStatus.WR_FLUSH_ERR]),
      );
    }
  });

  test('overrun the CQ when the owner looks, after the sender has seen SUCCESS', async () => {
    const side = testSide();
    const events = [];
    side.device.on('event', (event) => events.push(event.event_type));
    side.cq.resize_cq(4);
    const qp = await sendTo(side, testPeer('process'), 5);
    expect(side.cq.poll_cq().map((wc) => wc.wr_id)).toEqual([0, 1, 2, 3]);
    expect(qp.query_qp().qp_state).toBe(QpState.ERR);
    await until(() => events.length >= 2);
    expect(events).toEqual([EventType.CQ_ERR, EventType.QP_FATAL]);
  });
});

describe('AT-3: fetch-and-add', () => {
  const count = scaled(5000, 1_000_000);

  async function startAdders(side, remote, processes) {
    const adders = Array.from({ length: processes }, () => testPeer('process'));
    const numbers = await Promise.all(adders.map((adder) => connectSides(adder, side)));
    return Promise.all(adders.map((adder, index) => adder.addOnes(numbers[index][0], remote, count)));
  }

  function expectEachOnce(lists, total, counter) {
    const seen = new Uint8Array(total);
    for (const list of lists) for (const old of list) seen[old]++;
    expect(seen.findIndex((times) => times !== 1)).toBe(-1);
    expect(counter.buffer.readBigUInt64LE()).toBe(BigInt(total));
  }

  test(`by four processes, ${count} times each, shows every old value once`, async () => {
    const side = testSide();
    const counter = side.register(8);
    expectEachOnce(await startAdders(side, counter.remote(), 4), 4 * count, counter);
  });

  test("is atomic against the owner's CPU", async () => {
    const side = testSide();
    const counter = side.register(8);
    const word = new BigUint64Array(counter.buffer.buffer);
    const ours = [];
    const adding = startAdders(side, counter.remote(), 1);
    while (word[0] === 0n) await sleep(0);
    while (ours.length < 10 * count) ours.push(Number(Atomics.add(word, 0, 1n)));
    expectEachOnce([ours, ...(await adding)], 11 * count, counter);
  });
});

describe.each(['adaptive', 'cacheless', 'memcpy'])('CP-1, L-13: in %s mode', (mode) => {
  /** Spins, with no verbs call, and looks behind each new tail for anything older. */
  async function findStale(words, generations, signal) {
    const tails = new BigUint64Array(words.buffer);
    for (let seen = 0; seen < generations; await sleep(0, undefined, { signal })) {
      for (let spins = 0; spins < 100_000; spins++) {
        const tail = Atomics.load(tails, tails.length - 1);
        const generation = Number(tail >> 32n);
        if (generation !== Number(tail & 0xffffffffn)) return `a torn tail: ${tail.toString(16)}`;
        if (generation === seen) continue;
        seen = generation;
        // Backwards, one word in each cache line: the bytes nearest the tail are written last.
        for (let index = words.length - 3; index >= 0; index -= 16)
          if (words[index] < generation)
            return `word ${index} is ${words[index]} behind a tail of ${generation}`;
      }
    }
    return undefined;
  }

  test('a reader that spins on the last 8 bytes of a write sees nothing stale', async ({ signal }) => {
    const side = testSide();
    const writer = testPeer('process', { device: { copy: { mode, threshold: 1 } } });
    const [theirs] = await connectSides(writer, side);
    // The largest takes two visits to our memory, and a second core.
    for (const bytes of [128, 4104, 2 ** 20, 2 ** 24 + 8]) {
      for (const cuts of [[], [bytes / 2 - 1, bytes - 5]]) {
        const generations = Math.ceil(scaled(2e6, 3e9) / (bytes + 2000)) + 1;
        const target = side.register(bytes);
        const writing = writer.writeGenerations(theirs, target.remote(), generations, cuts);
        const [stale] = await Promise.all([
          findStale(new Uint32Array(target.buffer.buffer), generations, signal),
          writing,
        ]);
        expect(stale, `${bytes} bytes, cut at [${cuts}]`).toBeUndefined();
      }
    }
    const { copy_cacheless_bytes: cacheless } = await writer.counters();
    expect(cacheless > 0).toBe(mode !== 'memcpy');
  });
});
