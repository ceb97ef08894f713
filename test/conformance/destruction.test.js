import { QpType, inc_rkey } from 'soft-rdma';
import { expect } from 'vitest';
import { TYPES, everywhere, once, outcomes, range } from '../support/index.js';

const GROUP = 'ff0e::1';
const SRQ = { max_wr: 4, max_sge: 1 };

/** One object of every kind, in a new PD. */
function oneOfEach(host) {
  const pd = host.device.alloc_pd();
  const cq = host.device.create_cq(4);
  const srq = pd.create_srq(SRQ);
  const qp = pd.create_qp({ qp_type: QpType.UD, send_cq: cq, recv_cq: cq, srq });
  const [mr, fast] = [host.region({ pd }).mr, pd.alloc_mr(1)];
  // In an order in which they can be closed.
  return {
    qp,
    srq,
    cq,
    mr,
    fast,
    mw: pd.alloc_mw(1),
    mw2: pd.alloc_mw(2),
    ah: pd.create_ah(host.path()),
    pd,
  };
}

for (const kind of ['qp', 'srq', 'mr', 'fast', 'mw', 'ah']) {
  once(`DS-1 a PD is busy while its ${kind} lives`, ({ near }) => {
    const objects = oneOfEach(near);
    const kept = kind === 'qp' ? ['qp', 'srq', 'cq'] : [kind];
    for (const [name, object] of Object.entries(objects)) if (![...kept, 'pd'].includes(name)) object.close();
    expect(() => objects.pd.close()).toRefuse('EBUSY');
    objects.pd.alloc_mw(1).close();
    for (const name of kept) objects[name].close();
    objects.pd.close();
    expect(objects.pd.closed).toBe(true);
  });
}

once(
  'DS-1 a CQ or SRQ that a QP uses, and a QP in a group, are busy and go on working',
  async ({ pair, far }) => {
    const srq = far.pd.create_srq(SRQ);
    const { a, b } = pair({ type: 'UD', b: { srq } });
    b.qp.attach_mcast(GROUP);
    const objects = [b.qp, srq, b.sendCq, b.recvCq];
    for (const object of objects) expect(() => object.close()).toRefuse('EBUSY');
    srq.post_srq_recv({ wr_id: 1, sg_list: [b.mem.sge()] });
    a.post('SEND');
    expect(outcomes(await b.received())).toEqual(['1 SUCCESS']);
    b.qp.detach_mcast(GROUP);
    for (const object of objects) object.close();
  },
);

once('DS-2 the undelivered events of a closed object vanish', async ({ pair, near, quiet }) => {
  const [{ a: closed }, { a: kept }] = [pair(), pair()];
  let notified = false;
  closed.sendCq.on('notify', () => (notified = true)).req_notify_cq();
  closed.post('RDMA_WRITE');
  for (const side of [closed, kept]) side.moveTo('SQD', { en_sqd_async_notify: true });
  closed.qp.close();
  closed.sendCq.close();
  await kept.event('SQ_DRAINED');
  await quiet();
  expect([near.events.length, notified]).toEqual([1, false]);
});

for (const type of TYPES) {
  once(`DS-3 a ${type} QP closes in any state, and its requests give no completions`, async ({ pair }) => {
    for (const state of ['RESET', 'INIT', 'RTR', 'RTS', 'SQD', 'ERR', ...(type === 'RC' ? [] : ['SQE'])]) {
      const { a } = pair({ type, state: ['RESET', 'INIT', 'RTR'].includes(state) ? state : 'RTS' });
      if (state === 'SQE') a.post('RDMA_READ');
      if (state === 'SQD' || state === 'ERR') a.moveTo(state);
      if (state !== 'RESET') a.receive();
      if (state === 'SQD' || state === 'ERR') a.post('SEND');
      expect(a.state).toBe(state);
      a.qp.close();
      expect(await a.leftovers()).toEqual([]);
    }
  });
}

for (const [role, opcode] of [
  ['b', 'RDMA_WRITE'],
  ['b', 'SEND'],
  ['a', 'RDMA_READ'],
]) {
  everywhere(
    `DS-3 once a QP is closed under ${opcode} traffic, its memory is left alone`,
    async ({ pair }) => {
      const length = 200_000;
      const sides = pair({ mem: { size: length } });
      const { a, b, [role]: closing } = sides;
      range(16).forEach(() => b.receive());
      a.qp.post_send(range(16).map(() => a.wr(opcode, { length })));
      await a.sent();
      closing.qp.close();
      closing.mem.write(0, Buffer.alloc(length));
      if (role === 'b') a.post('RDMA_WRITE');
      expect(await closing.leftovers()).toEqual([]);
      expect(closing.mem).toBeUntouched();
    },
  );
}

once('DS-4 a closed object refuses every call but close', ({ near }) => {
  const { qp, srq, cq, mr, pd, ...others } = oneOfEach(near);
  const { device } = near;
  const path = near.path();
  const objects = [qp, srq, cq, mr, ...Object.values(others), pd, device];
  for (const object of [...objects, ...objects]) object.close();
  expect(objects.every(({ closed }) => closed)).toBe(true);
  for (const call of [
    () => qp.post_send({ opcode: 2 }),
    () => qp.post_recv({}),
    () => qp.modify_qp({}),
    () => qp.query_qp(),
    () => qp.endpoint(),
    () => qp.attach_mcast(GROUP),
    () => srq.post_srq_recv({}),
    () => srq.modify_srq({ srq_limit: 1 }),
    () => srq.query_srq(),
    () => cq.poll_cq(),
    () => cq.poll_into([], 1),
    () => cq.resize_cq(8),
    () => cq.req_notify_cq(),
    () => pd.reg_mr(Buffer.alloc(8), 0),
    () => pd.alloc_mr(1),
    () => pd.alloc_mw(1),
    () => pd.create_srq(SRQ),
    () => pd.create_ah(path),
    () => device.alloc_pd(),
    () => device.create_cq(1),
  ]) {
    expect(call, `${call}`).toRefuse('EINVAL');
  }
});

for (const [which, strangers] of Object.entries({
  'a closed object': ({ near }) => {
    const objects = oneOfEach(near);
    for (const object of Object.values(objects)) object.close();
    return objects;
  },
  "another device's object": ({ far }) => oneOfEach(far),
})) {
  once(`DS-4 ${which} is refused wherever it is passed`, (world) => {
    const { cq, srq, mr, fast, mw, mw2, ah } = strangers(world);
    const [{ a }, { a: datagram }] = [world.pair(), world.pair({ type: 'UD' })];
    const create = (init) =>
      a.pd.create_qp({ qp_type: QpType.RC, send_cq: a.sendCq, recv_cq: a.recvCq, ...init });
    const bind = { mr: a.mem.mr, addr: a.mem.addr, length: 8 };
    for (const call of [
      () => create({ send_cq: cq }),
      () => create({ recv_cq: cq }),
      () => create({ srq }),
      () => datagram.post('SEND', { ah }),
      () => a.qp.bind_mw(mw, bind),
      () => a.qp.bind_mw(a.pd.alloc_mw(1), { ...bind, mr }),
      () => a.post('BIND_MW', { mw: mw2, rkey: inc_rkey(mw2.rkey) }),
      () => a.post('REG_MR', { mr: fast, segments: [a.mem.buffer], key: 1, access: 0 }),
    ]) {
      expect(call, `${call}`).toRefuse('EINVAL');
    }
  });
}

everywhere('DS-4 DS-3 closing a device closes all that it owns, busy or not', async ({ pair, far }) => {
  const objects = oneOfEach(far);
  objects.qp.attach_mcast(GROUP);
  const { b } = pair();
  b.qp.bind_mw(b.pd.alloc_mw(1), { mr: b.mem.mr, addr: b.mem.addr, length: 8 });
  await b.stall();
  far.device.close();
  expect([...Object.values(objects), b.qp, b.sendCq, b.mem.mr].filter(({ closed }) => !closed)).toEqual([]);
});

for (const [kind, dependents] of Object.entries({
  qp: [],
  cq: ['qp'],
  srq: ['qp'],
  pd: ['qp', 'srq', 'mr', 'fast', 'mw', 'mw2', 'ah'],
})) {
  once(`DS-1 disposing of a ${kind} first closes what depends on it, and nothing else`, ({ near }) => {
    const objects = oneOfEach(near);
    objects.qp.attach_mcast(GROUP);
    objects[kind][Symbol.dispose]();
    expect(Object.keys(objects).filter((name) => objects[name].closed)).toEqual([...dependents, kind]);
  });
}
