import { Access, MwType, inc_rkey } from 'soft-rdma';
import { expect } from 'vitest';
import { ALL_RIGHTS, REMOTE_RIGHTS, everywhere, once, outcomes } from '../support/index.js';

const { LOCAL_WRITE, MW_BIND, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, ZERO_BASED } = Access;
const { TYPE_1, TYPE_2 } = MwType;
const [START, LENGTH] = [1000, 5000];

/** Posts the bind that suits the window's type, by default to part of the side's `mem`, and gives the new rkey. */
function postBind(side, mw, { region = side.mem, ...fields } = {}) {
  const binding = {
    mr: region.mr,
    addr: region.addr + START,
    length: LENGTH,
    mw_access_flags: REMOTE_RIGHTS,
    ...fields,
  };
  if (mw.type === TYPE_1) return side.qp.bind_mw(mw, binding);
  const rkey = inc_rkey(mw.rkey);
  side.post('BIND_MW', { mw, rkey, ...binding });
  return rkey;
}

async function bind(side, mw, fields) {
  const rkey = postBind(side, mw, fields);
  expect(await side.sent()).toMatchObject([{ status: 'SUCCESS', opcode: 'BIND_MW' }]);
  return rkey;
}

async function bindFails(side, mw, fields) {
  postBind(side, mw, fields);
  expect(await side.sent()).toMatchObject([{ status: 'MW_BIND_ERR' }]);
}

for (const type of [TYPE_1, TYPE_2]) {
  const window = `a type ${type} window`;

  everywhere(`MW-1 ${window} grants nothing until it is bound`, async ({ pair }) => {
    const { a, b } = pair();
    expect(await a.status('RDMA_READ', { rkey: b.pd.alloc_mw(type).rkey })).toBe('REM_ACCESS_ERR');
  });

  everywhere(`MW-1 ${window} gives rights that its region lacks`, async ({ pair }) => {
    const { a, b } = pair({ b: { mem: { access: LOCAL_WRITE | MW_BIND } } });
    const mw = b.pd.alloc_mw(type);
    const rkey = await bind(b, mw);
    expect(mw.rkey).toBe(rkey);
    expect(await a.status('RDMA_WRITE', { rkey, at: START, length: LENGTH })).toBe('SUCCESS');
    expect(b.mem).toHold([START, a.mem.read(0, LENGTH)]);
    expect(await a.status('RDMA_READ', { rkey, at: START + 1, offset: 8000 })).toBe('SUCCESS');
    expect(a.mem).toHold([8000, a.mem.read(1, 64)]);
    b.mem.store(START + 8, 1n);
    expect(await a.status('ATOMIC_FETCH_AND_ADD', { rkey, at: START + 8 })).toBe('SUCCESS');
    expect(b.mem.load(START + 8)).toBe(2n);
  });

  everywhere(`MW-1 E-8 ${window} allows only its own range and rights`, async ({ pair }) => {
    for (const [opcode, fields, mw_access_flags = REMOTE_RIGHTS] of [
      ['RDMA_WRITE', { at: START - 1 }],
      ['RDMA_WRITE', { at: START + 1, length: LENGTH }],
      ['RDMA_WRITE', { at: START }, REMOTE_READ | REMOTE_ATOMIC],
      ['RDMA_READ', { at: START }, REMOTE_WRITE | REMOTE_ATOMIC],
      ['ATOMIC_FETCH_AND_ADD', { at: START }, REMOTE_READ | REMOTE_WRITE],
    ]) {
      const { a, b } = pair();
      const rkey = await bind(b, b.pd.alloc_mw(type), { mw_access_flags });
      expect(await a.status(opcode, { rkey, ...fields })).toBe('REM_ACCESS_ERR');
      expect(b.mem).toBeUntouched();
    }
  });

  everywhere(`MW-1 ${window} serves a UC WRITE`, async ({ pair }) => {
    const { a, b } = pair({ type: 'UC' });
    b.receive();
    a.post('RDMA_WRITE_WITH_IMM', { rkey: await bind(b, b.pd.alloc_mw(type)), at: START });
    await b.received();
    expect(b.mem).toHold([START, a.mem.read(0, 64)]);
  });

  once(`MW-1 the key of ${window} is no lkey`, async ({ pair }) => {
    const { a } = pair();
    const lkey = await bind(a, a.pd.alloc_mw(type));
    expect(await a.status('RDMA_WRITE', { sg_list: [{ ...a.mem.sge(START, 8), lkey }] })).toBe(
      'LOC_PROT_ERR',
    );
  });

  for (const [fault, fields] of Object.entries({
    'a region of another PD': (a) => ({ region: a.host.region({ pd: a.device.alloc_pd() }) }),
    'a region without MW_BIND': (a) => ({ region: a.host.region({ access: ALL_RIGHTS & ~MW_BIND }) }),
    'write rights but no LOCAL_WRITE': (a) => ({
      region: a.host.region({ access: MW_BIND }),
      mw_access_flags: REMOTE_WRITE,
    }),
    'atomic rights but no LOCAL_WRITE': (a) => ({
      region: a.host.region({ access: MW_BIND }),
      mw_access_flags: REMOTE_ATOMIC,
    }),
    'a range that starts too soon': (a) => ({ addr: a.mem.addr - 1 }),
    'a range that ends too late': (a) => ({ length: a.mem.length - START + 1 }),
    'a zero-based region': (a) => ({ region: a.host.region({ access: ALL_RIGHTS | ZERO_BASED }) }),
  })) {
    once(`MW-1 E-5 ${window} cannot be bound with ${fault}`, async ({ pair }) => {
      const { a } = pair();
      await bindFails(a, a.pd.alloc_mw(type), fields(a));
      expect(a.state).toBe('ERR');
    });
  }

  once(`MW-1 E-5 ${window} of another PD cannot be bound`, async ({ pair }) => {
    const { a } = pair();
    await bindFails(a, a.device.alloc_pd().alloc_mw(type));
  });

  once(`MW-1 ${window} for reading needs no LOCAL_WRITE`, async ({ pair }) => {
    const { a, b } = pair({ b: { mem: { access: MW_BIND } } });
    const rkey = await bind(b, b.pd.alloc_mw(type), { mw_access_flags: REMOTE_READ });
    expect(await a.status('RDMA_READ', { rkey, at: START })).toBe('SUCCESS');
  });

  once(`OP-7 E-4 UD cannot bind ${window}`, async ({ pair }) => {
    const { a } = pair({ type: 'UD' });
    postBind(a, a.pd.alloc_mw(type));
    expect(await a.sent()).toMatchObject([{ status: 'LOC_QP_OP_ERR' }]);
  });

  everywhere(`MW-4 ${window} is in force when a SEND posted behind its bind arrives`, async ({ pair }) => {
    const { a, b } = pair();
    b.moveTo('SQD');
    b.mem.store(0, BigInt(postBind(b, b.pd.alloc_mw(type))));
    b.post('SEND', { length: 8 });
    a.receive();
    b.moveTo('RTS');
    await a.received();
    expect(await a.status('RDMA_READ', { rkey: Number(a.mem.load()), at: START })).toBe('SUCCESS');
  });

  everywhere(`MW-4 DS-1 ${window} holds its region, until closing it kills its key`, async ({ pair }) => {
    const { a, b } = pair();
    const mw = b.pd.alloc_mw(type);
    const rkey = await bind(b, mw);
    expect(() => b.mem.mr.close()).toRefuse('EBUSY');
    expect(await a.status('RDMA_READ', { rkey, at: START })).toBe('SUCCESS');
    mw.close();
    expect(await a.status('RDMA_READ', { rkey, at: START })).toBe('REM_ACCESS_ERR');
    b.mem.mr.close();
  });

  everywhere(`MR-6 ${window} on a buffer that is transferred grants nothing`, async ({ pair }) => {
    const { a, b } = pair({ b: { mem: { kind: 'ordinary' } } });
    const rkey = await bind(b, b.pd.alloc_mw(type));
    b.mem.transfer();
    expect(await a.status('RDMA_WRITE', { rkey, at: START })).toBe('REM_ACCESS_ERR');
  });

  for (const closed of ['window', 'region']) {
    once(`MR-6 E-5 a posted bind of ${window} fails if the ${closed} is closed first`, async ({ pair }) => {
      const { a } = pair();
      const mw = a.pd.alloc_mw(type);
      a.moveTo('SQD');
      postBind(a, mw);
      (closed === 'window' ? mw : a.mem.mr).close();
      a.moveTo('RTS');
      expect(await a.sent()).toMatchObject([{ status: 'MW_BIND_ERR' }]);
    });
  }
}

everywhere(
  'MW-2 a type 1 window works through any QP of its PD, and outlives the one that bound it',
  async ({ pair, far }) => {
    const { b: binder } = pair();
    const mw = far.pd.alloc_mw(TYPE_1);
    const before = mw.rkey;
    const rkey = await bind(binder, mw);
    expect(rkey).toBe(((before & ~0xff) | ((before + 1) & 0xff)) >>> 0);
    binder.qp.close();
    const target = { ...binder.mem.target(START), rkey };
    expect(await pair().a.status('RDMA_READ', target)).toBe('SUCCESS');
    expect(await pair({ b: { pd: far.device.alloc_pd() } }).a.status('RDMA_READ', target)).toBe(
      'REM_ACCESS_ERR',
    );
  },
);

everywhere('MW-2 rebinding kills the old key, and length 0 unbinds', async ({ pair }) => {
  const { b } = pair();
  const read = (rkey) => pair().a.status('RDMA_READ', { ...b.mem.target(START), rkey });
  const mw = b.pd.alloc_mw(TYPE_1);
  const [first, second] = [await bind(b, mw), await bind(b, mw)];
  expect([await read(first), await read(second)]).toEqual(['REM_ACCESS_ERR', 'SUCCESS']);
  const third = await bind(b, mw, { mr: undefined, length: 0 });
  expect([await read(second), await read(third)]).toEqual(['REM_ACCESS_ERR', 'REM_ACCESS_ERR']);
  b.mem.mr.close();
});

once('MW-2 binds that are posted back to back get successive keys', async ({ pair }) => {
  const { a } = pair();
  const mw = a.pd.alloc_mw(TYPE_1);
  a.moveTo('SQD');
  const keys = [postBind(a, mw, { wr_id: 1 }), postBind(a, mw, { wr_id: 2 })];
  a.moveTo('RTS');
  expect(outcomes(await a.sent(2))).toEqual(['1 SUCCESS', '2 SUCCESS']);
  expect([keys[1], mw.rkey]).toEqual([inc_rkey(keys[0]), keys[1]]);
});

once('MW-2 a type 1 window cannot be zero-based', async ({ pair }) => {
  const { a } = pair();
  await bindFails(a, a.pd.alloc_mw(TYPE_1), { mw_access_flags: REMOTE_READ | ZERO_BASED });
});

once('MW-3 bind_mw refuses a type 2 window', ({ pair }) => {
  const { a } = pair();
  expect(() => a.qp.bind_mw(a.pd.alloc_mw(TYPE_2), { mr: a.mem.mr, addr: a.mem.addr, length: 8 })).toRefuse(
    'EINVAL',
  );
});

once('MW-3 a type 2 bind needs a free window and a length', async ({ pair }) => {
  const { a } = pair();
  const mw = a.pd.alloc_mw(TYPE_2);
  await bindFails(pair().a, mw, { length: 0 });
  await bind(a, mw);
  await bindFails(a, mw);
});

everywhere(
  "MW-3 a type 2 window takes only the tag of the request's rkey, and may be zero-based",
  async ({ pair }) => {
    const { a, b } = pair();
    const mw = b.pd.alloc_mw(TYPE_2);
    const rkey = ((mw.rkey & ~0xff) | 0x5a) >>> 0;
    await bind(b, mw, { rkey: 0xffffff5a, mw_access_flags: REMOTE_WRITE | ZERO_BASED });
    expect(await a.status('RDMA_WRITE', { rkey, remote_addr: 10 })).toBe('SUCCESS');
    expect(b.mem).toHold([START + 10, a.mem.read(0, 64)]);
    expect(await a.status('RDMA_WRITE', { rkey, remote_addr: LENGTH - 63 })).toBe('REM_ACCESS_ERR');
  },
);

everywhere(
  'MW-3 a type 2 window serves only the QP that bound it, which may still be closed',
  async ({ pair }) => {
    const { b } = pair();
    const target = { ...b.mem.target(START), rkey: await bind(b, b.pd.alloc_mw(TYPE_2)) };
    expect(await pair().a.status('RDMA_READ', target)).toBe('REM_ACCESS_ERR');
    b.qp.close();
    expect(await pair().a.status('RDMA_READ', target)).toBe('REM_ACCESS_ERR');
  },
);

for (const [how, invalidate] of Object.entries({
  'MR-8 LOCAL_INV': ({ b }, invalidate_rkey) => b.status('LOCAL_INV', { invalidate_rkey }),
  'MR-9 SEND_WITH_INV': ({ a, b }, invalidate_rkey) => (
    b.receive(),
    a.status('SEND_WITH_INV', { invalidate_rkey })
  ),
})) {
  everywhere(`MW-3 ${how} frees a type 2 window for a new bind`, async ({ pair }) => {
    const { a, b } = pair();
    const mw = b.pd.alloc_mw(TYPE_2);
    const first = await bind(b, mw);
    expect(await invalidate({ a, b }, first)).toBe('SUCCESS');
    const rkey = await bind(b, mw);
    expect(await a.status('RDMA_READ', { rkey, at: START })).toBe('SUCCESS');
    expect(await invalidate({ a, b }, rkey)).toBe('SUCCESS');
    expect(await a.status('RDMA_READ', { rkey, at: START })).toBe('REM_ACCESS_ERR');
    b.mem.mr.close();
  });
}
