// Lists of alike requests are checked together, so the edges of such a list get tests of their own.
import fc from 'fast-check';
import { Access, alloc, Mtu, open_device, QpState, QpType, SendFlags, WrOpcode } from 'soft-rdma';
import { expect, onTestFinished, test } from 'vitest';
import { fuzzOptions, fuzzTimeout } from '../fuzz/options.js';
import { everywhere, noise, outcomes, range } from '../support/index.js';

const CAP = { max_send_wr: 200, max_recv_wr: 200 };

everywhere(
  'WR-6 WR-11 a long list moves each piece, and completes those that are signaled',
  async ({ pair }) => {
    const { a, b } = pair({ cap: CAP });
    const pieces = range(90).map((n) => ({
      wr_id: n,
      offset: 3 * n,
      at: 40 * (89 - n),
      length: 1 + (n % 40),
    }));
    const signals = (n) => n % 30 === 29;
    a.qp.post_send(
      pieces.map((piece, n) =>
        a.wr('RDMA_WRITE', { ...piece, send_flags: signals(n) ? SendFlags.SIGNALED : 0 }),
      ),
    );
    expect(outcomes(await a.sent(3))).toEqual(['29 SUCCESS', '59 SUCCESS', '89 SUCCESS']);
    expect(a.qp.sq_free).toBe(CAP.max_send_wr);
    expect(b.mem).toHold(...pieces.map(({ at, offset, length }) => [at, a.mem.read(offset, length)]));
  },
);

everywhere(
  'WR-11 RT-3 a list of sends takes the receives that there are, and waits for the rest',
  async ({ pair }) => {
    const { a, b } = pair({ cap: CAP });
    const lengths = range(40).map((n) => 1 + (n >> 3));
    const receive = (n) => b.receive(n, b.mem.sge(8 * n, 8));
    range(25).forEach(receive);
    a.qp.post_send(lengths.map((length, n) => a.wr('SEND', { wr_id: n, offset: n, length })));
    const early = await b.received(25);
    range(40).slice(25).forEach(receive);
    const received = [...early, ...(await b.received(15))];
    expect(received.map((wc) => [wc.wr_id, wc.byte_len])).toEqual(lengths.map((length, n) => [n, length]));
    expect(outcomes(await a.sent(40))).toEqual(range(40).map((n) => `${n} SUCCESS`));
    expect(b.mem).toHold(...lengths.map((length, n) => [8 * n, a.mem.read(n, length)]));
  },
);

everywhere(
  'MR-3 E-18 one request out of bounds fails in its turn, after those ahead of it',
  async ({ pair }) => {
    const { a, b } = pair();
    const places = [0, 64, b.mem.length - 63, 128];
    a.qp.post_send(places.map((at, n) => a.wr('RDMA_WRITE', { wr_id: n, at })));
    expect(outcomes(await a.sent(4))).toEqual([
      '0 SUCCESS',
      '1 SUCCESS',
      '2 REM_ACCESS_ERR',
      '3 WR_FLUSH_ERR',
    ]);
    expect(b.mem).toHold([0, a.mem.read(0, 64)], [64, a.mem.read(0, 64)]);
  },
);

test('CQ-1 CQ-3 QP-5 WR-7 the completions of a list survive partial polls, a resize and the close of another QP', () => {
  const device = open_device();
  onTestFinished(() => device.close());
  const pd = device.alloc_pd();
  const cq = device.create_cq(32);
  const mr = pd.reg_mr(alloc(64), Access.LOCAL_WRITE | Access.REMOTE_WRITE);
  const [kept, closed] = [0, 1].map(() => pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq }));
  for (const qp of [kept, closed]) qp.connect(qp.endpoint());
  const write = {
    opcode: WrOpcode.RDMA_WRITE,
    sg_list: [mr.sge(0, 8)],
    remote_addr: mr.addr + 8,
    rkey: mr.rkey,
  };
  const post = (qp, first) => qp.post_send(range(7).map((n) => ({ ...write, wr_id: first + n })));
  const polled = [];
  // Enough rounds for a list to lie across the end of the ring.
  for (let first = 0; first < 280; first += 14) {
    post(kept, first);
    post(closed, -7);
    post(kept, first + 7);
    polled.push(...cq.poll_cq(3));
    if (first % 70 === 56) cq.resize_cq(32 + (first % 3));
    polled.push(...cq.poll_cq(2));
    expect(kept.sq_free).toBe(kept.cap.max_send_wr - 9);
    closed.modify_qp({ qp_state: QpState.RESET });
    closed.connect(closed.endpoint());
    polled.push(...cq.poll_cq());
  }
  expect(polled.map((wc) => [wc.wr_id, wc.qp_num])).toEqual(range(280).map((n) => [n, kept.qp_num]));
});

const BYTES = 3000;
const SHORT_PACKETS = { sq_psn: 0, rq_psn: 0, path_mtu: Mtu.MTU_256 };
const place = fc.oneof(
  { weight: 30, arbitrary: fc.nat(BYTES - 700) },
  fc.constantFrom(-1, 0.5, BYTES - 3, 2 ** 32, NaN),
);
const piece = fc.record({
  offset: place,
  at: place,
  length: fc.oneof(fc.nat(700), fc.constant(300)),
  signaled: fc.nat(3).map(Boolean),
});
const opcode = fc.constantFrom(
  ...['SEND', 'SEND_WITH_IMM', 'RDMA_WRITE', 'RDMA_WRITE_WITH_IMM', 'RDMA_READ'].map(
    (name) => WrOpcode[name],
  ),
);
const runs = fc.array(fc.record({ opcode, pieces: fc.array(piece, { maxLength: 8 }) }), { maxLength: 4 });
const receives = fc.array(
  fc.record({ at: fc.nat(BYTES - 700), length: fc.integer({ min: 600, max: 720 }) }),
  { maxLength: 20 },
);

/** With `padding`, no request is like another, since only single entries are taken together. */
function play(type, list, posted, padding) {
  const device = open_device();
  const pd = device.alloc_pd();
  const access = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ;
  const [near, far] = [1, 2].map((seed) => {
    const cq = device.create_cq(64);
    const mr = pd.reg_mr(alloc(BYTES).fill(noise(BYTES, seed)), access, { iova: 2 ** 32 - 1000 });
    return { cq, mr, qp: pd.create_qp({ qp_type: type, send_cq: cq, recv_cq: cq }) };
  });
  near.qp.connect(far.qp.endpoint(), { ...SHORT_PACKETS, rnr_retry: 0 });
  far.qp.connect(near.qp.endpoint(), SHORT_PACKETS);
  far.qp.post_recv(posted.map(({ at, length }, n) => ({ wr_id: n, sg_list: [far.mr.sge(at, length)] })));
  const requests = list.flatMap((run) => run.pieces.map((each) => ({ ...each, opcode: run.opcode })));
  let refused;
  try {
    near.qp.post_send(
      requests.map((request, n) => ({
        wr_id: n,
        opcode: request.opcode,
        send_flags: request.signaled ? SendFlags.SIGNALED : 0,
        sg_list: [
          { addr: near.mr.addr + request.offset, length: request.length, lkey: near.mr.lkey },
          ...padding,
        ],
        remote_addr: far.mr.addr + request.at,
        rkey: far.mr.rkey,
        imm_data: 2 ** 32 - 1 - n,
      })),
    );
  } catch (error) {
    refused = error.bad_wr;
  }
  const sides = [near, far].map(({ cq, mr, qp }) => {
    const completions = cq
      .poll_cq()
      .map(({ wr_id, status, opcode: kind, byte_len, imm_data }) => [
        wr_id,
        status,
        kind,
        byte_len,
        imm_data,
      ]);
    const { qp_state, sq_psn, rq_psn } = qp.query_qp();
    return {
      completions,
      memory: mr.buffer.toString('hex'),
      qp_state,
      sq_psn,
      rq_psn,
      free: [qp.sq_free, qp.rq_free],
    };
  });
  device.close();
  return { refused, sides };
}

test('WR-1 requests taken together end just as they would one by one', fuzzTimeout, () => {
  const property = fc.property(
    fc.constantFrom(QpType.RC, QpType.UC),
    runs,
    receives,
    (type, list, posted) => {
      expect(play(type, list, posted, [])).toEqual(
        play(type, list, posted, [{ addr: 0, length: 0, lkey: 0 }]),
      );
    },
  );
  fc.assert(property, fuzzOptions(500));
});
