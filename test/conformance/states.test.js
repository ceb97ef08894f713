import { QpState, QpType, SendFlags } from 'soft-rdma';
import { expect } from 'vitest';
import {
  IMPATIENT,
  TYPES,
  everywhere,
  onNetworks,
  once,
  outcomes,
  range,
  take,
  word,
} from '../support/index.js';

for (const type of TYPES) {
  once(`ST-1 ST-2 ST-3 ${type} takes receives from INIT on, and sends from RTS on`, async ({ pair }) => {
    const { a } = pair({ type, a: { state: 'RESET' } });
    expect(() => a.receive()).toRefuse('EINVAL');
    for (const next of ['INIT', 'RTR', 'RTS']) {
      expect(() => a.post('SEND')).toRefuse('EINVAL');
      a.moveTo(next, a.requiredFor(next));
      a.receive();
    }
    expect(a.qp.rq_free).toBe(a.qp.cap.max_recv_wr - 3);
    expect(a.qp.sq_free).toBe(a.qp.cap.max_send_wr);
    expect(await a.leftovers()).toEqual([]);
  });

  everywhere(`ST-2 ST-4 a ${type} receive posted in INIT serves a message in RTS`, async ({ pair }) => {
    const { a, b } = pair({ type, a: { state: 'RTS' }, b: { state: 'INIT' } });
    b.receive();
    b.connect();
    expect(await a.status('SEND')).toBe('SUCCESS');
    expect(outcomes(await b.received())).toEqual(['recv SUCCESS']);
  });

  everywhere(`ST-5 QP-7 ${type} in SQD receives, and holds new sends until RTS`, async ({ pair }) => {
    const { a, b } = pair({ type });
    b.moveTo('SQD');
    a.receive();
    b.receive();
    b.post('SEND', { wr_id: 'held' });
    expect(await a.status('SEND')).toBe('SUCCESS');
    expect(outcomes(await b.received())).toEqual(['recv SUCCESS']);
    expect([...(await a.leftovers()), ...(await b.leftovers())]).toEqual([]);
    b.moveTo('RTS');
    expect(outcomes(await a.received())).toEqual(['recv SUCCESS']);
    expect(outcomes(await b.sent())).toEqual(['held SUCCESS']);
  });

  everywhere(`ST-7 ${type} in ERR flushes what it holds and what it is given`, async ({ pair }) => {
    const { b } = pair({ type });
    b.receive('early');
    b.moveTo('ERR');
    b.receive('late');
    b.post('SEND', { send_flags: 0 });
    expect(outcomes(await b.received(2))).toEqual(['early WR_FLUSH_ERR', 'late WR_FLUSH_ERR']);
    expect(outcomes(await b.sent())).toEqual(['SEND WR_FLUSH_ERR']);
  });
}

for (const [rule, state] of [
  ['ST-1', 'RESET'],
  ['ST-2', 'INIT'],
  ['ST-7', 'ERR'],
]) {
  everywhere(`${rule} E-15 a QP that has gone to ${state} drops requests with no reply`, async ({ pair }) => {
    const { a, b } = pair({ attr: IMPATIENT });
    b.moveTo(state === 'ERR' ? 'ERR' : 'RESET');
    if (state === 'INIT') b.climbTo('INIT');
    expect(await a.status('RDMA_WRITE')).toBe('RETRY_EXC_ERR');
    await b.host.counted('drop_wrong_state');
    expect(b.mem).toBeUntouched();
    expect(b.state).toBe(state);
  });
}

everywhere('ST-3 a QP in RTR executes and answers every kind of request', async ({ pair }) => {
  const { a, b } = pair({ b: { state: 'RTR' } });
  b.mem.store(200, 41n);
  b.receive('recv', b.mem.sge(0, 64));
  expect(await a.status('SEND')).toBe('SUCCESS');
  expect(await a.status('RDMA_WRITE', { at: 100 })).toBe('SUCCESS');
  expect(await a.status('ATOMIC_FETCH_AND_ADD', { offset: 200, at: 200 })).toBe('SUCCESS');
  expect(await a.status('RDMA_READ', { offset: 300, at: 300 })).toBe('SUCCESS');
  expect(outcomes(await b.received())).toEqual(['recv SUCCESS']);
  expect(b.mem).toHold([0, a.mem.read(0, 64)], [100, a.mem.read(0, 64)], [200, word(42n)]);
  expect(a.mem).toHold([200, word(41n)], [300, b.mem.read(300, 64)]);
  expect(b.state).toBe('RTR');
});

for (const type of ['UC', 'UD']) {
  everywhere(`ST-6 TR-8 ${type} in SQE flushes sends and goes on receiving`, async ({ pair }) => {
    const { a, b } = pair({ type });
    expect(await b.status('RDMA_READ')).toBe('LOC_QP_OP_ERR');
    expect(b.state).toBe('SQE');
    expect(await b.status('SEND')).toBe('WR_FLUSH_ERR');
    b.receive();
    expect(await a.status('SEND')).toBe('SUCCESS');
    expect(outcomes(await b.received())).toEqual(['recv SUCCESS']);
    b.moveTo('RTS');
    a.receive();
    expect(await b.status('SEND')).toBe('SUCCESS');
    expect(outcomes(await a.received())).toEqual(['recv SUCCESS']);
  });
}

everywhere('ST-5 QP-7 L-16 SQD finishes a started request, then fires SQ_DRAINED once', async ({ pair }) => {
  const { a, b } = pair();
  await a.stall();
  a.moveTo('SQD', { en_sqd_async_notify: true });
  a.post('RDMA_WRITE');
  expect(await a.leftovers()).toEqual([]);
  expect(a.qp.query_qp()).toMatchObject({ qp_state: QpState.SQD, sq_draining: true });
  expect(() => a.moveTo('RTS')).toRefuse('EINVAL');
  expect(() => a.qp.modify_qp({ timeout: 20 })).toRefuse('EINVAL');
  expect(a.events).toEqual([]);

  b.receive();
  await a.event('SQ_DRAINED');
  expect(outcomes(await a.leftovers())).toEqual(['stalled SUCCESS']);
  expect(a.qp.query_qp().sq_draining).toBe(false);
  expect(b.mem).toBeUntouched();

  a.qp.modify_qp({ timeout: 20 });
  a.moveTo('RTS');
  expect(outcomes(await a.sent())).toEqual(['RDMA_WRITE SUCCESS']);
  expect(a.events).toEqual(['SQ_DRAINED']);
});

everywhere('QP-7 an idle SQ drains at once, with an event only if asked for', async ({ pair, quiet }) => {
  const { a, b } = pair();
  a.moveTo('SQD');
  b.moveTo('SQD', { en_sqd_async_notify: true });
  expect([a, b].map(({ qp }) => qp.query_qp().sq_draining)).toEqual([false, false]);
  await b.event('SQ_DRAINED');
  await quiet();
  expect([a.events, b.events]).toEqual([[], ['SQ_DRAINED']]);
});

for (const [state, expected] of [
  ['ERR', ['stalled WR_FLUSH_ERR']],
  ['RESET', []],
]) {
  everywhere(`QP-7 RT-4 a draining QP may go to ${state}, which ends its RNR wait`, async ({ pair }) => {
    const { a } = pair();
    await a.stall();
    a.moveTo('SQD', { en_sqd_async_notify: true });
    a.moveTo(state);
    expect(outcomes(await a.leftovers())).toEqual(expected);
    expect(a.qp.query_qp()).toMatchObject({ qp_state: QpState[state], sq_draining: false });
  });
}

everywhere(
  'QP-4 ERR flushes each unfinished request once and in order, signaled or not',
  async ({ pair }) => {
    const { a } = pair();
    range(3).forEach((n) => a.receive(n));
    await a.stall({ wr_id: 0 });
    a.post('RDMA_WRITE', { wr_id: 1, send_flags: 0 });
    a.post('RDMA_READ', { wr_id: 2, send_flags: SendFlags.SIGNALED });
    a.moveTo('ERR');
    a.moveTo('ERR');
    const flushed = range(3).map((n) => `${n} WR_FLUSH_ERR`);
    expect(outcomes(await a.sent(3))).toEqual(flushed);
    expect(outcomes(await a.received(3))).toEqual(flushed);
    expect(await a.leftovers()).toEqual([]);
  },
);

everywhere('QP-4 ERR stops the ACK timer', async ({ pair, sleep }) => {
  const { a } = pair({ attr: IMPATIENT, b: { state: 'INIT' } });
  a.post('SEND');
  a.moveTo('ERR');
  const { timeouts } = a.device.counters();
  await sleep(12_000);
  expect(outcomes(await a.leftovers())).toEqual(['SEND WR_FLUSH_ERR']);
  expect(a.device.counters()).toMatchObject({ timeouts, retry_exceeded: 0 });
});

everywhere('QP-5 RESET discards all work, and the QP then serves a new connection', async ({ pair }) => {
  const { a, b } = pair();
  expect(await a.status('ATOMIC_FETCH_AND_ADD')).toBe('SUCCESS');
  await a.stall();
  a.receive('discarded');
  a.moveTo('RESET');
  b.moveTo('RESET');
  expect(await a.leftovers()).toEqual([]);
  await b.leftovers();
  expect(a.qp.query_qp()).toMatchObject({ qp_state: QpState.RESET, sq_psn: 0, rq_psn: 0 });
  expect([a.qp.sq_free, a.qp.rq_free]).toEqual([a.qp.cap.max_send_wr, a.qp.cap.max_recv_wr]);
  expect(a.qp.qp_num).toBe(a.qp_num);

  // The PSNs are those of the first connection, so a saved atomic result would be given again.
  for (const side of [a, b]) side.climbTo('RTS');
  b.mem.store(0, 1000n);
  expect(await a.status('ATOMIC_FETCH_AND_ADD')).toBe('SUCCESS');
  expect([a.mem.load(), b.mem.load()]).toEqual([1000n, 1001n]);
  a.receive('fresh');
  expect(await b.status('SEND')).toBe('SUCCESS');
  expect(outcomes(await a.received())).toEqual(['fresh SUCCESS']);
});

for (const [how, end] of [
  ['RESET', (side) => side.moveTo('RESET')],
  ['closing', (side) => side.qp.close()],
]) {
  everywhere(`QP-5 ${how} takes a QP's completions out of a shared CQ`, async ({ pair, far }) => {
    const recvCq = far.device.create_cq(8);
    const gone = pair({ b: { recvCq } });
    const kept = pair({ b: { recvCq } });
    for (const [n, { a, b }] of [gone, kept, gone, kept, kept].entries()) {
      b.receive(n);
      expect(await a.status('SEND')).toBe('SUCCESS');
    }
    end(gone.b);
    expect(outcomes(await take(recvCq, 3))).toEqual(['1 SUCCESS', '3 SUCCESS', '4 SUCCESS']);
    expect(recvCq.poll_cq()).toEqual([]);
  });
}

everywhere('QP-6 PK-1 query_qp follows the PSNs, across their wrap', async ({ pair }) => {
  const first = 0xfffffd;
  const { a, b } = pair({ attr: { sq_psn: first, rq_psn: first, path_mtu: 1 } });
  let psn = first;
  for (const [opcode, length, psns] of [
    ['RDMA_WRITE', 0, 1],
    ['RDMA_WRITE', 257, 2],
    ['RDMA_READ', 1024, 4],
    ['SEND', 256, 1],
    ['ATOMIC_FETCH_AND_ADD', 8, 1],
  ]) {
    b.receive();
    expect(await a.status(opcode, { length })).toBe('SUCCESS');
    psn = (psn + psns) & 0xffffff;
    expect([a.qp.query_qp().sq_psn, b.qp.query_qp().rq_psn], opcode).toEqual([psn, psn]);
  }
  expect([a.qp.query_qp().rq_psn, b.qp.query_qp().sq_psn]).toEqual([first, first]);
});

once('QP-6 query_qp gives back the attributes that were set', ({ pair }) => {
  const attr = { timeout: 20, retry_cnt: 3, rnr_retry: 2, min_rnr_timer: 5, max_rd_atomic: 4, pkey_index: 1 };
  const { a, b } = pair({ attr, sq_sig_all: true });
  expect(a.qp.query_qp()).toMatchObject({
    ...attr,
    qp_state: QpState.RTS,
    qp_type: QpType.RC,
    cap: a.qp.cap,
    sq_sig_all: true,
    dest_qp_num: b.qp_num,
    ah_attr: b.host.path(),
  });
});

once(
  'QP-3 create_qp gives at least the capacities asked, and refuses too much',
  ({ near: { device, pd } }) => {
    const cq = device.create_cq(1);
    const create = (init) => pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq, ...init });
    const cap = { max_send_wr: 5, max_recv_wr: 7, max_send_sge: 3, max_recv_sge: 5, max_inline_data: 33 };
    const qp = create({ cap });
    for (const key of Object.keys(cap)) expect(qp.cap[key]).toBeGreaterThanOrEqual(cap[key]);
    expect(create({ cap: { max_send_wr: 0, max_recv_wr: 0 } }).closed).toBe(false);

    const { max_qp_wr, max_sge, max_inline_data } = device.query_device();
    const limits = {
      max_send_wr: max_qp_wr,
      max_recv_wr: max_qp_wr,
      max_send_sge: max_sge,
      max_recv_sge: max_sge,
    };
    for (const [key, limit] of Object.entries({ ...limits, max_inline_data })) {
      for (const value of [limit + 1, -1])
        expect(() => create({ cap: { [key]: value } }), key).toRefuse('EINVAL');
    }
    expect(() => create({ qp_type: 9 })).toRefuse('EINVAL');

    const srq = pd.create_srq({ max_wr: 1, max_sge: 1 });
    expect(create({ srq, cap: { max_recv_wr: max_qp_wr + 1 } }).cap).toMatchObject({
      max_recv_wr: 0,
      max_recv_sge: 0,
    });
  },
);

everywhere('QP-3 one CQ serves both queues of many QPs', async ({ pair, far }) => {
  const cq = far.device.create_cq(16);
  const pairs = range(4).map(() => pair({ b: { sendCq: cq, recvCq: cq } }));
  for (const { a, b } of pairs) {
    b.receive();
    a.post('SEND');
    b.post('RDMA_WRITE', { at: 4096 });
  }
  const seen = (await take(cq, 8)).map(({ qp_num, opcode, status }) => `${qp_num} ${opcode} ${status}`);
  const expected = pairs.flatMap(({ b }) => [`${b.qp_num} RECV SUCCESS`, `${b.qp_num} RDMA_WRITE SUCCESS`]);
  expect(seen.toSorted()).toEqual(expected.toSorted());
});

for (const test of [once, onNetworks]) {
  test('QP-3 a QP may be connected to itself', async ({ pair }) => {
    const { a } = pair({ state: 'RESET' });
    a.peer = a;
    a.connect();
    a.receive('recv', a.mem.sge(1000, 64));
    expect(await a.status('SEND')).toBe('SUCCESS');
    expect(await a.status('RDMA_READ', { offset: 2000 })).toBe('SUCCESS');
    expect(outcomes(await a.received())).toEqual(['recv SUCCESS']);
    expect(a.mem).toHold([1000, a.mem.read(0, 64)], [2000, a.mem.read(0, 64)]);
  });
}

once('QP-8 QP numbers are 24-bit, move forward, and are not reused soon', ({ near: { device, pd } }) => {
  const cq = device.create_cq(1);
  const numbers = range(500).map((n) => {
    const qp = pd.create_qp({
      qp_type: QpType.UD,
      send_cq: cq,
      recv_cq: cq,
      cap: { max_send_wr: 1, max_recv_wr: 1 },
    });
    if (n % 3 > 0) qp.close();
    return qp.qp_num;
  });
  expect(new Set(numbers).size).toBe(500);
  expect(numbers.filter((number) => number < 2 || number >= 0xffffff)).toEqual([]);
  const wraps = numbers.filter((number, n) => number < numbers[n - 1]);
  expect(wraps.length).toBeLessThanOrEqual(1);
});
