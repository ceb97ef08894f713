import { SendFlags } from 'soft-rdma';
import { expect } from 'vitest';
import { TYPES, everywhere, named, once, outcomes, range, take, wrongTag } from '../support/index.js';

const SOLICITED = SendFlags.SOLICITED | SendFlags.SIGNALED;
const ids = (completions) => completions.map(({ wr_id }) => wr_id);

/** Makes one receive completion at an RC `b` for each id, and polls none. */
async function deliver({ a, b }, wr_ids, fields) {
  for (const wr_id of wr_ids) {
    b.receive(wr_id);
    expect(await a.status('SEND', fields)).toBe('SUCCESS');
  }
}

/** Counts a CQ's events. `is(n)` waits for n of them, and sees that no more come. */
function notifications(cq, { until, quiet }) {
  let count = 0;
  cq.on('notify', () => count++);
  return {
    async are(expected) {
      await until(() => count >= expected);
      await quiet();
      expect(count).toBe(expected);
    },
  };
}

once('CQ-1 a CQ has 1 to max_cqe entries, at least as many as asked', ({ near: { device } }) => {
  for (const cqe of [0, -1, 1.5, device.query_device().max_cqe + 1])
    expect(() => device.create_cq(cqe)).toRefuse('EINVAL');
  for (const cqe of [1, 3, 1000]) expect(device.create_cq(cqe).cqe).toBeGreaterThanOrEqual(cqe);
  expect(device.create_cq(1).poll_cq()).toEqual([]);
});

everywhere('CQ-1 a CQ holds just its size, and gives the oldest first, each once', async ({ pair, far }) => {
  const recvCq = far.device.create_cq(5);
  const sides = pair({ b: { recvCq } });
  for (const from of [0, 100]) {
    await deliver(sides, range(recvCq.cqe, from));
    expect(ids(recvCq.poll_cq(2))).toEqual(range(2, from));
    expect(ids(recvCq.poll_cq(100))).toEqual(range(recvCq.cqe - 2, from + 2));
    expect(recvCq.poll_cq()).toEqual([]);
  }
  expect(far.events).toEqual([]);
});

once(
  'CQ-1 WR-16 poll_into reuses the objects of its array, and leaves nothing stale in them',
  async ({ pair }) => {
    const { a, b } = pair();
    const array = [];
    b.receive(1);
    b.receive(2, b.mem.sge(0, 0));
    b.receive(3);
    a.post('SEND_WITH_IMM');
    a.post('SEND');
    await a.sent(2);
    expect(b.recvCq.poll_into(array, 2)).toBe(2);
    expect(outcomes(array.map(named))).toEqual(['1 SUCCESS', '2 LOC_LEN_ERR']);

    const objects = [...array];
    const other = pair({ b: { recvCq: b.recvCq } });
    await deliver(other, [4]);
    expect(b.recvCq.poll_into(array, 8)).toBe(2);
    expect(outcomes(array.slice(0, 2).map(named))).toEqual(['3 WR_FLUSH_ERR', '4 SUCCESS']);
    expect(array[1].wc_flags).toBe(0);
    expect(objects.every((object, n) => object === array[n])).toBe(true);
  },
);

once('CQ-1 poll_into loses nothing to an array that holds one object many times', async ({ pair }) => {
  const sides = pair();
  const only = {};
  const array = [only, only, only, only];
  await deliver(sides, range(4));
  expect(sides.b.recvCq.poll_into(array, 4)).toBe(4);
  expect(ids(array)).toEqual(range(4));
});

once('CQ-1 poll_into loses nothing to an object that it cannot write to', async ({ pair }) => {
  const sides = pair();
  const { recvCq } = sides.b;
  const array = [{}, Object.freeze({})];
  await deliver(sides, range(3));
  expect(recvCq.poll_into(array, 3)).toBe(1);
  expect(() => recvCq.poll_into(Object.freeze([]), 3)).toThrow(expect.objectContaining({ code: 'EINVAL' }));
  expect(ids([array[0], ...recvCq.poll_cq()])).toEqual(range(3));
});

everywhere(
  'CQ-2 LB-3 L-8 a receive completion too many overruns the CQ and fails its QPs',
  async ({ pair, far, quiet }) => {
    const recvCq = far.device.create_cq(2);
    const [first, second, bystander] = [pair({ b: { recvCq } }), pair({ b: { recvCq } }), pair()];
    await deliver(first, range(recvCq.cqe));
    first.b.receive('lost');
    first.a.post('SEND');
    // Between threads the owner finds the overrun when it looks.
    await far.world.until(() => first.b.state === 'ERR');
    await Promise.all([far.event('CQ_ERR', recvCq), first.b.event('QP_FATAL')]);
    expect(second.b.state).toBe('RTS');
    expect(outcomes(await take(recvCq, recvCq.cqe))).toEqual(range(recvCq.cqe).map((n) => `${n} SUCCESS`));

    second.b.receive('refused');
    second.a.post('SEND');
    await far.world.until(() => second.b.state === 'ERR');
    await deliver(bystander, ['fine']);
    await quiet();
    expect(recvCq.poll_cq()).toEqual([]);
    await expect(recvCq.next()).rejects.toMatchObject({ code: 'EOVERFLOW' });
    expect([far.eventsOf(recvCq), first.b.events, second.b.events]).toEqual([
      ['CQ_ERR'],
      ['QP_FATAL'],
      ['QP_FATAL'],
    ]);
    expect(outcomes(await bystander.b.received())).toEqual(['fine SUCCESS']);
  },
);

everywhere(
  'CQ-2 L-8 a send completion too many fails the sender, and flushes its receives',
  async ({ pair, near }) => {
    const sendCq = near.device.create_cq(2);
    const { a } = pair({ a: { sendCq } });
    a.receive();
    a.qp.post_send(range(sendCq.cqe + 2).map((wr_id) => a.wr('RDMA_WRITE', { wr_id })));
    await a.event('QP_FATAL');
    expect(outcomes(await a.leftovers())).toEqual([
      ...range(sendCq.cqe).map((n) => `${n} SUCCESS`),
      'recv WR_FLUSH_ERR',
    ]);
    expect(near.events.map(({ name }) => name)).toEqual(['CQ_ERR', 'QP_FATAL']);
    expect(a.state).toBe('ERR');
  },
);

everywhere(
  'CQ-3 L-7 a resize keeps the completions of a ring that has wrapped, and the arming',
  async (world) => {
    const recvCq = world.far.device.create_cq(4);
    const sides = world.pair({ b: { recvCq } });
    const size = recvCq.cqe;
    await deliver(sides, range(size - 1));
    recvCq.poll_cq(size - 1);
    await deliver(sides, range(size));
    const events = notifications(recvCq, world);
    recvCq.req_notify_cq();

    for (const cqe of [size - 1, 0, world.far.device.query_device().max_cqe + 1]) {
      expect(() => recvCq.resize_cq(cqe)).toRefuse('EINVAL');
    }
    expect(recvCq.cqe).toBe(size);
    recvCq.resize_cq(5 * size);
    expect(recvCq.cqe).toBeGreaterThanOrEqual(5 * size);
    await events.are(0);
    await deliver(sides, range(size, size));
    await events.are(1);
    recvCq.resize_cq(2 * size);
    expect(ids(recvCq.poll_cq(100))).toEqual(range(2 * size));
  },
);

everywhere('CQ-3 a resize under traffic loses nothing', async ({ pair }) => {
  const { a, b } = pair();
  b.qp.post_recv(range(100).map((wr_id) => ({ wr_id, sg_list: [b.mem.sge()] })));
  const seen = [];
  for (const round of range(10)) {
    a.qp.post_send(range(10).map(() => a.wr('SEND')));
    b.recvCq.resize_cq(round % 2 ? 100 : 300);
    seen.push(...(await b.received(7)));
  }
  seen.push(...(await b.received(30)));
  expect(outcomes(seen)).toEqual(range(100).map((n) => `${n} SUCCESS`));
});

everywhere(
  'CQ-4 CQ-7 arming gives one event, for a completion added afterwards, and takes none',
  async (world) => {
    const sides = world.pair();
    const { recvCq } = sides.b;
    const events = notifications(recvCq, world);
    await deliver(sides, [0]);
    recvCq.req_notify_cq();
    recvCq.req_notify_cq();
    await events.are(0);
    await deliver(sides, [1, 2]);
    await events.are(1);
    recvCq.req_notify_cq();
    await deliver(sides, [3]);
    await events.are(2);
    expect(ids(recvCq.poll_cq(10))).toEqual(range(4));
  },
);

everywhere('CQ-4 a send completion wakes an armed CQ that nobody polls', async (world) => {
  const { a } = world.pair();
  const events = notifications(a.sendCq, world);
  a.sendCq.req_notify_cq();
  a.post('RDMA_READ');
  await events.are(1);
});

for (const type of TYPES) {
  everywhere(`CQ-5 WR-16 on ${type}, "solicited only" waits for a solicited message`, async (world) => {
    const { a, b } = world.pair({ type });
    const [sender, receiver] = [a.sendCq, b.recvCq].map((cq) => notifications(cq, world));
    a.sendCq.req_notify_cq({ solicited_only: true });
    const opcodes = type === 'UD' ? ['SEND'] : ['SEND', 'RDMA_WRITE_WITH_IMM'];
    for (const [n, opcode] of opcodes.entries()) {
      b.recvCq.req_notify_cq({ solicited_only: true });
      range(2).forEach(() => b.receive());
      if (type !== 'UD') a.post('RDMA_WRITE', { send_flags: SOLICITED });
      a.post(opcode);
      await b.received();
      await receiver.are(n);
      a.post(opcode, { send_flags: SOLICITED, length: type === 'UD' ? 64 : 9000 });
      await receiver.are(n + 1);
      await b.received();
    }
    await sender.are(0);
  });
}

everywhere('CQ-5 a failure or a flush counts as solicited', async (world) => {
  const { a } = world.pair();
  const watched = [a.sendCq, a.recvCq].map(
    (cq) => (cq.req_notify_cq({ solicited_only: true }), notifications(cq, world)),
  );
  a.receive();
  a.post('RDMA_WRITE', { rkey: wrongTag(a.peer.mem.rkey) });
  for (const events of watched) await events.are(1);
});

everywhere('CQ-5 "any" wins over "solicited only", in either order', async (world) => {
  const sides = world.pair();
  const events = notifications(sides.b.recvCq, world);
  for (const [n, first] of [true, false].entries()) {
    for (const solicited_only of [first, !first]) sides.b.recvCq.req_notify_cq({ solicited_only });
    await deliver(sides, [n]);
    await events.are(n + 1);
  }
});

everywhere('CQ-6 report_missed tells whether completions wait, and arms as usual', async (world) => {
  const sides = world.pair();
  const { recvCq } = sides.b;
  const events = notifications(recvCq, world);
  expect(recvCq.req_notify_cq({ report_missed: true })).toBe(false);
  await deliver(sides, [0]);
  await events.are(1);
  expect(recvCq.req_notify_cq({ report_missed: true })).toBe(true);
  await events.are(1);
  await deliver(sides, [1]);
  await events.are(2);
});

once('CQ-7 EV-1 listeners never run inside a verbs call', async ({ pair, until }) => {
  const { a, b } = pair();
  let calls = 0;
  a.sendCq.on('notify', () => calls++);
  b.device.on('event', () => calls++);
  a.sendCq.req_notify_cq();
  a.post('RDMA_WRITE', { rkey: 0 });
  a.sendCq.poll_cq();
  b.qp.query_qp();
  expect(calls).toBe(0);
  await until(() => calls === 2);
});

everywhere("CQ-7 ready() and next() neither arm nor disarm the user's event", async (world) => {
  const { a, b } = world.pair();
  const events = notifications(b.recvCq, world);
  const wait = async (how, fields) => {
    b.receive();
    const waiting = b.recvCq[how]();
    a.post('SEND', fields);
    await waiting;
    expect(b.recvCq.poll_cq()).toHaveLength(how === 'ready' ? 1 : 0);
  };
  for (const how of ['ready', 'next']) await wait(how);
  await events.are(0);
  b.recvCq.req_notify_cq({ solicited_only: true });
  for (const how of ['ready', 'next']) await wait(how);
  await events.are(0);
  await wait('next', { send_flags: SOLICITED });
  await events.are(1);
});

everywhere('CQ-7 several waiters each get one completion, in turn', async ({ pair }) => {
  const { a } = pair();
  const waiting = range(3).map(() => a.sendCq.next());
  range(3).forEach((wr_id) => a.post('RDMA_WRITE', { wr_id }));
  expect(ids(await Promise.all(waiting))).toEqual(range(3));
});

once('CQ-7 an aborted wait takes nothing', async ({ pair }) => {
  const { a } = pair();
  const controller = new AbortController();
  const waits = [a.sendCq.next(controller), a.sendCq.ready(controller)].map((wait) =>
    wait.catch((error) => error),
  );
  controller.abort('enough');
  a.post('RDMA_WRITE');
  expect(await Promise.all(waits)).toEqual(['enough', 'enough']);
  await expect(a.sendCq.next(controller)).rejects.toBe('enough');
  expect(outcomes(await a.sent())).toEqual(['RDMA_WRITE SUCCESS']);
});

once('CQ-7 closing a CQ ends its iteration and cancels its waits', async ({ pair, until }) => {
  const { a } = pair();
  const seen = [];
  const loop = (async () => {
    for await (const { wr_id } of a.sendCq) seen.push(wr_id);
  })();
  const wait = a.recvCq.next().catch(({ code }) => code);
  range(3).forEach((wr_id) => a.post('RDMA_WRITE', { wr_id }));
  await until(() => seen.length === 3);
  a.device.close();
  await loop;
  expect([seen, await wait]).toEqual([range(3), 'ECANCELED']);
});
