import { Access, SendFlags } from 'soft-rdma';
import { expect } from 'vitest';
import { ALL_RIGHTS, everywhere, noise, onNetworks, onSim, once, outcomes, range } from '../support/index.js';

const { LOCAL_WRITE, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, ZERO_BASED } = Access;

once('MR-1 remote write and atomic rights need LOCAL_WRITE', ({ near }) => {
  for (const access of [REMOTE_WRITE, REMOTE_ATOMIC])
    expect(() => near.region({ access })).toRefuse('EINVAL');
  for (const access of [0, REMOTE_READ, LOCAL_WRITE | REMOTE_WRITE])
    expect(near.region({ access }).length).toBe(16384);
  expect(near.region({ size: 0 }).length).toBe(0);
});

everywhere('MR-1 overlapping regions each keep their own range and life', async ({ pair }) => {
  const { a, b } = pair();
  const { addr, rkey } = b.pd.reg_mr(b.mem.buffer.subarray(1000, 2000), ALL_RIGHTS).remote();
  b.mem.mr.close();
  expect(await a.status('RDMA_WRITE', { remote_addr: addr + 10, rkey })).toBe('SUCCESS');
  expect(b.mem).toHold([1010, a.mem.read(0, 64)]);
});

once('MR-1 any kind of byte view can be registered', async ({ pair }) => {
  const { a, b } = pair();
  for (const memory of [
    new ArrayBuffer(64),
    new SharedArrayBuffer(64),
    new DataView(new ArrayBuffer(100), 7, 64),
    new Float64Array(new SharedArrayBuffer(100), 16, 8),
    new Uint8Array(64),
    Buffer.allocUnsafe(64),
  ]) {
    const mr = b.pd.reg_mr(memory, ALL_RIGHTS);
    expect(mr.length).toBe(64);
    expect(await a.status('RDMA_WRITE', { remote_addr: mr.addr, rkey: mr.rkey })).toBe('SUCCESS');
    expect(Buffer.from(memory.buffer ?? memory, memory.byteOffset, 64)).toEqual(a.mem.read(0, 64));
  }
});

once('MR-2 live keys have distinct indexes, and a reused index has a new tag', ({ near: { pd } }) => {
  const register = () => pd.reg_mr(Buffer.alloc(8), 0);
  const live = range(100).flatMap(() => [register(), pd.alloc_mr(1), pd.alloc_mw(1), pd.alloc_mw(2)]);
  expect(new Set(live.map(({ rkey }) => rkey >>> 8)).size).toBe(400);

  const lastKeyAt = new Map();
  const wrong = [];
  for (let n = 0; n < 20_000; n++) {
    const mr = register();
    if (!(mr.rkey > 0 && mr.rkey < 2 ** 32) || mr.rkey === lastKeyAt.get(mr.rkey >>> 8)) wrong.push(mr.rkey);
    lastKeyAt.set(mr.rkey >>> 8, mr.rkey);
    mr.close();
  }
  expect(wrong).toEqual([]);
});

everywhere('MR-2 a stale key fails though the same memory is registered again', async ({ pair }) => {
  const { a, b } = pair();
  expect(await a.status('RDMA_READ')).toBe('SUCCESS');
  b.mem.mr.close();
  b.pd.reg_mr(b.mem.buffer, ALL_RIGHTS, { iova: b.mem.addr });
  expect(await a.status('RDMA_WRITE', { at: 100 })).toBe('REM_ACCESS_ERR');
  expect(b.mem).toBeUntouched();
});

everywhere('MR-3 a request may reach both ends of a region', async ({ pair }) => {
  const { a, b } = pair();
  expect(await a.status('RDMA_WRITE', { length: a.mem.length })).toBe('SUCCESS');
  expect(b.mem).toHold([0, a.mem.read()]);
  const last = a.mem.length - 8;
  expect(await a.status('ATOMIC_FETCH_AND_ADD', { offset: last, at: last })).toBe('SUCCESS');
});

everywhere('MR-4 each operation needs only its own right', async ({ pair, near, far }) => {
  for (const [opcode, local, remote] of [
    ['RDMA_WRITE', 0, REMOTE_WRITE],
    ['RDMA_READ', LOCAL_WRITE, REMOTE_READ],
    ['ATOMIC_FETCH_AND_ADD', LOCAL_WRITE, REMOTE_ATOMIC],
    ['SEND', 0, 0],
  ]) {
    const { a, b } = pair({ b: { attr: { qp_access_flags: remote } } });
    const target = far.region({ access: remote === REMOTE_READ ? remote : remote | LOCAL_WRITE });
    b.receive('recv', target.sge());
    const fields = { sg_list: [near.region({ access: local }).sge(0, 8)], ...(remote && target.target()) };
    expect(await a.status(opcode, fields), opcode).toBe('SUCCESS');
  }
});

everywhere('MR-4 a change to the access flags of a connected QP takes effect', async ({ pair }) => {
  const { a, b } = pair();
  expect(await a.status('RDMA_WRITE')).toBe('SUCCESS');
  b.qp.modify_qp({ qp_access_flags: REMOTE_READ });
  expect(await a.status('RDMA_WRITE', { at: 100 })).toBe('REM_INV_REQ_ERR');
  expect(b.mem).toHold([0, a.mem.read(0, 64)]);
});

for (const [what, mem, addr] of [
  ['its iova', { iova: 2 ** 52 + 8 }, 2 ** 52 + 8],
  ['0 with ZERO_BASED', { access: ALL_RIGHTS | ZERO_BASED }, 0],
]) {
  everywhere(`MR-5 a region's addresses start at ${what}, for both keys`, async ({ pair }) => {
    const { a, b } = pair({ mem });
    expect([a.mem.addr, b.mem.addr]).toEqual([addr, addr]);
    expect(await a.status('RDMA_WRITE', { offset: 9, remote_addr: BigInt(addr + 100) })).toBe('SUCCESS');
    expect(b.mem).toHold([100, a.mem.read(9, 64)]);
    expect(await a.status('RDMA_WRITE', { at: b.mem.length - 63 })).toBe('REM_ACCESS_ERR');
  });
}

/** The ways to lose a region, with the kind of memory that each needs. */
const LOSSES = [
  ['deregistered', undefined, (region) => region.mr.close()],
  ['transferred', 'ordinary', (region) => region.transfer()],
  ['shrunk', 'resizable', (region) => region.shrink(region.length - 1)],
];

for (const [lost, kind, lose] of LOSSES) {
  everywhere(`MR-6 a source ${lost} under a posted request fails it`, async ({ pair }) => {
    const { a, b } = pair({ a: { mem: { kind } } });
    await a.stall();
    a.post('RDMA_WRITE');
    lose(a.mem);
    b.receive();
    expect(outcomes(await a.sent(2))).toEqual(['stalled SUCCESS', 'RDMA_WRITE LOC_PROT_ERR']);
    expect(b.mem).toBeUntouched();
  });

  everywhere(`MR-6 a source ${lost} between two tries of a SEND fails it`, async ({ pair }) => {
    const { a, b } = pair({ a: { mem: { kind } } });
    await a.stall({ length: 64 });
    lose(a.mem);
    expect(outcomes(await a.sent())).toEqual(['stalled LOC_PROT_ERR']);
    expect(b.state).toBe('RTS');
  });

  everywhere(`MR-6 a sink ${lost} under a posted READ fails it`, async ({ pair }) => {
    const { a, b } = pair({ a: { mem: { kind } } });
    await a.stall();
    a.post('RDMA_READ');
    lose(a.mem);
    b.receive();
    expect(outcomes(await a.sent(2))).toEqual(['stalled SUCCESS', 'RDMA_READ LOC_PROT_ERR']);
    if (lost === 'deregistered') expect(a.mem).toBeUntouched();
  });

  everywhere(`MR-6 a buffer ${lost} under a posted receive fails both sides`, async ({ pair }) => {
    const { a, b } = pair({ b: { mem: { kind } } });
    b.receive('recv', b.mem.sge(0, 64));
    lose(b.mem);
    expect(await a.status('SEND')).toBe('REM_OP_ERR');
    expect(outcomes(await b.received())).toEqual(['recv LOC_PROT_ERR']);
    if (lost === 'deregistered') expect(b.mem).toBeUntouched();
  });

  everywhere(`MR-6 a target ${lost} after its first use refuses the next`, async ({ pair }) => {
    for (const opcode of ['RDMA_WRITE', 'RDMA_READ', 'ATOMIC_FETCH_AND_ADD']) {
      const { a, b } = pair({ b: { mem: { kind } } });
      expect(await a.status('RDMA_READ')).toBe('SUCCESS');
      lose(b.mem);
      expect(await a.status(opcode, { at: 128 }), opcode).toBe('REM_ACCESS_ERR');
      await b.event('QP_ACCESS_ERR');
      if (lost === 'deregistered') expect(b.mem).toBeUntouched();
    }
  });

  for (const [opcode, owner, status] of [
    ['RDMA_WRITE', 'a', 'LOC_PROT_ERR'],
    ['RDMA_WRITE', 'b', 'REM_ACCESS_ERR'],
    ['RDMA_READ', 'a', 'LOC_PROT_ERR'],
    // The request for the rest is a duplicate, and so draws no NAK (PK-5).
    ['RDMA_READ', 'b', 'RETRY_EXC_ERR'],
    ['SEND', 'b', 'REM_OP_ERR'],
  ]) {
    const whose = owner === 'a' ? 'local' : 'remote';
    onSim(`MR-6 ${whose} memory ${lost} in the middle of a ${opcode} fails it`, async ({ pair, net }) => {
      const sides = pair({ mem: { kind }, attr: { path_mtu: 1 } });
      const { a, b } = sides;
      const { sq_psn } = a.qp.query_qp();
      const secondHalf = net.drop(({ psn }) => ((psn - sq_psn) & 0xffffff) >= 8);
      b.receive();
      a.post(opcode, { length: 16 * 256 });
      expect(await a.leftovers()).toEqual([]);
      const before = sides[owner].mem.read();
      lose(sides[owner].mem);
      secondHalf.close();
      expect(outcomes(await a.sent())).toEqual([`${opcode} ${status}`]);
      if (lost === 'deregistered') expect(sides[owner].mem).toHold([0, before]);
    });
  }
}

// Node 20 compiles a typed array's `length` without the check for detachment once it has met a resizable buffer.
once('MR-6 hot code that has met resizable buffers still notices a transfer', async ({ pair, near }) => {
  const { a } = pair({ a: { mem: { kind: 'resizable' } } });
  const list = range(100).map((n) => a.wr('RDMA_WRITE', { send_flags: n === 99 ? SendFlags.SIGNALED : 0 }));
  for (let round = 0; round < 3; round++) {
    for (let n = 0; n < 2000; n++) {
      a.qp.post_send(list);
      await a.sendCq.next();
    }
    const lost = near.region();
    lost.transfer();
    expect(await pair().a.status('RDMA_WRITE', { sg_list: [lost.sge()] })).toBe('LOC_PROT_ERR');
  }
});

once(
  'MR-6 a getter that detaches a buffer during the post fails the request that uses it',
  async ({ pair }) => {
    const { a, b } = pair();
    const late = Object.defineProperty(a.wr('RDMA_WRITE'), 'rkey', {
      get() {
        if (a.mem.buffer.length > 0) a.mem.transfer();
        return b.mem.rkey;
      },
    });
    a.qp.post_send(late);
    expect(outcomes(await a.sent())).toEqual(['RDMA_WRITE LOC_PROT_ERR']);
    expect(b.mem).toBeUntouched();
  },
);

for (const test of [once, onNetworks]) {
  test('MR-6 alloc memory that a byte stream has detached acts as deregistered', async ({ pair }) => {
    const { a, b } = pair({ mem: { kind: 'alloc' } });
    await b.mem.detach();
    expect(await a.status('RDMA_WRITE')).toBe('REM_ACCESS_ERR');
  });
}

once('CP-2 a copy onto its own source harms nothing outside the overlap', async ({ pair, near }) => {
  const { a } = pair({ host: near });
  for (const [offset, at] of [
    [1000, 1003],
    [1003, 1000],
    [1000, 5000],
  ]) {
    a.mem.write(0, noise(a.mem.length, at));
    expect(await a.status('RDMA_WRITE', { offset, length: 9000, ...a.mem.target(at) })).toBe('SUCCESS');
    expect(a.mem).toHold([at, a.mem.read(at, 9000)]);
  }
});
