import { Access, Mtu } from 'soft-rdma';
import { expect } from 'vitest';
import {
  ALL_RIGHTS,
  IMPATIENT,
  REMOTE_RIGHTS,
  everywhere,
  outcomes,
  word,
  wrongTag,
} from '../support/index.js';

const { LOCAL_WRITE, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE } = Access;
const [WRITE, WRITE_IMM, READ, ADD] = [
  'RDMA_WRITE',
  'RDMA_WRITE_WITH_IMM',
  'RDMA_READ',
  'ATOMIC_FETCH_AND_ADD',
];
const RIGHT = { [WRITE]: REMOTE_WRITE, [READ]: REMOTE_READ, [ADD]: REMOTE_ATOMIC };

/** SGEs that fail MR-3, in the memory of one side. */
const BAD_SGES = {
  'a wrong tag': ({ mem }, length) => ({ ...mem.sge(0, length), lkey: wrongTag(mem.lkey) }),
  'key 0': ({ mem }, length) => ({ ...mem.sge(0, length), lkey: 0 }),
  'another PD': ({ host, device }, length) => host.region({ pd: device.alloc_pd() }).sge(0, length),
  'one byte before the region': ({ mem }, length) => mem.sge(-1, length),
  'one byte past the region': ({ mem }, length) => mem.sge(mem.length - length + 1, length),
};
const readOnly = ({ host }, length) => host.region({ access: REMOTE_READ }).sge(0, length);
const badSge = BAD_SGES['a wrong tag'];
const badRkey = (b) => ({ rkey: wrongTag(b.mem.rkey) });
const tooLong = ({ mem }) => [mem.sge(0, 2 ** 30), mem.sge(0, 2 ** 30 + 1)];
const lacking = (right) => ({ b: { attr: { qp_access_flags: REMOTE_RIGHTS & ~right } } });

/**
 * Runs a failing RC request between two good ones, and checks all that section 4 says of it.
 * - `request` gives the opcode and fields, and `sges` the receive that awaits it (`null` for no receive).
 * - `status` is the requester's. The responder reports by `receive` or by `event`, or else is unchanged.
 * - `changes` are what the responder's memory is allowed to show.
 */
function fails(title, { options, request, sges, status, receive, event, changes }) {
  everywhere(title, async ({ pair }) => {
    const { a, b } = pair(options);
    b.qp.post_recv({ wr_id: 'ahead' });
    if (sges !== null) {
      b.receive('used', ...(sges?.(b) ?? []));
      b.receive('spare');
    }
    const [opcode, fields] = request(a, b);
    a.qp.post_send([
      a.wr('SEND', { wr_id: 'ahead', length: 0 }),
      a.wr(opcode, { wr_id: 'failing', ...fields }),
      a.wr(WRITE, { wr_id: 'behind', length: 0, send_flags: 0 }),
    ]);
    const sent = await a.sent(3);
    expect(outcomes(sent)).toEqual(['ahead SUCCESS', `failing ${status}`, 'behind WR_FLUSH_ERR']);
    expect(sent[1].qp_num).toBe(a.qp_num);

    const received = ['ahead SUCCESS'];
    if ((receive || event) && sges !== null)
      received.push(`used ${receive ?? 'WR_FLUSH_ERR'}`, 'spare WR_FLUSH_ERR');
    expect(outcomes(await b.received(received.length))).toEqual(received);
    if (event) expect((await b.event(event)).reason).toMatch(/\w \w/);
    expect(await b.leftovers()).toEqual([]);
    expect([a.state, b.state]).toEqual(['ERR', receive || event ? 'ERR' : 'RTS']);
    expect([a.events, b.events]).toEqual([[], event ? [event] : []]);
    expect(a.mem).toBeUntouched();
    expect(b.mem).toHold(...(changes?.(a, b) ?? []));
  });
}

const localFault = { status: 'LOC_PROT_ERR' };
const shortReceive = { status: 'REM_INV_REQ_ERR', receive: 'LOC_LEN_ERR' };
const badReceive = { status: 'REM_OP_ERR', receive: 'LOC_PROT_ERR' };
const noAccess = { status: 'REM_ACCESS_ERR', event: 'QP_ACCESS_ERR' };
const notEnabled = { status: 'REM_INV_REQ_ERR', event: 'QP_REQ_ERR' };
const badAtomic = { status: 'REM_INV_REQ_ERR', event: 'QP_ACCESS_ERR' };
const noReceive = { options: { attr: { rnr_retry: 0 } }, sges: null };

for (const [fault, sge] of Object.entries(BAD_SGES)) {
  fails(`E-1 E-18 MR-3 a gather SGE with ${fault} sends nothing`, {
    request: (a) => ['SEND', { sg_list: [a.mem.sge(0, 9000), sge(a, 64)] }],
    ...localFault,
  });
  fails(`E-7 L-14 MR-3 a receive SGE with ${fault} fails, though the message would not reach it`, {
    request: () => ['SEND'],
    sges: (b) => [b.mem.sge(0, 64), sge(b, 64)],
    ...badReceive,
  });
  fails(`E-8 L-16 MR-2 MR-3 a WRITE to ${fault} moves no byte`, {
    request: (_, b) => {
      const { addr, lkey } = sge(b, 9000);
      return [WRITE, { length: 9000, remote_addr: addr, rkey: lkey }];
    },
    ...noAccess,
  });
}

fails('E-1 a WRITE with a bad gather SGE', {
  request: (a) => [WRITE, { sg_list: [badSge(a, 64)] }],
  ...localFault,
});
fails('E-2 a READ into a bad SGE', { request: (a) => [READ, { sg_list: [badSge(a, 64)] }], ...localFault });
fails('E-2 MR-4 a READ into memory without LOCAL_WRITE', {
  request: (a) => [READ, { sg_list: [readOnly(a, 64)] }],
  ...localFault,
});
fails('E-2 MR-4 an atomic whose result has nowhere to go has run', {
  request: (a, b) => (b.mem.store(0, 5n), [ADD, { sg_list: [readOnly(a, 8)] }]),
  ...localFault,
  changes: () => [[0, word(6n)]],
});

fails('E-3 E-17 WR-13 a message over 2^31 bytes, ahead of its bad range', {
  request: (a) => ['SEND', { sg_list: tooLong(a) }],
  status: 'LOC_LEN_ERR',
});
fails('E-1 WR-13 a message of just 2^31 bytes passes the length check', {
  request: (a) => [WRITE, { sg_list: [a.mem.sge(0, 2 ** 30), a.mem.sge(0, 2 ** 30)] }],
  ...localFault,
});
for (const length of [0, 7, 9]) {
  fails(`E-3 AT-1 an atomic with ${length} local bytes`, {
    request: () => [ADD, { length }],
    status: 'LOC_LEN_ERR',
  });
}

fails('E-5 a LOCAL_INV that fails', { request: () => ['LOCAL_INV'], status: 'MW_BIND_ERR' });

for (const room of [63, 9000]) {
  fails(`E-6 L-1 L-16 a SEND one byte longer than a receive of ${room}`, {
    request: () => ['SEND', { length: room + 1 }],
    sges: (b) => [b.mem.sge(100, room)],
    ...shortReceive,
    changes: (_, b) => [[100, b.mem.read(100, room)]],
  });
}
fails('E-7 MR-4 a receive without LOCAL_WRITE', {
  request: () => ['SEND'],
  sges: (b) => [readOnly(b, 64)],
  ...badReceive,
});

for (const opcode of [WRITE, READ, ADD]) {
  fails(`E-8 MR-4 ${opcode} with a key that has every right but its own`, {
    request: (_, b) => {
      const { addr, rkey } = b.pd.reg_mr(b.mem.buffer, ALL_RIGHTS & ~RIGHT[opcode]).remote();
      return [opcode, { remote_addr: addr, rkey }];
    },
    ...noAccess,
  });
  fails(`E-8 MR-3 ${opcode} of a range that wraps around 2^64`, {
    options: { b: { mem: { iova: 0 } } },
    request: () => [opcode, { remote_addr: 2n ** 64n - 8n }],
    ...noAccess,
  });
  fails(`E-10 E-17 L-16 MR-4 ${opcode} that the responder's QP does not allow, ahead of its bad rkey`, {
    options: lacking(RIGHT[opcode]),
    request: (_, b) => [opcode, badRkey(b)],
    ...notEnabled,
  });
}
fails('E-8 MR-3 an address that differs from a good one only above bit 32', {
  request: (_, b) => [WRITE, { remote_addr: b.mem.addr + 2 ** 32 }],
  ...noAccess,
});
fails('E-8 MR-3 a READ past the end of the region', {
  request: (_, b) => [READ, { length: 9000, at: b.mem.length - 8999 }],
  ...noAccess,
});

const smallMtu = { attr: { path_mtu: Mtu.MTU_256 } };
fails('E-9 a bad rkey on a WRITE_WITH_IMM of one packet fails the receive', {
  options: smallMtu,
  request: (_, b) => [WRITE_IMM, { length: 256, ...badRkey(b) }],
  status: 'REM_ACCESS_ERR',
  receive: 'LOC_ACCESS_ERR',
});
fails('E-8 E-9 a bad rkey on a WRITE_WITH_IMM of two packets raises the event', {
  options: smallMtu,
  request: (_, b) => [WRITE_IMM, { length: 257, ...badRkey(b) }],
  ...noAccess,
});

for (const opcode of [WRITE, READ]) {
  fails(`E-10 WR-12 an empty ${opcode} still needs the QP's access flag`, {
    options: lacking(RIGHT[opcode]),
    request: () => [opcode, { length: 0 }],
    ...notEnabled,
  });
}

fails('E-11 L-2 AT-1 a misaligned atomic', { request: () => [ADD, { at: 4 }], ...badAtomic });
fails('E-11 AT-1 an atomic at an aligned address whose memory is not aligned', {
  request: (_, b) => {
    const { rkey } = b.pd.reg_mr(b.mem.buffer.subarray(1), LOCAL_WRITE | REMOTE_ATOMIC, { iova: 4096 });
    return ['ATOMIC_CMP_AND_SWP', { remote_addr: 4096, rkey }];
  },
  ...badAtomic,
});
fails('E-11 AT-1 an atomic at a misaligned address whose memory is aligned', {
  options: { b: { mem: { iova: 4097 } } },
  request: () => [ADD],
  ...badAtomic,
});
for (const opcode of [READ, ADD]) {
  fails(`E-11 ${opcode} to a responder whose max_dest_rd_atomic is 0`, {
    options: { b: { attr: { max_dest_rd_atomic: 0 } } },
    request: () => [opcode],
    ...badAtomic,
  });
}

const unanswered = {
  options: { attr: { ...IMPATIENT, timeout: 9 } },
  status: 'RETRY_EXC_ERR',
  receive: 'MW_BIND_ERR',
};
fails('E-13 L-3 MR-8 a SEND_WITH_INV of an ordinary region gets no answer', {
  request: (_, b) => ['SEND_WITH_INV', { invalidate_rkey: b.mem.rkey, length: 0 }],
  ...unanswered,
});

for (const opcode of ['SEND', WRITE_IMM]) {
  fails(`E-14 a ${opcode} that finds no receive`, {
    ...noReceive,
    request: () => [opcode],
    status: 'RNR_RETRY_EXC_ERR',
  });
}

const SILENT_PEERS = {
  'no such QP': { drop: 'drop_no_qp', prepare: (b) => b.qp.close() },
  'another QP type (L-14)': { drop: 'drop_wrong_type', b: { type: 'UC', state: 'RTS' }, a: { state: 'RTS' } },
  'another partition': { drop: 'drop_pkey', b: { attr: { pkey_index: 1 } } },
  'a peer that expects an earlier PSN': { a: { attr: { sq_psn: 2000 } }, b: { attr: { rq_psn: 1000 } } },
  'a peer that is connected to another device': {
    drop: 'drop_wrong_source',
    prepare: (b, { openFar }) => {
      b.moveTo('SQD');
      b.qp.modify_qp({ ah_attr: openFar().path() });
    },
  },
};
for (const [cause, { drop, prepare, ...options }] of Object.entries(SILENT_PEERS)) {
  everywhere(`E-15 ${cause} means no answer`, async (world) => {
    const { a, b } = world.pair({ attr: IMPATIENT, ...options });
    prepare?.(b, world);
    a.qp.post_send([a.wr(WRITE, { wr_id: 1 }), a.wr(WRITE, { wr_id: 2 })]);
    expect(outcomes(await a.sent(2))).toEqual(['1 RETRY_EXC_ERR', '2 WR_FLUSH_ERR']);
    if (drop) await b.host.counted(drop);
    expect([a.state, a.events, b.events]).toEqual(['ERR', [], []]);
    expect(b.mem).toBeUntouched();
  });
}

everywhere('E-17 a lacking opcode comes before a bad length', async ({ pair }) => {
  const { a } = pair({ type: 'UC' });
  expect(await a.status(ADD, { length: 7 })).toBe('LOC_QP_OP_ERR');
});

everywhere(
  'E-17 a silent peer comes after a bad gather SGE, and before a bad scatter SGE',
  async ({ pair }) => {
    for (const [opcode, status] of [
      [WRITE, 'LOC_PROT_ERR'],
      [READ, 'RETRY_EXC_ERR'],
    ]) {
      const { a } = pair({ attr: IMPATIENT, b: { state: 'INIT', attr: { qp_access_flags: 0 } } });
      expect(await a.status(opcode, { sg_list: [badSge(a, 8)] })).toBe(status);
    }
  },
);

const bothKeysBad = (a, b) => ({ sg_list: [badSge(a, 8)], ...badRkey(b) });
fails('E-17 a WRITE with both keys bad', { request: (a, b) => [WRITE, bothKeysBad(a, b)], ...localFault });
fails('E-17 a READ with both keys bad', { request: (a, b) => [READ, bothKeysBad(a, b)], ...noAccess });
fails("E-17 the QP's access flags come before a missing receive", {
  options: { ...noReceive.options, ...lacking(REMOTE_WRITE) },
  sges: null,
  request: () => [WRITE_IMM],
  ...notEnabled,
});
fails("E-17 the QP's access flags come before misalignment", {
  options: lacking(REMOTE_ATOMIC),
  request: () => [ADD, { at: 1 }],
  ...notEnabled,
});
fails('E-17 misalignment comes before a bad rkey', {
  request: (_, b) => [ADD, { at: 1, ...badRkey(b) }],
  ...badAtomic,
});
fails('E-17 a missing receive comes before the bad rkey of a short WRITE_WITH_IMM', {
  ...noReceive,
  request: (_, b) => [WRITE_IMM, badRkey(b)],
  status: 'RNR_RETRY_EXC_ERR',
});
fails('E-17 the bad rkey of a long WRITE_WITH_IMM comes before a missing receive', {
  ...noReceive,
  request: (_, b) => [WRITE_IMM, { length: 4097, ...badRkey(b) }],
  ...noAccess,
});
fails('E-17 a bad receive comes before a short one', {
  request: () => ['SEND'],
  sges: (b) => [badSge(b, 1)],
  ...badReceive,
});
fails('E-17 a short receive comes before a failed invalidation', {
  request: () => ['SEND_WITH_INV'],
  sges: (b) => [b.mem.sge(0, 0)],
  ...shortReceive,
});

everywhere('E-18 READs and WRITEs ahead of a failure finish with all their data', async ({ pair }) => {
  const { a, b } = pair(smallMtu);
  a.qp.post_send([
    a.wr(WRITE, { length: 5000 }),
    a.wr(READ, { offset: 8000, at: 8000, length: 5000 }),
    a.wr(ADD, badRkey(b)),
  ]);
  expect(outcomes(await a.sent(3))).toEqual([`${WRITE} SUCCESS`, `${READ} SUCCESS`, `${ADD} REM_ACCESS_ERR`]);
  expect(b.mem).toHold([0, a.mem.read(0, 5000)]);
  expect(a.mem).toHold([8000, b.mem.read(8000, 5000)]);
});
