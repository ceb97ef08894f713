// What the device lets in: malformed packets, strangers, UC and UD, path migration and the counters.
import { MigState, QpState, QpType, WrOpcode } from 'soft-rdma';
import { describe, expect, test } from 'vitest';
import { Aeth, Op, pattern, UC, UD } from './codec.js';
import { MEDIA } from './media.js';
import { ack, MTU, PEER_QPN, script } from './script.js';

const full = pattern(MTU);
const write = (s, psn = 0) => ({
  opcode: Op.WRITE_ONLY,
  psn,
  ...s.at(0, 8),
  payload: pattern(8),
  ackReq: true,
});

function patched(bytes, at, value) {
  bytes[at] = value;
  return bytes;
}

async function expectNoHarm(s) {
  expect([s.memory.some(Boolean), s.completed(), s.events]).toEqual([false, [], []]);
  expect(await s.say(write(s))).toMatchObject([{ opcode: Op.ACK, psn: 0, msn: 1 }]);
}

describe.each(MEDIA)('over $name', (medium) => {
  test.each([
    ['less than a BTH', (s) => s.toBytes(write(s)).subarray(0, 8), 'drop_malformed'],
    ['a truncated RETH', (s) => s.toBytes(write(s)).subarray(0, 24), 'drop_malformed'],
    ['a length that is no multiple of 4', (s) => s.toBytes(write(s)).subarray(0, -1), 'drop_malformed'],
    [
      'padding but no payload',
      (s) => patched(s.toBytes({ opcode: Op.SEND_ONLY, psn: 0 }), 1, 0x10),
      'drop_malformed',
    ],
    ['a payload on a read request', (s) => ({ ...write(s), opcode: Op.READ }), 'drop_malformed'],
    ['an unknown header version', (s) => ({ ...write(s), version: 1 }), 'drop_malformed'],
    ['an RD opcode', (s) => ({ ...write(s), opcode: 0x4a }), 'drop_malformed'],
    ['a UC read', (s) => ({ ...write(s), opcode: UC + Op.READ }), 'drop_malformed'],
    ['a UC opcode', (s) => ({ ...write(s), opcode: UC + Op.WRITE_ONLY }), 'drop_wrong_type'],
    ['a UD opcode', (s) => ({ ...write(s), opcode: UD + Op.SEND_ONLY }), 'drop_wrong_type'],
    ['no such queue pair', (s) => ({ ...write(s), destQp: s.qp.qp_num + 1 }), 'drop_no_qp'],
    ['another P_Key', (s) => ({ ...write(s), pkey: 0x8001 }), 'drop_pkey'],
  ])('PK-9, CT-1: a packet with %s is dropped and counted once', async (_, packetOf, counter) => {
    const s = await script(medium);
    s.receive();
    expect(await s.say(packetOf(s))).toEqual([]);
    expect(s.counted()).toEqual({ [counter]: 1 });
    await expectNoHarm(s);
  });

  test('PK-9: a damaged packet fails its ICRC', async () => {
    const s = await script(medium);
    expect(await s.sayFrom(s.peer, write(s), { damaged: true })).toEqual([]);
    expect(s.counted()).toEqual({ drop_bad_icrc: 1 });
    await expectNoHarm(s);
  });

  test('the congestion bits that switches set do not matter', async () => {
    const s = await script(medium);
    expect(await s.say(patched(s.toBytes(write(s)), 4, 0xc0))).toMatchObject([{ opcode: Op.ACK, psn: 0 }]);
  });

  test('PK-9: a stranger who knows every number can neither write, acknowledge nor refuse', async () => {
    const s = await script(medium);
    const stranger = await s.socket();
    await s.post({});
    for (const packet of [
      write(s),
      write(s, 5),
      { opcode: Op.RESERVED, psn: 0 },
      ack(0),
      ack(0, Aeth.ACCESS),
    ]) {
      expect([await s.sayFrom(stranger, packet), await s.heard()]).toEqual([[], []]);
      expect(s.counted()).toEqual({ drop_wrong_source: 1 });
    }
    await expectNoHarm(s);
  });

  test.each(['RESET', 'ERR'])(
    'ST-1, ST-7: a queue pair in %s drops packets without a reply',
    async (state) => {
      const s = await script(medium);
      s.qp.modify_qp({ qp_state: QpState[state] });
      expect(await s.say(write(s))).toEqual([]);
      expect([s.counted(), s.memory[0]]).toEqual([{ drop_wrong_state: 1 }, 0]);
    },
  );

  test('CT-1: packets and 4-byte words are counted from the BTH to the ICRC', async () => {
    const s = await script(medium);
    await s.say(write(s));
    await s.post({ length: MTU + 1 });
    expect(s.counted(/^(port|unicast|multicast)_/)).toEqual({
      port_rcv_packets: 1,
      unicast_rcv_packets: 1,
      port_rcv_data: (12 + 16 + 8 + 4) / 4,
      port_xmit_packets: 3,
      unicast_xmit_packets: 3,
      port_xmit_data: (12 + 4 + 4 + (12 + MTU + 4) + (12 + 4 + 4)) / 4,
    });
  });

  describe('UC', () => {
    const packet = (opcode, psn, payload = full) => ({ opcode: UC + opcode, psn, payload });
    const message = (psn) =>
      [Op.SEND_FIRST, Op.SEND_MIDDLE, Op.SEND_LAST].map((op, n) => packet(op, psn + n));

    test('PK-2: it asks for no ACK and sends none', async () => {
      const s = await script(medium, { type: QpType.UC });
      expect(await s.post({ length: MTU + 1 })).toMatchObject([
        { opcode: UC + Op.SEND_FIRST, psn: 0, ackReq: false },
        { opcode: UC + Op.SEND_LAST, psn: 1, ackReq: false },
      ]);
      expect(s.completed()).toEqual(['0 SUCCESS']);
      expect(await s.say({ ...write(s), opcode: UC + Op.WRITE_ONLY })).toEqual([]);
      expect(s.memory.subarray(0, 8)).toEqual(pattern(8));
    });

    test.each([0, 1, 2])(
      'U-6, CT-1: without packet %i a message is abandoned, and counted once',
      async (lost) => {
        const s = await script(medium, { type: QpType.UC });
        s.receive(3);
        await s.say(...message(0), ...message(3).toSpliced(lost, 1));
        await s.say(packet(Op.SEND_ONLY, 0x654321, pattern(5, 1)));
        expect(s.cq.poll_cq()).toMatchObject([
          { wr_id: 'r0', status: 0, byte_len: 3 * MTU },
          { wr_id: 'r1', status: 0, byte_len: 5 },
        ]);
        expect(s.memory.subarray(4 * MTU, 4 * MTU + 5)).toEqual(pattern(5, 1));
        expect(s.counted()).toEqual({ drop_sequence: 1 });
      },
    );

    test('U-6: the rest of a write with a gap lands nowhere', async () => {
      const s = await script(medium, { type: QpType.UC });
      s.receive();
      await s.say({ ...packet(Op.WRITE_FIRST, 7), ...s.at(0, 3 * MTU) }, packet(Op.WRITE_LAST_IMM, 9));
      expect([s.memory.subarray(MTU).some(Boolean), s.completed(), s.state()]).toEqual([false, [], 'RTS']);
    });

    test.each([
      ['a short FIRST', [packet(Op.SEND_FIRST, 0, pattern(8)), packet(Op.SEND_LAST, 1)], 'drop_malformed'],
      ['an opcode out of place', [packet(Op.SEND_FIRST, 0), packet(Op.WRITE_LAST, 1)], 'drop_sequence'],
      ['too many bytes', message(0), 'drop_too_long'],
    ])('U-3, U-6: a message with %s is dropped, and the queue pair goes on', async (_, packets, counter) => {
      const s = await script(medium, { type: QpType.UC });
      s.receive(1, MTU);
      expect(await s.say(...packets, packet(Op.SEND_ONLY, 50))).toEqual([]);
      expect([s.completed(), s.events, s.counted()]).toEqual([['r0 SUCCESS'], [], { [counter]: 1 }]);
    });
  });

  describe('UD', () => {
    const datagram = { opcode: UD + Op.SEND_ONLY, psn: 77, qkey: 0x11111111, srcQp: 9, payload: pattern(5) };

    test('UD-1, UD-3: anyone may send, at any PSN, and the GRH leads back to them', async () => {
      const s = await script(medium, { type: QpType.UD });
      // A source port from 0xc000 up would be taken for a NIC's flow label.
      let stranger;
      do stranger = await s.socket();
      while (stranger.ah_attr.udp_port >= 0xc000);
      s.receive();
      await s.sayFrom(stranger, datagram);
      const [wc] = s.cq.poll_cq();
      expect(wc).toMatchObject({ status: 0, byte_len: 45, src_qp: 9 });
      const ah = s.pd.create_ah_from_wc(wc, s.memory.subarray(0, 40));
      await s.post({ opcode: WrOpcode.SEND, offset: 40, length: 5, ah, remote_qpn: 9, remote_qkey: 5 });
      expect(await s.heard(stranger)).toMatchObject([
        { opcode: UD + Op.SEND_ONLY, destQp: 9, qkey: 5, srcQp: s.qp.qp_num, payload: pattern(5) },
      ]);
    });

    test.each([
      ['another Q_Key', { qkey: 1 }, 'drop_qkey'],
      ['more than any MTU', { payload: pattern(4100) }, 'drop_malformed'],
      ['an RC opcode', { opcode: Op.SEND_ONLY }, 'drop_wrong_type'],
    ])('U-2, PK-9: a datagram with %s is dropped and counted', async (_, change, counter) => {
      const s = await script(medium, { type: QpType.UD });
      s.receive(1, 8192);
      await s.say({ ...datagram, ...change });
      expect([s.completed(), s.counted()]).toEqual([[], { [counter]: 1 }]);
    });
  });

  describe('path migration', () => {
    const migState = (s) => MigState[s.qp.query_qp().path_mig_state];

    async function armed() {
      const s = await script(medium);
      const alternate = await s.socket();
      s.qp.modify_qp({ alt_ah_attr: alternate.ah_attr, path_mig_state: MigState.REARM });
      expect(await s.say({ ...write(s, 0), migReq: true })).toMatchObject([{ migReq: false }]);
      expect(migState(s)).toBe('REARM');
      await s.say(write(s, 1));
      expect(migState(s)).toBe('ARMED');
      return { s, alternate };
    }

    test('PM-4: when MIGRATED, MigReq is sent and ignored on arrival', async () => {
      const s = await script(medium);
      for (const [psn, migReq] of [true, false].entries()) {
        expect(await s.say({ ...write(s, psn), migReq })).toMatchObject([{ psn, migReq: true }]);
      }
      expect([migState(s), s.events]).toEqual(['MIGRATED', []]);
    });

    test('PM-4: when ARMED, MigReq off the alternate path is dropped with PATH_MIG_ERR', async () => {
      const { s, alternate } = await armed();
      const request = { ...write(s, 2), migReq: true };
      expect(await s.say(request)).toEqual([]);
      expect(await s.sayFrom(alternate, { ...request, pkey: 0x8001 })).toEqual([]);
      expect([migState(s), s.events]).toEqual(['ARMED', ['PATH_MIG_ERR', 'PATH_MIG_ERR']]);
      expect(s.counted()).toEqual({ drop_wrong_source: 2 });
      expect(s.qp.query_qp().rq_psn).toBe(2);
    });

    test('PM-2, PM-3: MigReq over the alternate path moves the connection there', async () => {
      const { s, alternate } = await armed();
      expect(await s.sayFrom(alternate, write(s, 2))).toEqual([]);
      expect(await s.sayFrom(alternate, { ...write(s, 2), migReq: true })).toMatchObject([
        { opcode: Op.ACK, psn: 2, migReq: true, destQp: PEER_QPN },
      ]);
      expect([migState(s), s.events]).toEqual(['MIGRATED', ['PATH_MIG']]);
      expect(await s.say(write(s, 3))).toEqual([]);
    });
  });
});
