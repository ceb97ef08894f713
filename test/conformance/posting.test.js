import { Mtu, SendFlags, WrOpcode } from 'soft-rdma';
import { expect } from 'vitest';
import {
  IMPATIENT,
  TYPES,
  everywhere,
  named,
  noise,
  onSim,
  once,
  outcomes,
  range,
  word,
} from '../support/index.js';

const { FENCE, INLINE, SIGNALED } = SendFlags;
const NOWHERE = { addr: 12345, length: 0, lkey: 0 };

everywhere('WR-1 a send list is taken up to the request that is refused', async ({ pair }) => {
  const { a, b } = pair();
  const { sq_psn } = a.qp.query_qp();
  const list = range(4).map((n) => a.wr('RDMA_WRITE', { wr_id: n, at: 100 * n }));
  list[2].opcode = 99;
  expect(() => a.qp.post_send(list)).toRefuse('EINVAL', { bad_wr: 2 });
  expect(outcomes(await a.sent(2))).toEqual(['0 SUCCESS', '1 SUCCESS']);
  expect(await a.leftovers()).toEqual([]);
  expect(b.mem).toHold([0, a.mem.read(0, 64)], [100, a.mem.read(0, 64)]);
  expect(a.qp.sq_free).toBe(a.qp.cap.max_send_wr);
  expect(a.qp.query_qp().sq_psn).toBe((sq_psn + 2) & 0xffffff);
});

everywhere('WR-1 a receive list is taken up to the request that is refused', async ({ pair }) => {
  const { a, b } = pair();
  const tooMany = range(b.qp.cap.max_recv_sge + 1).map(() => b.mem.sge(0, 1));
  const list = [{ wr_id: 0, sg_list: [b.mem.sge()] }, { wr_id: 1, sg_list: tooMany }, { wr_id: 2 }];
  expect(() => b.qp.post_recv(list)).toRefuse('EINVAL', { bad_wr: 1 });
  expect(await a.status('SEND')).toBe('SUCCESS');
  b.moveTo('ERR');
  expect(outcomes(await b.leftovers())).toEqual(['0 SUCCESS']);
});

once('WR-2 a request that can never run is refused at once, and leaves no trace', async ({ pair, near }) => {
  const { a } = pair({ attr: { max_rd_atomic: 0 } });
  const { max_send_sge, max_inline_data, max_send_wr } = a.qp.cap;
  const { a: reader } = pair();
  const { a: datagram } = pair({ type: 'UD' });
  for (const [side, opcode, fields] of [
    [a, 'SEND', { sg_list: range(max_send_sge + 1).map(() => a.mem.sge(0, 1)) }],
    [a, 'SEND', { opcode: 99 }],
    [a, 'SEND', { length: max_inline_data + 1, send_flags: INLINE }],
    [a, 'RDMA_READ'],
    [a, 'ATOMIC_FETCH_AND_ADD'],
    [a, 'ATOMIC_CMP_AND_SWP'],
    [reader, 'RDMA_READ', { send_flags: INLINE }],
    [reader, 'ATOMIC_FETCH_AND_ADD', { send_flags: INLINE }],
    [reader, 'LOCAL_INV', { send_flags: INLINE }],
    [datagram, 'SEND', { ah: undefined }],
  ]) {
    expect(() => side.post(opcode, fields), `${opcode} ${Object.keys(fields ?? {})}`).toRefuse('EINVAL');
    expect([side.state, side.qp.sq_free]).toEqual(['RTS', max_send_wr]);
  }
  const { a: sharing } = pair({ a: { srq: near.pd.create_srq({ max_wr: 1, max_sge: 1 }) } });
  expect(() => sharing.receive()).toRefuse('EINVAL');
  expect(await a.leftovers()).toEqual([]);
});

everywhere('WR-2 WR-7 L-5 a queue is full at its capacity until a completion is polled', async ({ pair }) => {
  const { a, b } = pair({ cap: { max_send_wr: 3, max_recv_wr: 3 } });
  const [sends, receives] = [a.qp.cap.max_send_wr, b.qp.cap.max_recv_wr];
  const overfill = (count, make) => range(count + 1).map(make);
  const receive = (wr_id) => ({ wr_id, sg_list: [b.mem.sge()] });
  const send = (wr_id) => a.wr('SEND', { wr_id });
  expect(() => b.qp.post_recv(overfill(receives, receive))).toRefuse('ENOMEM', { bad_wr: receives });
  expect(() => a.qp.post_send(overfill(sends, send))).toRefuse('ENOMEM', { bad_wr: sends });

  for (const n of range(10)) {
    await Promise.all([a.sendCq.ready(), b.recvCq.ready()]);
    expect([a.qp.sq_free, b.qp.rq_free]).toEqual([0, 0]);
    expect(() => a.qp.post_send(send())).toRefuse('ENOMEM');
    expect(() => b.qp.post_recv(receive())).toRefuse('ENOMEM');
    const polled = [...a.sendCq.poll_cq(1), ...b.recvCq.poll_cq(1)].map(named);
    b.qp.post_recv(receive(n + receives));
    a.qp.post_send(send(n + sends));
    expect(outcomes(polled)).toEqual([`${n} SUCCESS`, `${n} SUCCESS`]);
  }
});

everywhere(
  'WR-7 polling a completion frees the unsignaled requests before it, and no others',
  async ({ pair }) => {
    const { a } = pair({ cap: { max_send_wr: 4 } });
    const { max_send_wr } = a.qp.cap;
    for (const send_flags of [0, 0, SIGNALED, 0]) a.post('RDMA_WRITE', { send_flags });
    await a.sent();
    expect(a.qp.sq_free).toBe(max_send_wr - 1);
    range(max_send_wr - 1).forEach(() => a.post('RDMA_WRITE', { send_flags: 0 }));
    expect(await a.leftovers()).toEqual([]);
    expect(() => a.post('RDMA_WRITE')).toRefuse('ENOMEM');
  },
);

everywhere('WR-7 L-6 flushed requests give their slots back, again and again', async ({ pair }) => {
  const { a } = pair({ cap: { max_send_wr: 4, max_recv_wr: 4 } });
  const { max_send_wr, max_recv_wr } = a.qp.cap;
  await a.stall();
  a.moveTo('ERR');
  await a.sent();
  for (let round = 0; round < 3; round++) {
    expect([a.qp.sq_free, a.qp.rq_free]).toEqual([max_send_wr, max_recv_wr]);
    range(max_send_wr).forEach(() => a.post('SEND', { send_flags: 0 }));
    range(max_recv_wr).forEach(() => a.receive());
    expect(() => a.post('SEND')).toRefuse('ENOMEM');
    await Promise.all([a.sent(max_send_wr), a.received(max_recv_wr)]);
  }
  expect(await a.leftovers()).toEqual([]);
});

everywhere('WR-3 a bad receive does no harm until a message uses it', async ({ pair }) => {
  const { a, b } = pair();
  b.receive('good');
  b.receive('bad', { ...NOWHERE, length: 64 });
  expect(await a.status('SEND')).toBe('SUCCESS');
  expect(outcomes(await b.received())).toEqual(['good SUCCESS']);
  expect(await b.leftovers()).toEqual([]);
  expect(b.state).toBe('RTS');
});

everywhere('WR-4 a request and its SGE list are copied during the call', async ({ pair }) => {
  const { a, b } = pair();
  const spoil = (wr) => {
    Object.assign(wr.sg_list[0], NOWHERE);
    wr.sg_list.length = 0;
    Object.assign(wr, { wr_id: 'changed', opcode: WrOpcode.RDMA_READ, rkey: 0, remote_addr: 0 });
  };
  await a.stall();
  const write = a.wr('RDMA_WRITE', { at: 100 });
  const receive = { wr_id: 'recv', sg_list: [a.mem.sge(1000, 64)] };
  a.qp.post_send(write);
  a.qp.post_recv(receive);
  [write, receive].forEach(spoil);
  b.receive();
  b.post('SEND', { offset: 500 });
  expect(outcomes(await a.sent(2))).toEqual(['stalled SUCCESS', 'RDMA_WRITE SUCCESS']);
  expect(outcomes(await a.received())).toEqual(['recv SUCCESS']);
  expect(b.mem).toHold([100, a.mem.read(0, 64)]);
  expect(a.mem).toHold([1000, b.mem.read(500, 64)]);
});

for (const type of TYPES) {
  everywhere(`WR-5 ${type} INLINE copies during the call, and needs no key`, async ({ pair }) => {
    const { a, b } = pair({ type });
    const plain = noise(a.qp.cap.max_inline_data - 10, 'inline');
    const expected = Buffer.concat([plain, a.mem.read(0, 10)]);
    a.moveTo('SQD');
    a.post('SEND', { sg_list: [plain, { ...a.mem.sge(0, 10), lkey: 0 }], send_flags: INLINE | SIGNALED });
    plain.fill(0);
    a.mem.write(0, Buffer.alloc(10));
    b.receive();
    a.moveTo('RTS');
    const [{ status, byte_len }] = await b.received();
    expect(status).toBe('SUCCESS');
    expect(b.mem.read(0, byte_len).subarray(type === 'UD' ? 40 : 0)).toEqual(expected);
  });
}

everywhere('WR-5 a resent INLINE request uses the copy', async ({ pair }) => {
  const { a, b } = pair();
  const payload = Buffer.from('the first contents');
  await a.stall({ sg_list: [payload], send_flags: INLINE | SIGNALED });
  a.post('RDMA_WRITE', { sg_list: [payload], at: 100, send_flags: INLINE | SIGNALED });
  const expected = Buffer.from(payload);
  payload.fill(0);
  b.receive();
  expect(outcomes(await a.sent(2))).toEqual(['stalled SUCCESS', 'RDMA_WRITE SUCCESS']);
  expect(b.mem).toHold([0, expected], [100, expected]);
});

everywhere('WR-6 a send completes if it is signaled or fails; a receive always does', async ({ pair }) => {
  const { a, b } = pair();
  range(3).forEach((n) => b.receive(n));
  a.post('SEND', { wr_id: 'unsignaled', send_flags: 0 });
  a.post('SEND', { wr_id: 'signaled', send_flags: SIGNALED });
  a.post('SEND', { wr_id: 'default' });
  a.post('SEND', { wr_id: 'failing', send_flags: 0, sg_list: [{ ...NOWHERE, length: 1 }] });
  expect(outcomes(await a.sent(3))).toEqual(['signaled SUCCESS', 'default SUCCESS', 'failing LOC_PROT_ERR']);
  expect(outcomes(await b.received(3))).toEqual(['0 SUCCESS', '1 SUCCESS', '2 SUCCESS']);
});

everywhere('WR-6 sq_sig_all signals every send', async ({ pair }) => {
  const { a } = pair({ sq_sig_all: true });
  expect(await a.status('RDMA_WRITE', { send_flags: 0 })).toBe('SUCCESS');
});

everywhere('WR-8 success means delivered on RC, and only sent on UC and UD', async ({ pair }) => {
  const status = (type, attr) => pair({ type, a: { attr }, b: { state: 'INIT' } }).a.status('SEND');
  expect(await status('RC', IMPATIENT)).toBe('RETRY_EXC_ERR');
  expect(await status('UC')).toBe('SUCCESS');
  expect(await status('UD')).toBe('SUCCESS');
});

everywhere('WR-9 a fenced request sends what an earlier READ and atomic fetched', async ({ pair }) => {
  const { a, b } = pair({ attr: { path_mtu: Mtu.MTU_256 } });
  a.qp.post_send([
    a.wr('RDMA_READ', { length: 3000 }),
    a.wr('ATOMIC_CMP_AND_SWP', { offset: 3000, at: 3000 }),
    a.wr('RDMA_WRITE', { length: 3008, at: 8000, send_flags: FENCE | SIGNALED }),
  ]);
  await a.sent(3);
  expect(b.mem).toHold([8000, b.mem.original(0, 3008)]);
});

onSim('WR-10 at most max_rd_atomic READs are in flight, and what follows waits', async ({ pair, net }) => {
  const { a } = pair({ attr: { max_rd_atomic: 2 } });
  const [READ_REQUEST, READ_RESPONSE_ONLY, WRITE_ONLY] = [0x0c, 0x10, 0x0a];
  const sent = [];
  net.drop(({ from, opcode, resend }) => {
    if (from === a.device && !resend) sent.push(opcode);
    return false;
  });
  const withheld = net.drop(({ opcode }) => opcode === READ_RESPONSE_ONLY);
  a.qp.post_send([...range(3).map(() => a.wr('RDMA_READ')), a.wr('RDMA_WRITE')]);
  expect(await a.leftovers()).toEqual([]);
  expect(sent).toEqual([READ_REQUEST, READ_REQUEST]);
  withheld.close();
  expect((await a.sent(4)).map(({ status }) => status)).toEqual(Array(4).fill('SUCCESS'));
  expect(sent).toEqual([READ_REQUEST, READ_REQUEST, READ_REQUEST, WRITE_ONLY]);
});

everywhere('WR-10 more READs and atomics than the depth are no error', async ({ pair }) => {
  const { a } = pair({ attr: { max_rd_atomic: 1, max_dest_rd_atomic: 1 } });
  const opcodes = ['RDMA_READ', 'ATOMIC_FETCH_AND_ADD'];
  a.qp.post_send(range(20).map((n) => a.wr(opcodes[n % 2], { wr_id: n })));
  expect(outcomes(await a.sent(20))).toEqual(range(20).map((n) => `${n} SUCCESS`));
});

everywhere(
  'WR-11 requests execute and complete in order, whatever memory they use',
  async ({ pair, far }) => {
    const { a, b } = pair();
    const targets = ['alloc', 'ordinary'].map((kind) => far.region({ kind }));
    const list = range(12).flatMap((n) => {
      const target = targets[n % 2].target(8 * n);
      a.mem.store(8 * n, BigInt(100 * n));
      b.receive(n);
      return [
        a.wr('RDMA_WRITE', { offset: 8 * n, length: 8, ...target }),
        a.wr('ATOMIC_FETCH_AND_ADD', { offset: 1000, ...target }),
        a.wr('RDMA_READ', { offset: 2000 + 8 * n, length: 8, ...target }),
        a.wr('SEND'),
      ];
    });
    a.qp.post_send(list.map((wr, wr_id) => ({ ...wr, wr_id })));
    expect(outcomes(await a.sent(48))).toEqual(range(48).map((n) => `${n} SUCCESS`));
    expect(outcomes(await b.received(12))).toEqual(range(12).map((n) => `${n} SUCCESS`));
    expect(a.mem.read(2000, 96)).toEqual(Buffer.concat(range(12).map((n) => word(BigInt(100 * n + 1)))));
  },
);

everywhere('WR-12 L-12 a request of no bytes checks no key or address', async ({ pair }) => {
  const { a, b } = pair();
  const nowhere = { remote_addr: 2n ** 64n - 1n, rkey: 0 };
  for (const sg_list of [undefined, [], [NOWHERE, NOWHERE]]) {
    b.qp.post_recv([{ wr_id: 'send' }, { wr_id: 'imm', sg_list: [NOWHERE] }]);
    expect(await a.status('SEND', { sg_list })).toBe('SUCCESS');
    expect(await a.status('RDMA_WRITE', { sg_list, ...nowhere })).toBe('SUCCESS');
    expect(await a.status('RDMA_WRITE_WITH_IMM', { sg_list, ...nowhere })).toBe('SUCCESS');
    expect(await a.perform('RDMA_READ', { sg_list, ...nowhere })).toMatchObject({
      status: 'SUCCESS',
      byte_len: 0,
    });
    expect(await b.received(2)).toMatchObject(
      ['send', 'imm'].map((wr_id) => ({ wr_id, status: 'SUCCESS', byte_len: 0 })),
    );
  }
});

everywhere('WR-12 WR-13 lists are plain concatenations, with empty SGEs skipped', async ({ pair }) => {
  const { a, b } = pair({ attr: { path_mtu: Mtu.MTU_256 }, cap: { max_send_sge: 6, max_recv_sge: 6 } });
  const gather = [NOWHERE, a.mem.sge(5000, 255), a.mem.sge(1, 2), NOWHERE, a.mem.sge(900, 743), NOWHERE];
  const message = Buffer.concat([a.mem.read(5000, 255), a.mem.read(1, 2), a.mem.read(900, 743)]);
  const piece = (from, to) => message.subarray(from, to);

  b.receive('recv', b.mem.sge(3000, 1), NOWHERE, b.mem.sge(2000, 600), b.mem.sge(7, 500), b.mem.sge(4000, 9));
  expect(await a.status('SEND', { sg_list: gather })).toBe('SUCCESS');
  expect(await a.status('RDMA_WRITE', { sg_list: gather, at: 8001 })).toBe('SUCCESS');
  expect(await b.received()).toMatchObject([{ byte_len: 1000 }]);
  expect(b.mem).toHold([3000, piece(0, 1)], [2000, piece(1, 601)], [7, piece(601)], [8001, message]);

  const scatter = [a.mem.sge(12000, 513), NOWHERE, a.mem.sge(10000, 483), a.mem.sge(11000, 4)];
  expect(await a.status('RDMA_READ', { sg_list: scatter, at: 8001 })).toBe('SUCCESS');
  expect(a.mem).toHold([12000, piece(0, 513)], [10000, piece(513, 996)], [11000, piece(996)]);
});

everywhere('WR-15 immediate data is any unsigned 32-bit number', async ({ pair }) => {
  const { a, b } = pair();
  for (const imm_data of [0, 1, 0x80000000, 0xffffffff]) {
    b.receive();
    a.post('SEND_WITH_IMM', { imm_data });
    expect(await b.received()).toMatchObject([{ imm_data }]);
  }
});

onSim('WR-15 immediate data is big-endian on the wire', async ({ pair, net }) => {
  const { a, b } = pair();
  const packets = [];
  net.drop(({ from, bytes }) => from === a.device && void packets.push(bytes.toString('hex', 12)));
  b.receive();
  await a.perform('SEND_WITH_IMM', { length: 0, imm_data: 0x01020304 });
  expect(packets).toEqual(['01020304']);
});

everywhere('WR-16 a wr_id is never looked into, so it may be a revoked Proxy', async ({ pair }) => {
  const { a, b } = pair();
  const { proxy, revoke } = Proxy.revocable({}, {});
  a.receive(proxy);
  revoke();
  await b.perform('SEND_WITH_IMM');
  expect(a.recvCq.poll_cq(1)[0].wr_id === proxy).toBe(true);
});

everywhere('WR-16 wr_id is any value, and comes back as it was given', async ({ pair }) => {
  const { a, b } = pair();
  for (const wr_id of [0, -1.5, 2n ** 64n, 'text', null, { an: 'object' }, Symbol('id')]) {
    a.receive(wr_id);
    b.post('SEND');
    expect((await a.perform('RDMA_WRITE', { wr_id, length: 0 })).wr_id).toBe(wr_id);
    expect((await a.received())[0].wr_id).toBe(wr_id);
  }
});
