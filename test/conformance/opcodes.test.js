import { Mtu, WcFlags } from 'soft-rdma';
import { expect } from 'vitest';
import { IMM, TYPES, everywhere, outcomes, range, word } from '../support/index.js';

/** Around the edges of a packet, at a path MTU of 1024. */
const LENGTHS = [1, 7, 1023, 1024, 1025, 2048, 5003];
const attr = (type) => (type === 'UD' ? {} : { path_mtu: Mtu.MTU_1024 });

for (const type of TYPES) {
  const grh = type === 'UD' ? 40 : 0;
  for (const opcode of ['SEND', 'SEND_WITH_IMM']) {
    everywhere(
      `OP-1 WR-15 WR-16 ${type} ${opcode} fills a receive and completes both sides`,
      async ({ pair }) => {
        const { a, b } = pair({ type, attr: attr(type) });
        const withImm = opcode === 'SEND_WITH_IMM';
        for (const length of LENGTHS.filter((bytes) => type !== 'UD' || bytes <= 4096)) {
          const inbox = b.host.region({ size: 6000 });
          b.receive(length, inbox.sge(3));
          expect(await a.perform(opcode, { offset: 5, length })).toMatchObject({
            wr_id: opcode,
            status: 'SUCCESS',
            opcode: 'SEND',
            qp_num: a.qp_num,
          });
          expect(await b.received()).toMatchObject([
            {
              wr_id: length,
              status: 'SUCCESS',
              opcode: 'RECV',
              qp_num: b.qp_num,
              byte_len: grh + length,
              wc_flags: (withImm ? WcFlags.WITH_IMM : 0) | (grh ? WcFlags.GRH : 0),
              ...(withImm && { imm_data: IMM }),
              ...(grh && { src_qp: a.qp_num }),
            },
          ]);
          expect(inbox).toHold([3, inbox.read(3, grh)], [3 + grh, a.mem.read(5, length)]);
        }
      },
    );
  }
}

for (const type of ['RC', 'UC']) {
  everywhere(
    `OP-3 WR-11 a ${type} WRITE lands before a later SEND, and uses no receive`,
    async ({ pair }) => {
      const { a, b } = pair({ type, attr: attr(type) });
      for (const length of LENGTHS) {
        const target = b.host.region({ size: 6000 });
        b.receive(length);
        a.qp.post_send([
          a.wr('RDMA_WRITE', { offset: 5, length, ...target.target(3) }),
          a.wr('SEND', { length: 0 }),
        ]);
        expect(await b.received()).toMatchObject([{ wr_id: length, opcode: 'RECV', byte_len: 0 }]);
        expect(target).toHold([3, a.mem.read(5, length)]);
        expect(await a.sent(2)).toMatchObject([
          { status: 'SUCCESS', opcode: 'RDMA_WRITE' },
          { status: 'SUCCESS' },
        ]);
      }
    },
  );

  everywhere(`OP-4 WR-14 ${type} WRITE_WITH_IMM uses a receive but not its SGEs`, async ({ pair }) => {
    const { a, b } = pair({ type, attr: attr(type) });
    const receives = [b.mem.sge(), b.mem.sge(0, 1), { addr: 1, length: 100, lkey: 0 }];
    for (const [n, length] of LENGTHS.entries()) {
      const target = b.host.region({ size: 6000 });
      b.receive(length, receives[n % 3]);
      const wc = await a.perform('RDMA_WRITE_WITH_IMM', { length, ...target.target(3) });
      expect(wc).toMatchObject({ status: 'SUCCESS', opcode: 'RDMA_WRITE' });
      expect(await b.received()).toMatchObject([
        {
          status: 'SUCCESS',
          opcode: 'RECV_RDMA_WITH_IMM',
          byte_len: length,
          wc_flags: WcFlags.WITH_IMM,
          imm_data: IMM,
        },
      ]);
      expect(target).toHold([3, a.mem.read(0, length)]);
    }
    expect(b.mem).toBeUntouched();
  });
}

everywhere('OP-5 a READ fetches bytes, and the responder sees nothing', async ({ pair }) => {
  const { a, b } = pair({ attr: attr('RC') });
  b.receive();
  for (const length of LENGTHS) {
    const sink = a.host.region({ size: 6000 });
    const wc = await a.perform('RDMA_READ', { sg_list: [sink.sge(3, length)], at: 5 });
    expect(wc).toMatchObject({ status: 'SUCCESS', opcode: 'RDMA_READ', byte_len: length });
    expect(sink).toHold([3, b.mem.original(5, length)]);
  }
  expect(await b.leftovers()).toEqual([]);
  expect(b.mem).toBeUntouched();
});

for (const opcode of ['SEND', 'RDMA_WRITE', 'RDMA_READ']) {
  everywhere(`WR-13 CP-1 a ${opcode} of several megabytes is whole when it completes`, async ({ pair }) => {
    const length = 2_500_001;
    const { a, b } = pair({ mem: { size: length + 9 } });
    b.receive();
    expect(await a.status(opcode, { length })).toBe('SUCCESS');
    if (opcode === 'SEND') await b.received();
    const [from, to] = opcode === 'RDMA_READ' ? [b, a] : [a, b];
    expect(to.mem).toHold([0, from.mem.original(0, length)]);
  });
}

everywhere('OP-6 AT-2 FETCH_AND_ADD adds modulo 2^64 and returns the old value', async ({ pair }) => {
  const { a, b } = pair();
  for (const [before, compare_add, after] of [
    [0x0102030405060708n, 1, 0x0102030405060709n],
    [0xffffffffn, 1n, 0x100000000n],
    [2n ** 64n - 2n, 5n, 3n],
    [10n, 2n ** 64n - 1n, 9n],
    [1n, 2 ** 53 - 1, 2n ** 53n],
  ]) {
    b.mem.store(16, before);
    const wc = await a.perform('ATOMIC_FETCH_AND_ADD', { at: 16, compare_add });
    expect(wc).toMatchObject({ status: 'SUCCESS', opcode: 'FETCH_ADD', byte_len: 8 });
    expect(a.mem).toHold([0, word(before)]);
    expect(b.mem).toHold([16, word(after)]);
  }
});

everywhere('OP-6 AT-2 CMP_AND_SWP swaps only on a match, and succeeds either way', async ({ pair }) => {
  const { a, b } = pair();
  const [before, swap] = [0x8877665544332211n, 0xfedcba9876543210n];
  for (const compare_add of [before, before ^ 1n, before ^ (1n << 63n)]) {
    b.mem.store(16, before);
    const wc = await a.perform('ATOMIC_CMP_AND_SWP', { at: 16, compare_add, swap });
    expect(wc).toMatchObject({ status: 'SUCCESS', opcode: 'COMP_SWAP', byte_len: 8 });
    expect(a.mem).toHold([0, word(before)]);
    expect(b.mem).toHold([16, word(compare_add === before ? swap : before)]);
  }
});

everywhere('AT-1 the old value may go to split and unaligned SGEs', async ({ pair }) => {
  const { a, b } = pair();
  const sg_list = [a.mem.sge(101, 3), a.mem.sge(50, 0), a.mem.sge(7, 5)];
  expect(await a.status('ATOMIC_FETCH_AND_ADD', { sg_list })).toBe('SUCCESS');
  expect(a.mem).toHold([101, b.mem.original(0, 3)], [7, b.mem.original(3, 5)]);
});

everywhere('AT-3 atomics from several QPs on one word each see another old value', async ({ pair, far }) => {
  const counter = far.region({ size: 8 });
  counter.store(0, 0n);
  const requesters = range(3).map(() => pair().a);
  for (const n of range(40)) {
    for (const a of requesters) a.post('ATOMIC_FETCH_AND_ADD', { offset: 8 * n, ...counter.target() });
  }
  const seen = [];
  for (const a of requesters) {
    expect(new Set(outcomes(await a.sent(40)))).toEqual(new Set(['ATOMIC_FETCH_AND_ADD SUCCESS']));
    seen.push(...range(40).map((n) => Number(a.mem.load(8 * n))));
  }
  expect(seen.toSorted((x, y) => x - y)).toEqual(range(120));
  expect(counter.load()).toBe(120n);
});

const LACKING = {
  UC: [
    ['OP-2', 'SEND_WITH_INV'],
    ['OP-5', 'RDMA_READ'],
    ['OP-6', 'ATOMIC_CMP_AND_SWP'],
    ['OP-6', 'ATOMIC_FETCH_AND_ADD'],
  ],
};
LACKING.UD = [...LACKING.UC, ['OP-3', 'RDMA_WRITE'], ['OP-4', 'RDMA_WRITE_WITH_IMM'], ['OP-7', 'LOCAL_INV']];

for (const [type, rows] of Object.entries(LACKING)) {
  const rules = [...new Set(rows.map(([rule]) => rule))].toSorted().join(' ');
  everywhere(
    `${rules} E-4 WR-3 an opcode that ${type} lacks is accepted and then fails`,
    async ({ pair }) => {
      const { a, b } = pair({ type });
      b.receive();
      for (const [, opcode] of rows) {
        expect(await a.status(opcode), opcode).toBe('LOC_QP_OP_ERR');
        expect(a.state).toBe('SQE');
        a.moveTo('RTS');
      }
      expect(await b.leftovers()).toEqual([]);
      expect(b.mem).toBeUntouched();
    },
  );
}
