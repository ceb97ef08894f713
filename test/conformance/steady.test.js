// A request that is like those before it takes a shorter way. Whatever changes has to be noticed there too.
import { Access, QpState } from 'soft-rdma';
import { expect } from 'vitest';
import { everywhere, outcomes, range } from '../support/index.js';

const WARM = 12;
const warm = async (side, opcode, fields) => {
  for (let count = 0; count < WARM; count++) expect(await side.status(opcode, fields)).toBe('SUCCESS');
};

const CHANGES = [
  ['its target is closed', ({ b }) => b.mem.mr.close(), 'REM_ACCESS_ERR'],
  [
    'its target loses its rights',
    ({ b }) => b.mem.mr.rereg_mr({ access: Access.LOCAL_WRITE }),
    'REM_ACCESS_ERR',
  ],
  ['its own region is closed', ({ a }) => a.mem.mr.close(), 'LOC_PROT_ERR'],
  ['the peer allows no more', ({ b }) => b.qp.modify_qp({ qp_access_flags: 0 }), 'REM_INV_REQ_ERR'],
  ['it leaves its target', ({ b, wr }) => (wr.remote_addr += b.mem.mr.length), 'REM_ACCESS_ERR'],
  ['it lies before its target', ({ wr }) => (wr.remote_addr -= 8), 'REM_ACCESS_ERR'],
  ['it is 2^32 off its target', ({ wr }) => (wr.remote_addr += 2 ** 32), 'REM_ACCESS_ERR'],
  ['it is 2^32 off its own region', ({ wr }) => (wr.sg_list[0].addr += 2 ** 32), 'LOC_PROT_ERR'],
  ['its queue pair is in ERR', ({ a }) => a.qp.modify_qp({ qp_state: QpState.ERR }), 'WR_FLUSH_ERR'],
];

for (const opcode of ['RDMA_WRITE', 'RDMA_READ', 'ATOMIC_FETCH_AND_ADD']) {
  for (const [change, make, status] of CHANGES) {
    everywhere(`MR-3 MR-6 after many good ones, a ${opcode} fails once ${change}`, async ({ pair }) => {
      const { a, b } = pair();
      await warm(a, opcode);
      const wr = a.wr(opcode, { wr_id: 'next' });
      make({ a, b, wr });
      a.qp.post_send(wr);
      expect(outcomes(await a.sent())).toEqual([`next ${status}`]);
    });
  }
}

everywhere(
  'MR-6 a getter that closes a region fails the requests read before it, or comes too late',
  async ({ pair }) => {
    const { a, b } = pair();
    await warm(a, 'RDMA_WRITE');
    const list = range(6).map((n) => a.wr('RDMA_WRITE', { wr_id: n }));
    Object.defineProperty(list[5], 'wr_id', { get: () => (b.mem.mr.close(), b.mem.buffer.fill(0), 5) });
    a.qp.post_send(list);
    expect((await a.sent(6)).at(-1).status).not.toBe(0);
    expect(b.mem.read(0, 64)).toEqual(Buffer.alloc(64));
  },
);

everywhere('WR-11 a list of many lengths and alignments lands whole, in order', async ({ pair }) => {
  const { a, b } = pair();
  await warm(a, 'RDMA_WRITE');
  const places = range(20).map((n) => ({ from: 3 * n, to: 1000 + 90 * n, length: 1 + 17 * n }));
  const expected = Buffer.from(b.mem.read(1000, 2100));
  for (const { from, to, length } of places) expected.set(a.mem.read(from, length), to - 1000);
  a.qp.post_send(
    places.map(({ from, to, length }) =>
      a.wr('RDMA_WRITE', { sg_list: [a.mem.sge(from, length)], ...b.mem.target(to) }),
    ),
  );
  await a.sent(places.length);
  expect(b.mem.read(1000, 2100)).toEqual(expected);
});

everywhere('WR-1 the requests before a getter that throws are posted', async ({ pair }) => {
  const { a } = pair();
  await warm(a, 'RDMA_WRITE');
  const list = range(3).map((n) => a.wr('RDMA_WRITE', { wr_id: n }));
  Object.defineProperty(list[2], 'sg_list', { get: () => [a.mem.mr.sge(0, -1)] });
  expect(() => a.qp.post_send(list)).toThrow(expect.objectContaining({ bad_wr: 2 }));
  expect(outcomes(await a.sent(2))).toEqual(['0 SUCCESS', '1 SUCCESS']);
});

everywhere(
  'WR-2 a queue pair that takes no entries refuses one after many good requests',
  async ({ pair }) => {
    const { a } = pair({ cap: { max_send_sge: 0 } });
    await warm(a, 'RDMA_WRITE', { sg_list: [] });
    expect(() => a.post('RDMA_WRITE')).toThrow(/max_send_sge/);
  },
);
