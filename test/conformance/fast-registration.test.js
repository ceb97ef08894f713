import { Access, SendFlags, WcFlags, inc_rkey } from 'soft-rdma';
import { expect } from 'vitest';
import { ALL_RIGHTS, IMPATIENT, everywhere, once, outcomes, wrongTag } from '../support/index.js';

const IOVA = 0x10000;
const FENCED = SendFlags.FENCE | SendFlags.SIGNALED;

/** The fields of a REG_MR that joins three pieces of a side's `mem`, out of order, into 6000 bytes. */
function registration(side, mr = side.pd.alloc_mr(4), fields) {
  const piece = (offset, length) => side.mem.buffer.subarray(offset, offset + length);
  const segments = [piece(9000, 1000), piece(8, 4104), piece(12001, 896)];
  return { mr, segments, key: inc_rkey(mr.rkey), access: ALL_RIGHTS, iova: IOVA, ...fields };
}

/** Where the 6000 bytes of such a region lie in `mem`. */
const scattered = (bytes) => [
  [9000, bytes.subarray(0, 1000)],
  [8, bytes.subarray(1000, 5104)],
  [12001, bytes.subarray(5104)],
];

async function register(side, mr, fields) {
  const wr = registration(side, mr, fields);
  expect(await side.perform('REG_MR', wr)).toMatchObject({ status: 'SUCCESS', opcode: 'REG_MR' });
  return { mr: wr.mr, rkey: wr.key, target: { remote_addr: IOVA, rkey: wr.key } };
}

everywhere('MR-7 the keys of a free region fail', async ({ pair }) => {
  const { a, b } = pair();
  const mr = b.pd.alloc_mr(1);
  expect(await a.status('RDMA_READ', { remote_addr: mr.addr, rkey: mr.rkey, length: 1 })).toBe(
    'REM_ACCESS_ERR',
  );
});

for (const type of ['RC', 'UC']) {
  everywhere(
    `MR-7 OP-7 REG_MR on ${type} joins segments into a region that peers can write`,
    async ({ pair }) => {
      const { a, b } = pair({ type });
      const { mr, rkey, target } = await register(b);
      expect([mr.addr, mr.length, mr.lkey, mr.rkey]).toEqual([IOVA, 6000, rkey, rkey]);
      b.receive();
      a.post('RDMA_WRITE_WITH_IMM', { length: 6000, ...target });
      expect(await b.received()).toMatchObject([{ status: 'SUCCESS', byte_len: 6000 }]);
      expect(b.mem).toHold(...scattered(a.mem.read(0, 6000)));
    },
  );

  everywhere(`OP-7 L-11 local requests on ${type} need no peer and take no PSN`, async ({ pair }) => {
    const { a, b } = pair({ type, b: { state: 'RESET' } });
    const { sq_psn } = a.qp.query_qp();
    const { rkey } = await register(a);
    const mw = a.pd.alloc_mw(2);
    const bind = { mw, rkey: inc_rkey(mw.rkey) };
    expect(await a.perform('BIND_MW', bind)).toMatchObject({ status: 'SUCCESS', opcode: 'BIND_MW' });
    const wc = await a.perform('LOCAL_INV', { invalidate_rkey: rkey });
    expect(wc).toMatchObject({ status: 'SUCCESS', opcode: 'LOCAL_INV' });
    expect([a.qp.query_qp().sq_psn, a.device.counters().port_xmit_packets, b.host.drops()]).toEqual([
      sq_psn,
      0,
      {},
    ]);
  });
}

everywhere('MR-7 a registered region serves READs, atomics and receives, up to its end', async ({ pair }) => {
  const { a, b } = pair();
  const { rkey, target } = await register(b);
  b.receive('recv', { addr: IOVA, length: 6000, lkey: rkey });
  expect(await a.status('SEND', { length: 6000 })).toBe('SUCCESS');
  expect(b.mem).toHold(...scattered(a.mem.read(0, 6000)));
  expect(await a.status('RDMA_READ', { offset: 8000, length: 6000, ...target })).toBe('SUCCESS');
  expect(a.mem).toHold([8000, a.mem.read(0, 6000)]);
  b.mem.store(16, 7n);
  expect(await a.status('ATOMIC_FETCH_AND_ADD', { remote_addr: IOVA + 1008, rkey })).toBe('SUCCESS');
  expect(b.mem.load(16)).toBe(8n);
  expect(await a.status('RDMA_READ', { length: 6001, ...target })).toBe('REM_ACCESS_ERR');
});

everywhere('MR-7 a region has just the rights that REG_MR gave it', async ({ pair }) => {
  const { a, b } = pair();
  const { target } = await register(b, undefined, { access: Access.REMOTE_READ });
  expect(await a.status('RDMA_READ', target)).toBe('SUCCESS');
  expect(await a.status('RDMA_WRITE', target)).toBe('REM_ACCESS_ERR');
});

everywhere('MR-7 MR-8 WR-9 one list registers, uses, invalidates and registers again', async ({ pair }) => {
  const { a, b } = pair();
  const first = registration(a);
  const second = { ...first, segments: [a.mem.buffer.subarray(100, 200)], key: inc_rkey(first.key) };
  const write = ({ key }, at) =>
    a.wr('RDMA_WRITE', { at, sg_list: [{ addr: IOVA, length: 100, lkey: key }] });
  a.qp.post_send([
    a.wr('REG_MR', first),
    write(first, 0),
    a.wr('LOCAL_INV', { invalidate_rkey: first.key, send_flags: FENCED }),
    a.wr('REG_MR', second),
    write(second, 100),
    write(first, 200),
  ]);
  expect((await a.sent(6)).map(({ status }) => status)).toEqual([
    ...Array(5).fill('SUCCESS'),
    'LOC_PROT_ERR',
  ]);
  expect(b.mem).toHold([0, a.mem.read(9000, 100)], [100, a.mem.read(100, 100)]);
});

everywhere('WR-9 a fenced LOCAL_INV waits for every earlier request', async ({ pair }) => {
  const { a, b } = pair();
  const { rkey } = await register(a);
  await a.stall({ sg_list: [{ addr: IOVA, length: 64, lkey: rkey }] });
  a.post('LOCAL_INV', { invalidate_rkey: rkey, send_flags: FENCED });
  expect(await a.leftovers()).toEqual([]);
  b.receive();
  expect(outcomes(await a.sent(2))).toEqual(['stalled SUCCESS', 'LOCAL_INV SUCCESS']);
});

once('WR-1 MR-7 a REG_MR behind a refused request changes no key', ({ pair }) => {
  const { a } = pair();
  const wr = registration(a);
  const { rkey } = wr.mr;
  expect(() => a.qp.post_send([{ opcode: 99 }, a.wr('REG_MR', wr)])).toRefuse('EINVAL', { bad_wr: 0 });
  expect([wr.mr.rkey, wr.mr.length]).toEqual([rkey, 0]);
});

for (const [fault, mr] of Object.entries({
  'is already valid': async (a) => (await register(a)).mr,
  'is in another PD': (a) => a.device.alloc_pd().alloc_mr(4),
  'was made by reg_mr': (a) => a.mem.mr,
})) {
  once(`MR-7 E-5 REG_MR fails on a region that ${fault}`, async ({ pair }) => {
    const { a } = pair();
    const wr = registration(a, await mr(a));
    const { rkey } = wr.mr;
    expect(await a.status('REG_MR', wr)).toBe('MW_BIND_ERR');
    expect([a.state, wr.mr.rkey]).toEqual(['ERR', rkey]);
  });
}

everywhere('MR-8 LOCAL_INV takes a key away from peers', async ({ pair }) => {
  const { a, b } = pair();
  const { rkey, target } = await register(b);
  expect(await a.status('RDMA_READ', target)).toBe('SUCCESS');
  expect(await b.status('LOCAL_INV', { invalidate_rkey: rkey })).toBe('SUCCESS');
  expect(await a.status('RDMA_WRITE', target)).toBe('REM_ACCESS_ERR');
  expect(b.mem).toBeUntouched();
});

/** Each gives a key that the side cannot invalidate. */
const NOT_INVALIDATABLE = {
  'a wrong tag': async (side) => wrongTag((await register(side)).rkey),
  'another PD': async (side, { pair }) => {
    return (await register(pair({ b: { host: side.host, pd: side.device.alloc_pd() } }).b)).rkey;
  },
  'an ordinary region': (side) => side.mem.rkey,
  'a type 1 window': async ({ qp, pd, mem, sendCq }) => {
    const rkey = qp.bind_mw(pd.alloc_mw(1), { mr: mem.mr, addr: mem.addr, length: 8 });
    await sendCq.next();
    return rkey;
  },
  'a region with a window bound': async (side) => {
    const { mr, rkey } = await register(side);
    side.qp.bind_mw(side.pd.alloc_mw(1), { mr, addr: IOVA, length: 8 });
    expect(await side.sent()).toMatchObject([{ status: 'SUCCESS' }]);
    return rkey;
  },
  'a type 2 window bound on another QP': async (side, { pair }) => {
    const { b: other } = pair({ b: { host: side.host } });
    const mw = side.pd.alloc_mw(2);
    const rkey = inc_rkey(mw.rkey);
    expect(await other.status('BIND_MW', { mw, rkey })).toBe('SUCCESS');
    return rkey;
  },
};

for (const [what, key] of Object.entries(NOT_INVALIDATABLE)) {
  once(`MR-8 E-5 LOCAL_INV fails for ${what}`, async (world) => {
    const { a } = world.pair();
    expect(await a.status('LOCAL_INV', { invalidate_rkey: await key(a, world) })).toBe('MW_BIND_ERR');
  });

  everywhere(`MR-9 E-13 L-3 SEND_WITH_INV fails for ${what}`, async (world) => {
    const { a, b } = world.pair({ attr: IMPATIENT });
    b.receive();
    expect(await a.status('SEND_WITH_INV', { invalidate_rkey: await key(b, world) })).toBe('RETRY_EXC_ERR');
    expect(outcomes(await b.received())).toEqual(['recv MW_BIND_ERR']);
  });
}

for (const length of [0, 64, 9000]) {
  everywhere(
    `OP-2 MR-9 a SEND_WITH_INV of ${length} bytes frees the key that its receive reports`,
    async ({ pair }) => {
      const { a, b } = pair();
      const { mr, rkey, target } = await register(b);
      b.receive();
      const wc = await a.perform('SEND_WITH_INV', { invalidate_rkey: rkey, length });
      expect(wc).toMatchObject({ status: 'SUCCESS', opcode: 'SEND' });
      expect(await b.received()).toMatchObject([
        {
          status: 'SUCCESS',
          opcode: 'RECV',
          byte_len: length,
          wc_flags: WcFlags.WITH_INV,
          invalidated_rkey: rkey,
        },
      ]);
      expect(await pair().a.status('RDMA_WRITE', { offset: 1, ...target })).toBe('REM_ACCESS_ERR');
      expect(b.mem).toHold([0, a.mem.read(0, length)]);
      await register(b, mr);
    },
  );
}

everywhere(
  'MR-9 L-3 a SEND_WITH_INV that waits for a receive leaves the key valid, then frees it',
  async ({ pair }) => {
    const { a, b } = pair();
    const { rkey, target } = await register(b);
    const { a: reader } = pair();
    a.post('SEND_WITH_INV', { invalidate_rkey: rkey });
    await a.host.counted('rnr_naks_received');
    expect(await reader.status('RDMA_READ', target)).toBe('SUCCESS');
    b.receive();
    expect(outcomes(await a.sent())).toEqual(['SEND_WITH_INV SUCCESS']);
    expect(await reader.status('RDMA_READ', target)).toBe('REM_ACCESS_ERR');
  },
);

everywhere('MR-9 a SEND_WITH_INV that is too long leaves the key valid', async ({ pair }) => {
  const { a, b } = pair();
  const { rkey, target } = await register(b);
  b.receive('short', b.mem.sge(0, 63));
  expect(await a.status('SEND_WITH_INV', { invalidate_rkey: rkey })).toBe('REM_INV_REQ_ERR');
  expect(await pair().a.status('RDMA_READ', target)).toBe('SUCCESS');
});

everywhere(
  'MR-6 MR-7 a registered segment that is transferred fails the requests that use it',
  async ({ pair }) => {
    const { a, b } = pair();
    const [kept, lost] = [0, 1].map(() => b.host.memory(64, 'ordinary'));
    const { target } = await register(b, undefined, { segments: [kept.buffer, lost.buffer] });
    lost.transfer();
    expect(await a.status('RDMA_WRITE', { length: 128, ...target })).toBe('REM_ACCESS_ERR');
    expect(kept).toBeUntouched();
  },
);
