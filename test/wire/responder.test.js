// The device as an RC responder, against a scripted requester.
import { Access, WcFlags } from 'soft-rdma';
import { describe, expect, test } from 'vitest';
import { Aeth, Op, pattern } from './codec.js';
import { MEDIA, SIMULATOR } from './media.js';
import { ack, MTU, PEER_QPN, psnsOf, script } from './script.js';

const full = pattern(MTU);
const send = (psn, payload = pattern(8)) => ({ opcode: Op.SEND_ONLY, psn, payload, ackReq: true });
const write = (s, psn, payload = pattern(8), offset = 0) => ({
  ...send(psn, payload),
  opcode: Op.WRITE_ONLY,
  ...s.at(offset, payload.length),
});
const read = (s, psn, length, offset = 0) => ({ opcode: Op.READ, psn, ...s.at(offset, length) });
const add = (s, psn, value = 1) => ({ opcode: Op.FETCH_ADD, psn, ...s.at(0), value });
const payloadOf = (packets) => Buffer.concat(packets.map(({ payload }) => payload));

describe.each(MEDIA)('a responder over $name', (medium) => {
  test('PK-1: PSNs wrap in mid-message, and a read takes one for each response', async () => {
    const s = await script(medium, { attr: { rq_psn: 0xffffff } });
    const data = pattern(2 * MTU + 3);
    const answers = await s.say(
      { opcode: Op.WRITE_FIRST, psn: 0xffffff, ...s.at(0, data.length), payload: data.subarray(0, MTU) },
      { opcode: Op.WRITE_MIDDLE, psn: 0, payload: data.subarray(MTU, 2 * MTU) },
      { opcode: Op.WRITE_LAST, psn: 1, payload: data.subarray(2 * MTU), ackReq: true },
    );
    expect(answers).toMatchObject([{ opcode: Op.ACK, psn: 1, msn: 1, destQp: PEER_QPN }]);
    const responses = await s.say(read(s, 2, data.length));
    expect(responses).toMatchObject([
      { opcode: Op.READ_FIRST, psn: 2 },
      { opcode: Op.READ_MIDDLE, psn: 3 },
      { opcode: Op.READ_LAST, psn: 4, msn: 2, padding: [0] },
    ]);
    expect(payloadOf(responses)).toEqual(data);
    expect(await s.say(add(s, 5))).toMatchObject([{ opcode: Op.ATOMIC_ACK, psn: 5, msn: 3 }]);
    expect(s.qp.query_qp().rq_psn).toBe(6);
  });

  test('PK-1: half the PSN space lies ahead and half behind', async () => {
    const s = await script(medium);
    expect(await s.say(write(s, 0x7fffff))).toMatchObject([ack(0, Aeth.SEQUENCE)]);
    expect(await s.say(write(s, 0x800000))).toMatchObject([ack(0xffffff, 0)]);
    expect(s.memory[0]).toBe(0);
  });

  test('PK-2: padding is not data, and the last packet brings the immediate', async () => {
    const s = await script(medium);
    s.receive();
    s.memory.fill(0xee);
    await s.say(
      { opcode: Op.SEND_FIRST, psn: 0, payload: full },
      { opcode: Op.SEND_LAST_IMM, psn: 1, payload: Buffer.of(7), imm: 0xf1020304 },
    );
    expect(s.cq.poll_cq()).toMatchObject([
      { status: 0, byte_len: MTU + 1, imm_data: 0xf1020304, wc_flags: WcFlags.WITH_IMM },
    ]);
    expect([...s.memory.subarray(MTU, MTU + 4)]).toEqual([7, 0xee, 0xee, 0xee]);
  });

  test('PK-3, PK-6: the MSN counts messages, and one ACK answers a batch', async () => {
    const s = await script(medium);
    expect(await s.say(write(s, 0), write(s, 1), write(s, 2))).toMatchObject([{ psn: 2, msn: 3 }]);
    const first = { opcode: Op.WRITE_FIRST, psn: 3, ...s.at(0, 3 * MTU), payload: full };
    expect(await s.say(first)).toEqual([]);
    expect(await s.say({ opcode: Op.WRITE_MIDDLE, psn: 4, payload: full, ackReq: true })).toMatchObject([
      { opcode: Op.ACK, psn: 4, msn: 3 },
    ]);
  });

  test('PK-4, CT-1: a gap draws one NAK, then silence until the expected packet', async () => {
    const s = await script(medium);
    await s.say(write(s, 0));
    expect(await s.say(write(s, 2, full, MTU))).toMatchObject([{ ...ack(1, Aeth.SEQUENCE), msn: 1 }]);
    expect(await s.say(write(s, 3), read(s, 4, 8))).toEqual([]);
    expect(s.memory[MTU]).toBe(0);
    expect(s.counted()).toEqual({ out_of_sequence_requests: 3, sequence_naks_sent: 1, drop_sequence: 2 });
    expect(await s.say(write(s, 1))).toMatchObject([ack(1, 0)]);
    expect(await s.say(write(s, 3))).toMatchObject([ack(2, Aeth.SEQUENCE)]);
  });

  test('PK-4, RT-3: an RNR NAK holds our timer, and later packets are dropped in silence', async () => {
    const s = await script(medium, { attr: { min_rnr_timer: 9 } });
    expect(await s.say(send(0))).toMatchObject([ack(0, Aeth.RNR + 9)]);
    expect(await s.say(write(s, 1))).toEqual([]);
    expect(s.counted()).toEqual({ rnr_naks_sent: 1, out_of_sequence_requests: 1, drop_sequence: 1 });
    s.receive();
    expect(await s.say(send(0), write(s, 1))).toMatchObject([ack(1, 0)]);
    expect(s.completed()).toEqual(['r0 SUCCESS']);
  });

  test('RT-3: a write with immediate meets RNR at its last packet, and resumes there or at its first', async () => {
    const s = await script(medium);
    const first = (psn) => ({ opcode: Op.WRITE_FIRST, psn, ...s.at(0, MTU + 4), payload: full });
    const last = (psn) => ({ opcode: Op.WRITE_LAST_IMM, psn, payload: pattern(4, 1), ackReq: true });
    expect(await s.say(first(0), last(1))).toMatchObject([ack(1, Aeth.RNR + 12)]);
    s.receive();
    expect(await s.say(last(1))).toMatchObject([ack(1, 0)]);
    expect(await s.say(first(2), last(3))).toMatchObject([ack(3, Aeth.RNR + 12)]);
    s.receive();
    // Linux goes back to the start of the message.
    expect(await s.say(first(2), last(3))).toMatchObject([ack(3, 0)]);
    expect(s.cq.poll_cq()).toMatchObject([{ byte_len: MTU + 4 }, { byte_len: MTU + 4 }]);
    expect(s.memory.subarray(0, MTU + 4)).toEqual(Buffer.concat([full, pattern(4, 1)]));
  });

  test('PK-5: a duplicate send or write is acknowledged again and not executed', async () => {
    const s = await script(medium);
    s.receive(2);
    await s.say(send(0), write(s, 1, full, 4096));
    s.memory.fill(0);
    for (const duplicate of [send(0), { ...write(s, 1, full, 4096), ackReq: false }]) {
      expect(await s.say(duplicate)).toMatchObject([{ ...ack(1, 1), msn: 2 }]);
    }
    expect(s.memory.some(Boolean)).toBe(false);
    expect(s.completed()).toEqual(['r0 SUCCESS']);
    expect(s.counted()).toEqual({ duplicate_requests: 2 });
  });

  test('PK-5: a duplicate read is executed again, from any MTU boundary, in any order', async () => {
    const s = await script(medium);
    await s.say(read(s, 0, 3 * MTU));
    pattern(3 * MTU).copy(s.memory);
    for (const skipped of [2, 0, 1]) {
      const again = await s.say(read(s, skipped, (3 - skipped) * MTU, skipped * MTU));
      expect(psnsOf(again)).toEqual([0, 1, 2].slice(skipped));
      expect(again[0].opcode).toBe(skipped === 2 ? Op.READ_ONLY : Op.READ_FIRST);
      expect(again.at(-1).msn).toBe(1);
      expect(payloadOf(again)).toEqual(pattern(3 * MTU).subarray(skipped * MTU));
    }
    expect(s.qp.query_qp().rq_psn).toBe(3);
  });

  test('PK-5: a duplicate read that has lost its key, grown or changed its kind draws no NAK', async () => {
    const s = await script(medium);
    await s.say(read(s, 0, MTU), write(s, 1));
    const original = read(s, 0, MTU);
    expect(await s.say(read(s, 0, MTU + 1), add(s, 0), read(s, 1, 8))).toEqual([]);
    s.mr.close();
    expect(await s.say(original)).toEqual([]);
    expect(s.counted()).toEqual({ duplicate_requests: 4, drop_sequence: 4 });
    expect(s.state()).toBe('RTS');
  });

  test('PK-5, AT-3: a duplicate atomic gets its saved result, or none once that is forgotten', async () => {
    const s = await script(medium, { attr: { max_dest_rd_atomic: 4 } });
    const total = s.device.query_device().max_qp_rd_atom + 4;
    for (let psn = 0; psn < total; psn += 4) await s.say(...[0, 1, 2, 3].map((n) => add(s, psn + n)));
    for (let psn = total - 4; psn < total; psn++) {
      expect(await s.say(add(s, psn))).toMatchObject([{ opcode: Op.ATOMIC_ACK, psn, value: BigInt(psn) }]);
    }
    expect(await s.say(add(s, 0))).toEqual([]);
    expect(s.memory.readBigUInt64LE()).toBe(BigInt(total));
  });

  test('AT-2: operands and results are big-endian on the wire', async () => {
    const s = await script(medium);
    const [old, next] = [0x0102030405060708n, 0xf1f2f3f4f5f6f7f8n];
    s.memory.writeBigUInt64LE(old);
    const swap = { opcode: Op.COMPARE_SWAP, psn: 0, ...s.at(0), compare: old, value: next };
    expect(await s.say(swap, add(s, 1, old))).toMatchObject([{ value: old }, { value: next }]);
    expect(s.memory.readBigUInt64LE()).toBe(next + old);
  });

  test('PK-6: answers leave in PSN order', async () => {
    const s = await script(medium);
    expect(await s.say(read(s, 0, MTU + 1), add(s, 2), write(s, 3), write(s, 5))).toMatchObject([
      { opcode: Op.READ_FIRST, psn: 0 },
      { opcode: Op.READ_LAST, psn: 1 },
      { opcode: Op.ATOMIC_ACK, psn: 2 },
      ack(4, Aeth.SEQUENCE),
    ]);
  });

  test('PK-7: an ACK tells how many receives are posted, rounded down', async () => {
    const s = await script(medium);
    const table = [0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024];
    const counts = new Set(table.flatMap((count) => [Math.max(0, count - 1), count]));
    for (const [psn, count] of [...counts].entries()) {
      s.receive(count - (1024 - s.qp.rq_free), 8);
      const code = table.findLastIndex((credits) => credits <= count);
      expect(await s.say(write(s, psn)), `${count} receives`).toMatchObject([ack(psn, code)]);
    }
  });

  test('PK-7: a queue pair with an SRQ gives no credit count', async () => {
    const s = await script(medium, { srq: true });
    s.receive(4);
    expect(await s.say(send(0))).toMatchObject([ack(0, Aeth.NO_CREDITS)]);
  });

  test('SR-1: messages that interleave on an SRQ each keep their own receive', async () => {
    const s = await script(medium, { srq: true });
    const destQp = s.connectedQp().qp_num;
    s.receive(2);
    await s.say(
      { opcode: Op.SEND_FIRST, psn: 0, payload: full },
      { ...send(0, pattern(5, 2)), destQp },
      { opcode: Op.SEND_LAST, psn: 1, payload: pattern(3, 1) },
    );
    expect(s.cq.poll_cq()).toMatchObject([
      { wr_id: 'r1', qp_num: destQp, byte_len: 5 },
      { wr_id: 'r0', qp_num: s.qp.qp_num, byte_len: MTU + 3 },
    ]);
    expect(s.memory.subarray(0, MTU + 3)).toEqual(Buffer.concat([full, pattern(3, 1)]));
  });

  test('WR-12: an empty write or read takes one PSN, whatever its key', async () => {
    const s = await script(medium);
    expect(await s.say({ opcode: Op.WRITE_ONLY, psn: 0 }, { opcode: Op.READ, psn: 1 })).toMatchObject([
      { opcode: Op.READ_ONLY, psn: 1, msn: 2, payload: Buffer.alloc(0) },
    ]);
  });

  const sendFirst = { opcode: Op.SEND_FIRST, payload: full };
  const writeFirst = (s, length = 2 * MTU) => ({ opcode: Op.WRITE_FIRST, ...s.at(0, length), payload: full });
  const sized = (opcode, bytes) => ({ opcode, payload: pattern(bytes) });
  const [badOpcode, badAccess] = ['QP_REQ_ERR', 'QP_ACCESS_ERR'];

  // The last packet of each is at fault. The report is an event, or the status of the receive in use.
  test.each([
    ['E-10: a reserved opcode', () => [{ opcode: Op.RESERVED }], badOpcode],
    ['E-10: an opcode past the last known', () => [sized(0x1c, 20)], badOpcode],
    ['E-10: a MIDDLE with no FIRST', () => [sized(Op.SEND_MIDDLE, MTU)], badOpcode],
    ['E-10: a LAST with no FIRST', () => [sized(Op.WRITE_LAST, 4)], badOpcode],
    ['E-10: a FIRST inside a send', () => [sendFirst, sendFirst], 'LOC_QP_OP_ERR'],
    ['E-10: the end of a write inside a send', () => [sendFirst, sized(Op.WRITE_LAST, 4)], 'LOC_QP_OP_ERR'],
    ['E-10: the end of a send inside a write', (s) => [writeFirst(s), sized(Op.SEND_LAST, 4)], badOpcode],
    ['E-10: a read inside a write', (s) => [writeFirst(s), read(s, 0, 8)], badOpcode],
    ['E-11: a misaligned atomic', (s) => [{ ...add(s, 0), ...s.at(4) }], badAccess],
    ['E-12: a short FIRST', () => [sized(Op.SEND_FIRST, MTU - 4)], badAccess],
    ['E-12: an ONLY over the MTU', () => [sized(Op.SEND_ONLY, MTU + 1)], badAccess],
    ['E-12: a short MIDDLE', () => [sendFirst, sized(Op.SEND_MIDDLE, MTU - 1)], 'LOC_LEN_ERR'],
    ['E-12, L-15: an empty LAST', () => [sendFirst, sized(Op.SEND_LAST, 0)], 'LOC_LEN_ERR'],
    ['E-12, L-15: a LAST over the MTU', () => [sendFirst, sized(Op.SEND_LAST, MTU + 4)], 'LOC_LEN_ERR'],
    ['E-12, L-15: a write shorter than declared', (s) => [writeFirst(s), sized(Op.WRITE_LAST, 4)], badAccess],
    ['E-12: a write longer than declared', (s) => [{ ...write(s, 0), length: 4 }], badAccess],
    [
      'E-12: a write that goes on past its length',
      (s) => [writeFirst(s), sized(Op.WRITE_MIDDLE, MTU)],
      badAccess,
    ],
    ['E-12: a read of more than 2^31 bytes', (s) => [read(s, 0, 2 ** 31 + 1)], badAccess],
  ])('%s is an invalid request', async (_, packetsOf, report) => {
    const s = await script(medium);
    s.receive();
    const packets = packetsOf(s).map((packet, psn) => ({ ...packet, psn }));
    expect(await s.say(...packets)).toMatchObject([ack(packets.length - 1, Aeth.INVALID)]);
    const isEvent = report.startsWith('QP_');
    expect(s.completed()).toEqual([`r0 ${isEvent ? 'WR_FLUSH_ERR' : report}`]);
    expect(s.events).toEqual(isEvent ? [report] : []);
    expect(s.memory.subarray((packets.length - 1) * MTU).some(Boolean)).toBe(false);
    expect(s.state()).toBe('ERR');
    expect(await s.say(packets.at(-1))).toEqual([]);
    expect(s.counted()).toEqual({ other_naks_sent: 1, drop_wrong_state: 1 });
  });

  test('E-11, L-15: one fetch more than max_dest_rd_atomic is refused, after the others are answered', async () => {
    const s = await script(medium, { attr: { max_dest_rd_atomic: 2 } });
    expect(psnsOf(await s.say(add(s, 0), read(s, 1, 8)))).toEqual([0, 1]);
    expect(await s.say(add(s, 2), read(s, 3, 8), add(s, 4))).toMatchObject([
      { opcode: Op.ATOMIC_ACK, psn: 2 },
      { opcode: Op.READ_ONLY, psn: 3 },
      ack(4, Aeth.INVALID),
    ]);
    expect(s.memory.readBigUInt64LE()).toBe(2n);
    expect(s.events).toEqual(['QP_ACCESS_ERR']);
  });

  test('E-11: duplicates do not count against max_dest_rd_atomic', async () => {
    const s = await script(medium, { attr: { max_dest_rd_atomic: 1 } });
    await s.say(add(s, 0));
    expect(psnsOf(await s.say(add(s, 0), add(s, 0), add(s, 1)))).toEqual([0, 0, 1]);
    expect(s.state()).toBe('RTS');
  });

  test('PK-3, E-8, E-7: a bad key and a bad receive each have their NAK', async () => {
    const keyed = await script(medium);
    const wrapping = { ...write(keyed, 1), va: 2n ** 64n - 4n };
    expect(await keyed.say(write(keyed, 0), wrapping)).toMatchObject([{ ...ack(1, Aeth.ACCESS), msn: 1 }]);
    const s = await script(medium);
    s.qp.post_recv({ wr_id: 'r0', sg_list: [s.pd.reg_mr(Buffer.alloc(8), 0).sge()] });
    expect(await s.say(send(0))).toMatchObject([ack(0, Aeth.OPERATION)]);
    expect(s.completed()).toEqual(['r0 LOC_PROT_ERR']);
  });

  test('MR-6, E-18: a region closed in mid-write takes no further packet', async () => {
    const s = await script(medium);
    await s.say({ ...writeFirst(s), psn: 0 });
    s.mr.close();
    expect(await s.say({ opcode: Op.WRITE_LAST, psn: 1, payload: full })).toMatchObject([
      ack(1, Aeth.ACCESS),
    ]);
    expect(s.memory.subarray(0, 2 * MTU)).toEqual(Buffer.concat([full, Buffer.alloc(MTU)]));
  });
});

// These need exact control of time, or more packets at once than a socket is sure to hold.
describe('a responder in the middle of a long read', () => {
  const PACKETS = 2000;
  const LONG = { bytes: PACKETS * MTU };

  /** Has the packets arrive, and stops the clock before the responder has sent all its answers. */
  function begin(s, ...packets) {
    s.peer.send(packets.map(s.toBytes));
    s.net.advance(1);
  }

  test('PK-6, E-18: it finishes the read before it refuses what came next', async () => {
    const s = await script(SIMULATOR, LONG);
    begin(s, read(s, 0, PACKETS * MTU), write(s, PACKETS), { ...write(s, PACKETS + 1), rkey: 1 });
    expect(s.state()).toBe('RTS');
    const answers = await s.heard();
    expect(psnsOf(answers)).toEqual([...Array(PACKETS).keys(), PACKETS + 1]);
    expect(answers.at(-1).syndrome).toBe(Aeth.ACCESS);
  });

  test('SR-1, E-6: a send that waits to be refused keeps its receive from other queue pairs', async () => {
    const s = await script(SIMULATOR, { ...LONG, srq: true });
    const destQp = s.connectedQp().qp_num;
    s.receive(1, 8);
    begin(s, read(s, 0, PACKETS * MTU), send(PACKETS, full), { ...send(0), destQp });
    await s.heard();
    expect(s.completed()).toEqual(['r0 LOC_LEN_ERR']);
    s.receive(1, 8);
    await s.say({ ...send(0), destQp });
    expect(s.completed()).toEqual(['r1 SUCCESS']);
  });

  test('MR-6: a region that is closed ends the read with a NAK', async () => {
    const s = await script(SIMULATOR, LONG);
    begin(s, read(s, 0, PACKETS * MTU));
    s.mr.close();
    const answers = await s.heard();
    expect(answers.length).toBeLessThan(PACKETS);
    expect(answers.at(-1)).toMatchObject(ack(answers.length - 1, Aeth.ACCESS));
    expect(s.events).toEqual(['QP_ACCESS_ERR']);
  });

  test('PK-5: if the read is a duplicate, a closed region draws no NAK', async () => {
    const s = await script(SIMULATOR, LONG);
    await s.say(read(s, 0, PACKETS * MTU));
    begin(s, read(s, 0, PACKETS * MTU));
    s.mr.close();
    expect((await s.heard()).filter(({ opcode }) => opcode === Op.ACK)).toEqual([]);
    expect(s.state()).toBe('RTS');
  });

  test('PK-5, AT-3: once PSNs have gone full circle, a duplicate atomic gets the newer result', async () => {
    const s = await script(SIMULATOR);
    const huge = s.pd.reg_mr(new ArrayBuffer(2 ** 20 * MTU), Access.REMOTE_READ);
    const readHuge = (psn, packets) => ({
      opcode: Op.READ,
      psn,
      va: huge.addr,
      rkey: huge.rkey,
      length: packets * MTU,
    });
    await s.say(add(s, 0));
    // Asking again for only the last packet of a read spares us the rest.
    for (let psn = 1; psn < 2 ** 24; psn += 2 ** 20) {
      const packets = Math.min(2 ** 20, 2 ** 24 - psn);
      await s.say(readHuge(psn, packets), readHuge(psn + packets - 1, 1));
    }
    expect(await s.say(add(s, 0))).toMatchObject([{ psn: 0, value: 1n }]);
    expect(await s.say(add(s, 0))).toMatchObject([{ psn: 0, value: 1n }]);
  });
});
