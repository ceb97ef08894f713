import { Access } from 'soft-rdma';
import { expect } from 'vitest';
import { ALL_RIGHTS, everywhere, outcomes, range, wrongTag } from '../support/index.js';

const badSge = ({ mem }) => ({ ...mem.sge(0, 1000), lkey: wrongTag(mem.lkey) });

const SENDER_FAULTS = [
  ['UC UD', 'a bad gather SGE', 'LOC_PROT_ERR', (a) => ['SEND', { sg_list: [badSge(a)] }]],
  ['UC UD', 'a lacking opcode', 'LOC_QP_OP_ERR', () => ['RDMA_READ']],
  [
    'UC',
    'over 2^31 bytes',
    'LOC_LEN_ERR',
    ({ mem }) => ['SEND', { sg_list: range(3).map(() => mem.sge(0, 2 ** 30)) }],
  ],
  ['UC', 'a failed invalidation', 'MW_BIND_ERR', () => ['LOCAL_INV']],
  ['UD', 'a message over the MTU (UD-1)', 'LOC_LEN_ERR', () => ['SEND', { length: 4097 }]],
  [
    'UD',
    'an address handle of another PD',
    'LOC_QP_OP_ERR',
    (a) => ['SEND', { ah: a.device.alloc_pd().create_ah(a.peer.host.path()) }],
  ],
];

/** Each gives the options of the pair, and may then change it. */
const SILENT_DROPS = [
  ['UC UD', 'no such QP', 'drop_no_qp', () => ({}), (b) => b.qp.close()],
  [
    'UC UD',
    'another type',
    'drop_wrong_type',
    () => ({ a: { state: 'RTS' }, b: { type: 'RC', state: 'RTS' } }),
  ],
  ['UC UD', 'a peer in INIT', 'drop_wrong_state', () => ({ b: { state: 'INIT' } })],
  ['UC UD', 'another partition', 'drop_pkey', () => ({ b: { attr: { pkey_index: 1 } } })],
  ['UD', 'another Q_Key', 'drop_qkey', () => ({ b: { attr: { qkey: 5 } } })],
];

for (const type of ['UC', 'UD']) {
  const grh = type === 'UD' ? 40 : 0;
  const ofType = (table) => table.filter(([types]) => types.includes(type));

  for (const [, fault, status, request] of ofType(SENDER_FAULTS)) {
    everywhere(`U-1 L-10 ${type} with ${fault} enters SQE and flushes only its SQ`, async ({ pair }) => {
      const { a, b } = pair({ type });
      range(2).forEach((n) => b.receive(n));
      a.receive();
      const [opcode, fields] = request(a);
      a.qp.post_send([
        a.wr('SEND', { wr_id: 'ahead' }),
        a.wr(opcode, { wr_id: 'failing', ...fields }),
        a.wr('SEND', { wr_id: 'behind', send_flags: 0 }),
      ]);
      expect(outcomes(await a.sent(3))).toEqual([
        'ahead SUCCESS',
        `failing ${status}`,
        'behind WR_FLUSH_ERR',
      ]);
      expect(outcomes(await b.received())).toEqual(['0 SUCCESS']);
      expect([...(await a.leftovers()), ...(await b.leftovers())]).toEqual([]);
      expect([a.state, b.state, a.events, b.events]).toEqual(['SQE', 'RTS', [], []]);
    });
  }

  for (const [, cause, counter, options, prepare] of ofType(SILENT_DROPS)) {
    everywhere(`U-2 L-10 CT-1 ${type} to ${cause} succeeds, and is dropped and counted`, async ({ pair }) => {
      const { a, b } = pair({ type, ...options() });
      b.receive();
      prepare?.(b);
      a.qp.post_send([a.wr('SEND'), a.wr('SEND')]);
      expect(outcomes(await a.sent(2))).toEqual(['SEND SUCCESS', 'SEND SUCCESS']);
      await b.host.counted(counter, 2);
      expect(await b.leftovers()).toEqual([]);
      expect([b.host.drops(), a.host.drops(), a.state]).toEqual([{ [counter]: 2 }, {}, 'RTS']);
      expect(b.mem).toBeUntouched();
    });
  }

  for (const opcode of type === 'UC' ? ['SEND', 'RDMA_WRITE_WITH_IMM'] : ['SEND']) {
    everywhere(`U-2 L-9 a ${type} ${opcode} that finds no receive is gone for good`, async ({ pair }) => {
      const { a, b } = pair({ type });
      expect(await a.status(opcode, { length: 10 })).toBe('SUCCESS');
      await b.host.counted('drop_no_receive');
      b.receive();
      a.post(opcode, { length: 20 });
      expect(await b.received()).toMatchObject([{ status: 'SUCCESS', byte_len: grh + 20 }]);
      expect(b.host.drops()).toEqual({ drop_no_receive: 1 });
    });
  }

  for (const room of type === 'UC' ? [100, 9000] : [100]) {
    everywhere(
      `U-3 L-1 L-9 ${type} drops a message too long for ${room} bytes, and keeps the receive`,
      async ({ pair }) => {
        const { a, b } = pair({ type });
        b.receive('first', b.mem.sge(0, grh + room));
        b.receive('second');
        expect(await a.status('SEND', { length: room + 1 })).toBe('SUCCESS');
        expect(await a.status('SEND', { offset: 7, length: room })).toBe('SUCCESS');
        expect(await b.received()).toMatchObject([
          { wr_id: 'first', status: 'SUCCESS', byte_len: grh + room },
        ]);
        expect(b.mem).toHold([0, b.mem.read(0, grh)], [grh, a.mem.read(7, room)]);
        expect([b.state, b.events, b.host.drops()]).toEqual(['RTS', [], { drop_too_long: 1 }]);
      },
    );
  }

  for (const [fault, sge] of [
    ['a bad key', badSge],
    ['no LOCAL_WRITE', ({ host }) => host.region({ access: 0 }).sge()],
  ]) {
    everywhere(`U-4 L-9 a ${type} receive with ${fault} fails the receiver alone`, async ({ pair }) => {
      const { a, b } = pair({ type });
      b.receive('bad', sge(b));
      b.receive('spare');
      expect(await a.status('SEND')).toBe('SUCCESS');
      expect(outcomes(await b.received(2))).toEqual(['bad LOC_PROT_ERR', 'spare WR_FLUSH_ERR']);
      expect([a.state, b.state, b.events]).toEqual(['RTS', 'ERR', []]);
      expect(b.mem).toBeUntouched();
    });
  }
}

for (const [fault, qp_access_flags, fields] of [
  ['a bad rkey', undefined, (b) => ({ rkey: wrongTag(b.mem.rkey) })],
  ['a range past the end', undefined, (b) => ({ at: b.mem.length - 63 })],
  [
    'a key without the right',
    undefined,
    (b) => b.host.region({ access: ALL_RIGHTS & ~Access.REMOTE_WRITE }).target(),
  ],
  ['no QP access flag', Access.REMOTE_READ, () => ({})],
]) {
  everywhere(`U-5 L-9 a UC WRITE with ${fault} is dropped, and the receiver stays up`, async ({ pair }) => {
    const { a, b } = pair({ type: 'UC', b: { attr: { qp_access_flags } } });
    b.receive();
    for (const opcode of ['RDMA_WRITE', 'RDMA_WRITE_WITH_IMM'])
      expect(await a.status(opcode, fields(b))).toBe('SUCCESS');
    a.post('SEND', { length: 0 });
    expect(await b.received()).toMatchObject([{ wr_id: 'recv', status: 'SUCCESS', opcode: 'RECV' }]);
    expect([a.state, b.state, b.events, b.host.drops()]).toEqual(['RTS', 'RTS', [], { drop_access: 2 }]);
    expect(b.mem).toBeUntouched();
  });
}
