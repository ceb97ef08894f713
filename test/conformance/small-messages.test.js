// Small payloads take ways of their own: they are copied without the native core, and travel in their record.
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { Access, SendFlags } from 'soft-rdma';
import { expect } from 'vitest';
import { everywhere, onRoutes, outcomes, range, TYPES } from '../support/index.js';

const inboxOf = (side, size = 16384) => side.host.region({ size, access: Access.LOCAL_WRITE });
const inOneThread = onRoutes(({ route }) => route === 'self');
const LENGTHS = [1, 7, 8, 9, 64, 100, 255, 256, 257];

/** An ordinary buffer takes its first messages as packets. */
async function steadyInbox(a, b, size) {
  const inbox = inboxOf(b, size);
  for (const n of range(20)) {
    b.receive(n, inbox.sge());
    await a.perform('SEND', { length: 8 });
  }
  await b.received(20);
  return inbox;
}

for (const type of TYPES) {
  everywhere(
    `LB-7 WR-13 ${type} small SENDs of every length and alignment arrive whole`,
    async ({ pair }) => {
      const { a, b } = pair({ type });
      const grh = type === 'UD' ? 40 : 0;
      const inbox = inboxOf(b, 40_000);
      const messages = [0, 0, 1, 4].flatMap((skew) => LENGTHS.map((length) => ({ skew, length })));
      for (const [n, { skew }] of messages.entries()) b.receive(n, inbox.sge(1024 * n + skew, 400));
      for (const [n, { length }] of messages.entries()) {
        const send_flags = n % 3 === 0 && length <= 256 ? SendFlags.INLINE : 0;
        a.post('SEND', { offset: 8 * n, length, send_flags });
      }
      const lengths = (await b.received(messages.length)).map((wc) => wc.byte_len - grh);
      expect(lengths).toEqual(messages.map(({ length }) => length));
      expect(inbox).toHold(
        ...messages.flatMap(({ skew, length }, n) => [
          [1024 * n + skew, inbox.read(1024 * n + skew, grh)],
          [1024 * n + skew + grh, a.mem.read(8 * n, length)],
        ]),
      );
    },
  );
}

for (const length of [1000, 70_000]) {
  everywhere(
    `LB-7 WR-11 a SEND of ${length} bytes does not overtake a short one into the same bytes`,
    async ({ pair, far }) => {
      const { a, b } = pair();
      const inbox = await steadyInbox(a, b, length);
      const long = a.host.region({ size: length + 100 });
      for (const id of ['short', 'long']) b.receive(id, inbox.sge());
      const busy = far.place.block(20);
      a.qp.post_send([a.wr('SEND', { length: 64 }), a.wr('SEND', { sg_list: [long.sge(100, length)] })]);
      await Promise.all([a.sent(2), busy, b.received(2)]);
      expect(inbox).toHold([0, long.read(100, length)]);
    },
  );
}

everywhere(
  'LB-7 WR-13 a SEND is scattered from an `alloc` buffer on into an ordinary one',
  async ({ pair }) => {
    const { a, b } = pair();
    const [head, rest] = [b.host.region({ kind: 'alloc' }), await steadyInbox(a, b)];
    b.receive('both', head.sge(0, 16), rest.sge());
    await Promise.all([a.perform('SEND'), b.received()]);
    expect([head.read(0, 16), rest.read(0, 48)]).toEqual([a.mem.read(0, 16), a.mem.read(16, 48)]);
  },
);

everywhere('LB-7 E-8 the key of a region in steady use gives no remote right', async ({ pair }) => {
  const { a, b } = pair();
  const inbox = await steadyInbox(a, b);
  expect(await a.status('RDMA_WRITE', inbox.target(0))).toBe('REM_ACCESS_ERR');
});

everywhere(
  'LB-7 MR-6 a receive fails if its buffer is detached in the middle of a stream',
  async ({ pair }) => {
    const { a, b } = pair();
    const inbox = await steadyInbox(a, b);
    b.receive('gone', inbox.sge());
    await inbox.detach();
    a.qp.post_send(a.wr('SEND'));
    expect(outcomes(await b.received())).toEqual(['gone LOC_PROT_ERR']);
  },
);

everywhere('LB-7 WR-11 a READ finds a short SEND, under whichever key it came', async ({ pair, far }) => {
  const { a, b } = pair();
  const local = b.pd.reg_mr(b.mem.buffer, Access.LOCAL_WRITE);
  await a.perform('RDMA_READ', { length: 0 });
  b.receive('short', local.sge());
  const busy = far.place.block(20);
  a.qp.post_send([a.wr('SEND'), a.wr('RDMA_READ', { offset: 1000 })]);
  await Promise.all([a.sent(2), busy]);
  expect(a.mem.read(1000, 64)).toEqual(a.mem.read(0, 64));
});

everywhere(
  'LB-7 MR-6 a SEND that has succeeded is in its receive once the region closes',
  async ({ pair }) => {
    const { a, b } = pair();
    const inbox = await steadyInbox(a, b);
    b.receive('last', inbox.sge());
    expect(await a.status('SEND')).toBe('SUCCESS');
    inbox.mr.close();
    expect(inbox).toHold([0, a.mem.read(0, 64)]);
    expect(outcomes(await b.received())).toEqual(['last SUCCESS']);
  },
);

for (const [change, make] of [
  ['closes', (mr) => mr.close()],
  ['loses its rights', (mr) => mr.rereg_mr({ access: 0 })],
]) {
  everywhere(`MR-6 E-7 a region that ${change} with messages unread takes no more`, async ({ pair }) => {
    const { a, b } = pair();
    const inbox = inboxOf(a);
    const sge = inbox.sge();
    for (const n of range(13)) a.receive(n, sge);
    await Promise.all([b.perform('SEND'), a.received()]);
    b.qp.post_send(range(12).map(() => b.wr('SEND')));
    make(inbox.mr);
    await b.sent(12);
    a.receive('late', sge);
    // It is flushed if those before it were still on their way, and failed.
    expect(await b.status('SEND')).toMatch(/REM_OP_ERR|WR_FLUSH_ERR/);
  });
}

for (const [fault, spoil, status] of [
  ['too short', (inbox) => inbox.sge(0, 63), 'REM_INV_REQ_ERR'],
  ['closed', (inbox) => (inbox.mr.close(), inbox.sge()), 'REM_OP_ERR'],
]) {
  everywhere(
    `E-6 E-7 after many good receives, a small SEND learns of one that is ${fault}`,
    async ({ pair }) => {
      const { a, b } = pair();
      const inbox = await steadyInbox(a, b);
      for (const n of range(30)) b.receive(n, inbox.sge(64 * n, 64));
      for (const n of range(30)) a.post('SEND', { wr_id: n });
      await a.sent(30);
      b.receive('bad', spoil(inbox));
      expect(await a.status('SEND')).toBe(status);
    },
  );
}

inOneThread(
  'CP-2 a small WRITE onto its own source leaves the bytes beyond the overlap right',
  async ({ pair, near }) => {
    const { a } = pair({ b: { host: near } });
    const region = near.region();
    const write = (from, to) =>
      a.perform('RDMA_WRITE', { sg_list: [region.sge(from, 64)], ...region.target(to) });
    for (let count = 0; count < 20; count++) await write(1000, 1000);
    await write(0, 8);
    expect(region.read(64, 8)).toEqual(region.original().subarray(56, 64));
  },
);

inOneThread('WR-11 a trace subscriber does not change the order of completions', async ({ pair, near }) => {
  const run = async () => {
    const cq = near.device.create_cq(64);
    const { a, b } = pair({ sendCq: cq, recvCq: cq, b: { host: near } });
    for (const n of range(8)) b.receive(`receive ${n}`);
    a.qp.post_send(range(8).map((n) => a.wr('SEND', { wr_id: `send ${n}` })));
    return outcomes(await a.sent(16));
  };
  const plain = await run();
  const ignore = () => {};
  for (const name of ['post', 'complete']) subscribe(`soft-rdma:${name}`, ignore);
  const traced = await run().finally(() => {
    for (const name of ['post', 'complete']) unsubscribe(`soft-rdma:${name}`, ignore);
  });
  expect(traced).toEqual(plain);
});
