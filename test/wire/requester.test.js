// The device as an RC requester, against a scripted responder.
import { Mtu, QpState, QpType, SendFlags, WcStatus, WrOpcode } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Aeth, Op, pattern } from './codec.js';
import { MEDIA } from './media.js';
import { ack, MTU, PEER_MEMORY, PEER_QPN, psnsOf, script } from './script.js';

const SEND = {};
const WRITE = { opcode: WrOpcode.RDMA_WRITE };
const READ = { opcode: WrOpcode.RDMA_READ };
const ADD = { opcode: WrOpcode.ATOMIC_FETCH_AND_ADD };
const remoteAt = (offset) => BigInt(PEER_MEMORY.remote_addr + offset);
const response = (opcode, psn, payload = pattern(8)) => ({ ...ack(psn), opcode, payload });
const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);

/** The packet of a read of `data` that has this index. */
function part(data, opcode, index, firstPsn = 0) {
  return response(opcode, firstPsn + index, data.subarray(index * MTU, (index + 1) * MTU));
}

describe.each(MEDIA)('a requester over $name', (medium) => {
  test('PK-1: each kind of request takes its number of PSNs, across the wrap', async () => {
    const s = await script(medium, { attr: { sq_psn: 0xfffffe } });
    const sent = await s.post(
      { length: 0 },
      { ...WRITE, length: MTU + 1 },
      { ...READ, length: 3 * MTU },
      ADD,
      SEND,
    );
    expect(psnsOf(sent)).toEqual([0xfffffe, 0xffffff, 0, 1, 4, 5]);
    expect(s.qp.query_qp().sq_psn).toBe(6);
    await s.say(ack(0));
    expect(s.completed()).toEqual(['0 SUCCESS', '1 SUCCESS']);
  });

  test('PK-1, OP-7: a local request takes no PSN and sends nothing', async () => {
    const s = await script(medium);
    const mr = s.pd.alloc_mr(1);
    const register = { opcode: WrOpcode.REG_MR, mr, segments: [s.memory], key: mr.rkey, access: 0 };
    expect(await s.post(register, SEND)).toMatchObject([{ opcode: Op.SEND_ONLY, psn: 0 }]);
    expect(s.completed()).toEqual(['0 SUCCESS']);
  });

  test.each([0, 1, 2, 3, MTU - 1, MTU, MTU + 1, 2 * MTU, 2 * MTU + 2])(
    'PK-2: a message of %i bytes is cut at the MTU and padded with zeros',
    async (length) => {
      const s = await script(medium);
      pattern(3 * MTU).copy(s.memory);
      const sent = await s.post({ length });
      const shapes = [
        [Op.SEND_ONLY],
        [Op.SEND_FIRST, Op.SEND_LAST],
        [Op.SEND_FIRST, Op.SEND_MIDDLE, Op.SEND_LAST],
      ];
      expect(sent.map(({ opcode }) => opcode)).toEqual(shapes[Math.max(0, Math.ceil(length / MTU) - 1)]);
      for (const { psn, payload } of sent) {
        expect(payload).toEqual(pattern(length).subarray(psn * MTU, (psn + 1) * MTU));
      }
      const padding = Array(-length & 3).fill(0);
      expect(sent.at(-1)).toMatchObject({
        ackReq: true,
        padding,
        destQp: PEER_QPN,
        pkey: 0xffff,
        version: 0,
      });
    },
  );

  test.each([
    ['SEND_WITH_IMM', Op.SEND_FIRST, Op.SEND_LAST_IMM, Op.SEND_ONLY_IMM],
    ['SEND_WITH_INV', Op.SEND_FIRST, Op.SEND_LAST_INV, Op.SEND_ONLY_INV],
    ['RDMA_WRITE_WITH_IMM', Op.WRITE_FIRST, Op.WRITE_LAST_IMM, Op.WRITE_ONLY_IMM],
  ])('PK-2, WR-15: the extras of %s ride on its final packet', async (name, first, last, only) => {
    const s = await script(medium);
    const imm = 0xf1020304;
    const request = {
      opcode: WrOpcode[name],
      imm_data: imm,
      invalidate_rkey: imm,
      send_flags: SendFlags.SOLICITED,
    };
    expect(await s.post({ ...request, length: MTU + 1 }, request)).toMatchObject([
      { opcode: first, solicited: false },
      { opcode: last, solicited: true, imm, ackReq: true },
      { opcode: only, solicited: true, imm, ackReq: true },
    ]);
  });

  test('AT-2: a 64-bit address and the operands go out whole and big-endian', async () => {
    const s = await script(medium);
    const [va, compare, value] = [0xffff888012345678n, 0x0102030405060708n, 0xf1f2f3f4f5f6f7f8n];
    const swap = { opcode: WrOpcode.ATOMIC_CMP_AND_SWP, remote_addr: va, compare_add: compare, swap: value };
    expect(await s.post(swap, { ...ADD, compare_add: value })).toMatchObject([
      { opcode: Op.COMPARE_SWAP, va, rkey: PEER_MEMORY.rkey, compare, value },
      { opcode: Op.FETCH_ADD, va: remoteAt(0), value },
    ]);
    await s.say({ ...ack(0), opcode: Op.ATOMIC_ACK, value: compare });
    expect(s.completed()).toEqual(['0 SUCCESS']);
    expect(s.memory.readBigUInt64LE()).toBe(compare);
  });

  test.each([
    [Aeth.INVALID, 'REM_INV_REQ_ERR'],
    [Aeth.ACCESS, 'REM_ACCESS_ERR'],
    [Aeth.OPERATION, 'REM_OP_ERR'],
  ])(
    'PK-3, PK-6, L-17: NAK %i completes the requests before its own, which gets %s',
    async (syndrome, status) => {
      const s = await script(medium);
      await s.post(SEND, { length: 2 * MTU }, SEND);
      expect(await s.say(ack(2, syndrome))).toEqual([]);
      expect(s.completed()).toEqual(['0 SUCCESS', `1 ${status}`, '2 WR_FLUSH_ERR']);
      expect(s.counted()).toEqual({ other_naks_received: 1 });
    },
  );

  test('PK-3: reserved syndromes are ignored', async () => {
    const s = await script(medium);
    await s.post(SEND, SEND);
    expect(await s.say(...[0x40, 0x5f, 0x64, 0x7f].map((syndrome) => ack(1, syndrome)))).toEqual([]);
    expect(s.completed()).toEqual([]);
    expect(s.counted()).toEqual({ drop_malformed: 4 });
  });

  test('PK-4, CT-1: a sequence NAK resumes at its PSN, in mid-message', async () => {
    const s = await script(medium);
    pattern(4 * MTU).copy(s.memory);
    const sent = await s.post(SEND, { ...WRITE, length: 4 * MTU }, SEND);
    expect(await s.say(ack(3, Aeth.SEQUENCE))).toEqual(sent.slice(3));
    expect(s.completed()).toEqual(['0 SUCCESS']);
    expect(s.counted()).toEqual({ sequence_naks_received: 1, resent_packets: 3 });
  });

  test('RT-2: each sequence NAK uses a retry, and progress restores the count', async () => {
    const s = await script(medium, { attr: { retry_cnt: 2 } });
    await s.post(SEND, SEND);
    for (const psn of [0, 0, 1, 1])
      expect(psnsOf(await s.say(ack(psn, Aeth.SEQUENCE)))).toEqual(range(psn, 2));
    expect(await s.say(ack(1, Aeth.SEQUENCE))).toEqual([]);
    expect(s.completed()).toEqual(['0 SUCCESS', '1 RETRY_EXC_ERR']);
  });

  test('RT-3: an RNR NAK is waited out, and the sequence NAK that Linux adds costs nothing', async () => {
    const s = await script(medium, { attr: { retry_cnt: 0 } });
    await s.post(SEND, SEND, WRITE);
    const startUs = s.nowUs();
    s.peer.send([ack(1, Aeth.RNR + 16), ack(1, Aeth.SEQUENCE)].map(s.toBytes));
    expect(psnsOf(await s.awaitPackets())).toEqual([1, 2]);
    expect(s.nowUs() - startUs).toBeGreaterThanOrEqual(2560);
    await s.say(ack(2));
    expect(s.completed()).toEqual(['0 SUCCESS', '1 SUCCESS', '2 SUCCESS']);
    expect(s.counted()).toEqual({ rnr_naks_received: 1, sequence_naks_received: 1, resent_packets: 2 });
  });

  test('PK-6: answers to PSNs never sent, or already answered, are ignored', async () => {
    const s = await script(medium);
    await s.post(SEND, SEND, SEND);
    await s.say(ack(1));
    const strays = [ack(3), ack(0), ack(1, Aeth.ACCESS), ack(3, Aeth.SEQUENCE), response(Op.READ_ONLY, 9)];
    expect(await s.say(...strays)).toEqual([]);
    expect(s.completed()).toEqual(['0 SUCCESS', '1 SUCCESS']);
    expect(s.counted()).toEqual({ drop_sequence: strays.length });
  });

  test.each([
    ['read', READ, response(Op.READ_ONLY, 1)],
    ['atomic', ADD, { ...ack(1), opcode: Op.ATOMIC_ACK }],
  ])('PK-6: an ACK beyond a %s is an implied NAK, once', async (_, fetch, answer) => {
    const s = await script(medium);
    const sent = await s.post(SEND, fetch, SEND, SEND);
    expect(await s.say(ack(2))).toEqual(sent.slice(1));
    expect(await s.say(ack(3))).toEqual([]);
    expect(s.completed()).toEqual(['0 SUCCESS']);
    await s.say(answer, ack(3));
    expect(s.completed()).toEqual(['1 SUCCESS', '2 SUCCESS', '3 SUCCESS']);
    expect(s.counted()).toMatchObject({ implied_naks: 1, resent_packets: 3 });
  });

  test.each([
    ['FIRST', Op.READ_FIRST],
    ['MIDDLE, as Linux does', Op.READ_MIDDLE],
  ])('PK-6: a gap in a read asks for the rest, whose answer may start with %s', async (_, resumesWith) => {
    const s = await script(medium);
    const data = pattern(3 * MTU + 5);
    await s.post({ ...READ, length: data.length });
    expect(await s.say(part(data, Op.READ_FIRST, 0), part(data, Op.READ_MIDDLE, 2))).toMatchObject([
      { opcode: Op.READ, psn: 1, va: remoteAt(MTU), length: data.length - MTU },
    ]);
    expect(await s.say(part(data, Op.READ_LAST, 3))).toEqual([]);
    await s.say(part(data, resumesWith, 1), part(data, Op.READ_MIDDLE, 2), part(data, Op.READ_LAST, 3));
    expect(s.completed()).toEqual(['0 SUCCESS']);
    expect(s.memory.subarray(0, data.length)).toEqual(data);
  });

  test('PK-6, CT-1: every response that is thrown away is counted', async () => {
    const s = await script(medium);
    const data = pattern(4 * MTU);
    await s.post({ ...READ, length: data.length });
    await s.say(part(data, Op.READ_MIDDLE, 1), part(data, Op.READ_MIDDLE, 2), part(data, Op.READ_LAST, 3));
    expect(s.counted()).toEqual({ implied_naks: 1, resent_packets: 1, drop_sequence: 2 });
  });

  test('PK-6: a read response acknowledges the requests before it', async () => {
    const s = await script(medium);
    await s.post(SEND, WRITE, READ);
    await s.say(response(Op.READ_ONLY, 2));
    expect(s.completed()).toEqual(['0 SUCCESS', '1 SUCCESS', '2 SUCCESS']);
  });

  test('PK-8: sends stop one past the credits, and a repeated ACK lets them go on', async () => {
    const s = await script(medium);
    await s.post(WRITE);
    await s.say(ack(0, 2));
    expect(psnsOf(await s.post(SEND, WRITE, SEND, SEND, WRITE, SEND, SEND))).toEqual([1, 2, 3, 4, 5]);
    expect(psnsOf(await s.say(ack(0, 3)))).toEqual([6]);
    expect(psnsOf(await s.say(ack(0, Aeth.NO_CREDITS)))).toEqual([7]);
  });

  test('PK-8: with no credits each send is a probe, so there is no deadlock', async () => {
    const s = await script(medium);
    await s.post(SEND);
    await s.say(ack(0, 0));
    expect(psnsOf(await s.post(SEND, SEND, SEND))).toEqual([1]);
    expect(psnsOf(await s.say(ack(1, 0)))).toEqual([2]);
  });

  test('PK-7: credit code 7 stands for 12 receives', async () => {
    const s = await script(medium);
    await s.post(WRITE);
    await s.say(ack(0, 7));
    expect(await s.post(...range(0, 20).map(() => SEND))).toHaveLength(12 + 1);
  });

  test('WR-9, WR-10: fetches keep to max_rd_atomic, and a fence waits for them all', async () => {
    const s = await script(medium, { attr: { max_rd_atomic: 2 } });
    const fenced = { send_flags: SendFlags.FENCE };
    expect(psnsOf(await s.post(READ, READ, READ, WRITE, fenced))).toEqual([0, 1]);
    expect(psnsOf(await s.say(response(Op.READ_ONLY, 0)))).toEqual([2, 3]);
    expect(await s.say(response(Op.READ_ONLY, 1))).toEqual([]);
    expect(psnsOf(await s.say(response(Op.READ_ONLY, 2)))).toEqual([4]);
  });

  test.each([
    ['a read response to a send', SEND, response(Op.READ_ONLY, 0), 'BAD_RESP_ERR'],
    ['a read response to an atomic', ADD, response(Op.READ_ONLY, 0), 'BAD_RESP_ERR'],
    ['an atomic response to a read', READ, { ...ack(0), opcode: Op.ATOMIC_ACK, value: 1 }, 'BAD_RESP_ERR'],
    ['a read response that is too long', READ, response(Op.READ_ONLY, 0, pattern(9)), 'LOC_LEN_ERR'],
    ['a read response that is too short', READ, response(Op.READ_ONLY, 0, pattern(7)), 'LOC_LEN_ERR'],
    ['a short first response', { ...READ, length: 2 * MTU }, response(Op.READ_FIRST, 0), 'LOC_LEN_ERR'],
  ])('E-16: %s fails the request and places nothing', async (_, request, answer, status) => {
    const s = await script(medium);
    await s.post(request, SEND);
    await s.say(answer);
    expect(s.completed()).toEqual([`0 ${status}`, '1 WR_FLUSH_ERR']);
    expect(s.memory.some(Boolean)).toBe(false);
    expect([s.state(), s.events]).toEqual(['ERR', []]);
  });

  test('a long read goes as several requests, each sent when its answers have room', async () => {
    const s = await script(medium);
    const data = pattern(200 * MTU + 7);
    const asked = await s.post({ ...READ, length: data.length });
    expect(asked).toHaveLength(1);
    let next = 0;
    while (asked.length > 0) {
      const { psn, va, length } = asked.shift();
      expect([psn, va]).toEqual([next, remoteAt(next * MTU)]);
      expect(length).toBeLessThanOrEqual(64 * MTU);
      expect(s.completed()).toEqual([]);
      next += Math.ceil(length / MTU);
      const opcodeOf = (at) => (at === psn ? Op.READ_FIRST : at === next - 1 ? Op.READ_LAST : Op.READ_MIDDLE);
      asked.push(...(await s.say(...range(psn, next).map((at) => part(data, opcodeOf(at), at)))));
    }
    expect(s.cq.poll_cq()).toMatchObject([{ status: WcStatus.SUCCESS, byte_len: data.length }]);
    expect(s.memory.subarray(0, data.length)).toEqual(data);
  });

  test('the window stops a long write, asks for the ACK that moves it, and shrinks on loss', async () => {
    const s = await script(medium);
    const flight = await s.post({ ...WRITE, length: 256 * MTU });
    expect(flight.length).toBeLessThan(256);
    expect(flight.at(-1).ackReq).toBe(true);
    const again = await s.say(ack(0, Aeth.SEQUENCE));
    expect(psnsOf(again)).toEqual(range(0, flight.length / 2));
    expect(again.at(-1).ackReq).toBe(true);
    // The first flight had got through after all.
    expect((await s.say(ack(flight.length - 1)))[0].psn).toBe(flight.length);
  });
});

test("QP-2: a path MTU above the network's is refused, and the error gives both", () => {
  const net = new Network({ mtu: Mtu.MTU_1024 });
  onTestFinished(() => net.close());
  const device = net.open_device();
  const cq = device.create_cq(1);
  const qp = device.alloc_pd().create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq });
  expect(() => qp.connect(qp.endpoint(), { path_mtu: Mtu.MTU_2048 })).toThrow(/2048 bytes.*at most 1024/);
  expect(qp.query_qp().qp_state).toBe(QpState.RESET);
  qp.connect(qp.endpoint());
  expect(qp.query_qp().path_mtu).toBe(Mtu.MTU_1024);
});
