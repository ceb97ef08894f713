import { Mtu, QpType } from 'soft-rdma';
import { expect } from 'vitest';
import { everywhere, onSim, once, outcomes, range, take, wrongTag } from '../support/index.js';

const SLOT = 2048;

/** An SRQ on the far device, whose receive n fills slot n of `mem`. */
function shared({ far }, { max_wr = 8, pd = far.pd } = {}) {
  const srq = pd.create_srq({ max_wr, max_sge: 2 });
  const mem = far.region({ pd, size: 32 * SLOT });
  const wr = (n) => ({ wr_id: n, sg_list: [mem.sge(n * SLOT, SLOT)] });
  return { srq, mem, wr, fill: (count, from) => srq.post_srq_recv(range(count, from).map(wr)) };
}

/** The ids of the receives that so many messages take. */
async function consume({ a, b }, count) {
  range(count).forEach(() => a.post('SEND'));
  await a.sent(count);
  return (await b.received(count)).map(({ wr_id }) => wr_id);
}

once('SR-1 a UC QP cannot use an SRQ', (world) => {
  const cq = world.far.device.create_cq(1);
  const init = { qp_type: QpType.UC, send_cq: cq, recv_cq: cq, srq: shared(world).srq };
  expect(() => world.far.pd.create_qp(init)).toRefuse('EINVAL');
});

everywhere('SR-1 RC and UD QPs take the oldest receive, and complete it on their own CQ', async (world) => {
  const { srq, mem, fill } = shared(world);
  const pairs = ['RC', 'UD', 'RC'].map((type) => world.pair({ type, b: { srq } }));
  fill(6);
  for (const n of range(6)) {
    const { a, b } = pairs[n % 3];
    const grh = a.type === 'UD' ? 40 : 0;
    a.post('SEND', { offset: n });
    expect(await b.received()).toMatchObject([
      { wr_id: n, status: 'SUCCESS', qp_num: b.qp_num, byte_len: grh + 64 },
    ]);
    expect(mem.read(n * SLOT + grh, 64)).toEqual(a.mem.read(n, 64));
  }
});

/** Lets only the first packet of `a`'s next message through, so that its peer holds a receive. */
async function beginMessage({ net }, a) {
  const rule = net.drop(
    ({ dest_qp, from, psn }) => from === a.device && dest_qp === a.peer.qp_num && psn !== a.endpoint.psn,
  );
  a.post('SEND', { length: 1000 });
  await net.sleep(100);
  return rule;
}

onSim('SR-1 messages that interleave each keep the receive that they took', async (world) => {
  const { srq, mem, fill } = shared(world);
  const [slow, fast] = range(2).map(() => world.pair({ attr: { path_mtu: Mtu.MTU_256 }, b: { srq } }));
  fill(2);
  const rest = await beginMessage(world, slow.a);
  expect(await consume(fast, 1)).toEqual([1]);
  rest.close();
  expect(outcomes(await slow.b.received())).toEqual(['0 SUCCESS']);
  expect(mem).toHold([0, slow.a.mem.read(0, 1000)], [SLOT, fast.a.mem.read(0, 64)]);
});

everywhere('SR-1 an empty SRQ makes RC wait and UD drop', async (world) => {
  const { srq, fill } = shared(world);
  const [rc, ud] = ['RC', 'UD'].map((type) => world.pair({ type, b: { srq } }));
  await rc.a.stall();
  ud.a.post('SEND');
  await world.far.counted('drop_no_receive');
  fill(1);
  expect(outcomes(await rc.b.received())).toEqual(['0 SUCCESS']);
});

everywhere(
  'SR-1 WR-1 WR-2 WR-7 an SRQ is full at its capacity until a completion is polled',
  async (world) => {
    const { srq, mem, wr, fill } = shared(world, { max_wr: 3 });
    const { max_wr, max_sge } = srq.query_srq();
    const { a, b } = world.pair({ b: { srq } });
    const tooMany = { sg_list: range(max_sge + 1).map(() => mem.sge(0, 1)) };
    expect(() => srq.post_srq_recv([wr(0), tooMany, wr(1)])).toRefuse('EINVAL', { bad_wr: 1 });
    expect(() => fill(max_wr, 1)).toRefuse('ENOMEM', { bad_wr: max_wr - 1 });
    await a.perform('SEND');
    expect(() => fill(1)).toRefuse('ENOMEM');
    await b.received();
    fill(1, max_wr);
    expect(await consume({ a, b }, max_wr)).toEqual(range(max_wr, 1));
  },
);

everywhere("SR-2 lkeys belong to the SRQ's PD, and rkeys to the QP's", async (world) => {
  const { srq, mem, fill } = shared(world, { pd: world.far.device.alloc_pd() });
  const [first, second] = range(2).map(() => world.pair({ b: { srq } }));
  fill(2);
  expect(await first.a.status('SEND')).toBe('SUCCESS');
  expect(await first.a.status('RDMA_WRITE_WITH_IMM')).toBe('SUCCESS');
  expect(await first.a.status('RDMA_WRITE', mem.target())).toBe('REM_ACCESS_ERR');
  srq.post_srq_recv({ wr_id: 'foreign', sg_list: [second.b.mem.sge()] });
  expect(await second.a.status('SEND')).toBe('REM_OP_ERR');
  expect(outcomes(await second.b.received())).toEqual(['foreign LOC_PROT_ERR']);
});

everywhere('SR-3 the limit fires once, when fewer receives than it are left', async (world) => {
  const { srq, fill } = shared(world);
  const sides = world.pair({ b: { srq } });
  const expectAfter = async (messages, fired, srq_limit) => {
    await consume(sides, messages);
    await world.until(() => world.far.eventsOf(srq).length >= fired);
    await world.quiet();
    expect(world.far.eventsOf(srq)).toEqual(Array(fired).fill('SRQ_LIMIT_REACHED'));
    expect(srq.query_srq()).toMatchObject({ srq_limit });
  };
  fill(8);
  await expectAfter(1, 0, 0);
  expect(() => srq.modify_srq({ srq_limit: srq.query_srq().max_wr + 1 })).toRefuse('EINVAL');
  srq.modify_srq({ srq_limit: 5 });
  await expectAfter(2, 0, 5);
  await expectAfter(1, 1, 0);
  await expectAfter(1, 1, 0);
  srq.modify_srq({ srq_limit: 8 });
  await expectAfter(0, 1, 8);
  await expectAfter(1, 2, 0);
});

everywhere('SR-4 a resize keeps the receives of a ring that has wrapped, in order', async (world) => {
  const { srq, mem, fill } = shared(world, { max_wr: 4 });
  const sides = world.pair({ b: { srq } });
  fill(3);
  await consume(sides, 3);
  fill(4, 3);
  srq.modify_srq({ max_wr: 16 });
  expect(srq.query_srq().max_wr).toBeGreaterThanOrEqual(16);
  fill(12, 7);
  expect(await consume(sides, 10)).toEqual(range(10, 3));
  srq.modify_srq({ max_wr: 6 });
  expect(await consume(sides, 6)).toEqual(range(6, 13));
  expect(mem).toHold(...range(19).map((n) => [n * SLOT, sides.a.mem.read(0, 64)]));
});

once('SR-4 a size below the receives held or the limit, or above the maximum, changes nothing', (world) => {
  const { srq, fill } = shared(world);
  const refused = (attr) => {
    const before = srq.query_srq();
    expect(() => srq.modify_srq(attr)).toRefuse('EINVAL');
    expect(srq.query_srq()).toEqual(before);
  };
  fill(4);
  refused({ max_wr: 3, srq_limit: 1 });
  refused({ max_wr: world.far.device.query_device().max_srq_wr + 1 });
  refused({ max_wr: 16, srq_limit: 1000 });
  srq.modify_srq({ srq_limit: 6 });
  refused({ max_wr: 5 });
});

const LAST = 'QP_LAST_WQE_REACHED';
for (const [how, leave, taken, events] of [
  ['is moved to ERR', ({ b }) => range(2).forEach(() => b.moveTo('ERR')), [], [LAST]],
  ['fails as a requester (L-16)', ({ b }) => b.perform('RDMA_READ', { rkey: 0 }), [], [LAST]],
  [
    'refuses a key',
    ({ a, b }) => a.perform('RDMA_READ', { rkey: wrongTag(b.mem.rkey) }),
    [],
    ['QP_ACCESS_ERR', LAST],
  ],
  ['fails a receive', ({ a }) => a.perform('SEND', { length: SLOT + 1 }), ['0 LOC_LEN_ERR'], [LAST]],
  ['is reset', ({ b }) => b.moveTo('RESET'), [], []],
  ['is closed', ({ b }) => b.qp.close(), [], []],
]) {
  everywhere(`SR-5 EV-3 a QP that ${how} leaves the SRQ's other receives`, async (world) => {
    const { srq, fill } = shared(world);
    const [leaving, staying] = range(2).map(() => world.pair({ b: { srq } }));
    fill(4);
    await leave(leaving);
    if (events.length > 0) await leaving.b.event(LAST);
    expect(outcomes(await leaving.b.leftovers())).toEqual(taken);
    expect(leaving.b.events).toEqual(events);
    expect(await consume(staying, 4 - taken.length)).toEqual(range(4 - taken.length, taken.length));
  });
}

onSim('SR-5 a receive taken in mid-message is flushed before QP_LAST_WQE_REACHED', async (world) => {
  const { srq, fill } = shared(world);
  const { a, b } = world.pair({ attr: { path_mtu: Mtu.MTU_256 }, b: { srq } });
  fill(2);
  await beginMessage(world, a);
  const atEvent = new Promise((resolve) => b.device.once('event', () => resolve(b.recvCq.poll_cq())));
  b.moveTo('ERR');
  expect(await atEvent).toMatchObject([{ wr_id: 0 }]);
  expect(b.events).toEqual([LAST]);
});

everywhere('SR-5 WR-7 QP-5 closing a QP frees the SRQ slots of its unpolled completions', async (world) => {
  const { srq, fill } = shared(world, { max_wr: 2 });
  const { max_wr } = srq.query_srq();
  const recvCq = world.far.device.create_cq(16);
  const [leaving, staying] = range(2).map(() => world.pair({ b: { srq, recvCq } }));
  fill(max_wr);
  await leaving.a.perform('SEND');
  leaving.b.qp.close();
  fill(1, max_wr);
  range(max_wr).forEach(() => staying.a.post('SEND'));
  expect(outcomes(await take(recvCq, max_wr))).toEqual(range(max_wr, 1).map((n) => `${n} SUCCESS`));
});

once(
  'SR-1 RT-4 an SRQ that other routes have taken 2^31 receives from is seen to be empty',
  async (world) => {
    const { srq, mem } = shared(world);
    const { a } = world.pair({ attr: { rnr_retry: 0 }, b: { srq } });
    // To send that many would take minutes, so the queue's counts are moved on as packets would move them.
    const { queue } = srq;
    const taken = (2 ** 31 + 8) | 0;
    queue.ring.write(taken, { count: 1, first: { addr: mem.sge().addr, length: SLOT, key: mem.sge().lkey } });
    queue.posted = queue.claimed = taken;
    queue.ring.take(taken);
    queue.publish();
    expect(await a.status('SEND')).toBe('RNR_RETRY_EXC_ERR');
  },
);
