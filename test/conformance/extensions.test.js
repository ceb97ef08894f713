// What later versions of the specification and of libibverbs added.
import { Access, MwType, SendFlags } from 'soft-rdma';
import { expect } from 'vitest';
import { ALL_RIGHTS, everywhere, once, outcomes, range } from '../support/index.js';

everywhere('OP-8 AT-4 ATOMIC_WRITE stores one word, from a list or inline', async ({ pair }) => {
  const { a, b } = pair({ attr: { max_rd_atomic: 1, max_dest_rd_atomic: 1 } });
  const sg_list = [a.mem.sge(1, 3), a.mem.sge(4, 5)];
  const inline = { sg_list: [Buffer.from('8 bytes!')], send_flags: SendFlags.INLINE | SendFlags.SIGNALED };
  a.qp.post_send([
    ...range(4).map((n) => a.wr('ATOMIC_WRITE', { sg_list, at: 8 * n })),
    a.wr('ATOMIC_WRITE', { ...inline, at: 64 }),
  ]);
  expect(await a.sent(5)).toMatchObject(range(5).map(() => ({ status: 'SUCCESS', opcode: 'ATOMIC_WRITE' })));
  expect(b.mem).toHold(...range(4).map((n) => [8 * n, a.mem.read(1, 8)]), [64, Buffer.from('8 bytes!')]);
  expect(a.mem).toBeUntouched();
});

for (const [fault, setUp, fields, status] of [
  ['misaligned', {}, { at: 4 }, 'REM_INV_REQ_ERR'],
  ['of another length', {}, { length: 16 }, 'LOC_LEN_ERR'],
  [
    'without REMOTE_WRITE',
    { b: { mem: { access: ALL_RIGHTS & ~Access.REMOTE_WRITE } } },
    {},
    'REM_ACCESS_ERR',
  ],
  ['on UC', { type: 'UC' }, {}, 'LOC_QP_OP_ERR'],
]) {
  everywhere(`AT-4 an ATOMIC_WRITE ${fault} is ${status}`, async ({ pair }) => {
    const { a, b } = pair(setUp);
    expect(await a.status('ATOMIC_WRITE', fields)).toBe(status);
    expect(b.mem).toBeUntouched();
  });
}

everywhere('MR-10 rereg_mr moves a key to other memory', async ({ pair }) => {
  const { a, b } = pair();
  await a.perform('RDMA_WRITE');
  const other = b.host.memory(100);
  b.mem.mr.rereg_mr({ buffer: other.buffer });
  const { addr, length, rkey } = b.mem.mr.remote();
  expect([length, rkey]).toEqual([100, b.mem.rkey]);
  expect(await a.status('RDMA_WRITE', { offset: 64, remote_addr: addr })).toBe('SUCCESS');
  expect(other).toHold([0, a.mem.read(64, 64)]);
  expect(b.mem).toHold([0, a.mem.read(0, 64)]);
});

for (const [change, make] of [
  ['rights', () => ({ access: Access.REMOTE_READ | Access.RELAXED_ORDERING | (1 << 29) })],
  ['domain', (b) => ({ pd: b.device.alloc_pd() })],
]) {
  everywhere(`MR-10 rereg_mr changes a region's ${change} at once`, async ({ pair }) => {
    const { a, b } = pair();
    await a.perform('RDMA_WRITE');
    b.mem.mr.rereg_mr(make(b));
    a.post('RDMA_WRITE', { at: 64 });
    expect(outcomes(await a.sent())).toEqual(['RDMA_WRITE REM_ACCESS_ERR']);
    expect(b.mem).toHold([0, a.mem.read(0, 64)]);
  });
}

once('MR-10 DS-1 a refused rereg_mr changes nothing, and a moved region holds its new domain', ({ pair }) => {
  const { a, b } = pair();
  const { mr } = a.mem;
  expect(() => mr.rereg_mr({ access: Access.REMOTE_WRITE, buffer: Buffer.alloc(1) })).toRefuse('EINVAL');
  expect(() => mr.rereg_mr({ access: 1 << 30 })).toRefuse('EINVAL');
  expect(() => mr.rereg_mr({ pd: b.pd })).toRefuse('EINVAL');
  expect(() => a.pd.alloc_mr(1).rereg_mr({ access: 0 })).toRefuse('EINVAL');
  const window = a.pd.alloc_mw(MwType.TYPE_1);
  a.qp.bind_mw(window, { mr, length: 8 });
  expect(() => mr.rereg_mr({ access: 0 })).toRefuse('EBUSY');
  expect(mr).toMatchObject({ pd: a.pd, length: a.mem.length });
  window.close();
  const pd = a.device.alloc_pd();
  mr.rereg_mr({ pd });
  expect(() => pd.close()).toRefuse('EBUSY');
  mr.close();
  pd.close();
});
