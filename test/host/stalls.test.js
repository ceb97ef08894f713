// A thread that is stopped or busy delays only what it alone can do.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { Access, QpType, WcStatus, WrOpcode } from 'soft-rdma';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../support/folder.js';
import { testPeer, testSide } from './fixtures.js';
import { block, resume, stop, untilIdle } from './inspect.js';
import { connectSides } from './peer.js';
import { at, sgeOf } from './side.js';

test.each(['host', 'udp'])('WR-17: posted sends leave by %s with no further call', async (route) => {
  const device = { address: '127.0.0.1', udp_port: 0 };
  const [side, sender] = [testSide(device), testPeer('process', { device })];
  const [ours, theirs] = await connectSides(side, sender, { route });
  for (let count = 0; count < 20; count++) side.postRecv(ours, {});
  const file = join(temporaryFolder(), 'done');
  const returned = sender.sendAndBlock(theirs, 20, file);
  expect((await side.completions(20)).map((wc) => wc.imm_data)).toEqual([...Array(20).keys()]);
  mkdirSync(file);
  await returned;
});

test('LB-6: a UD queue pair serves its other destinations while one is stopped', async () => {
  const [side, stopped] = [testSide(), testPeer('process')];
  const qp = side.createQp({ qp_type: QpType.UD, cap: { max_send_wr: 1024 } });
  const mr = side.pd.reg_mr(Buffer.alloc(8192), Access.LOCAL_WRITE);
  const to = ({ gid, qp_num, qkey }) => ({
    opcode: WrOpcode.SEND,
    sg_list: [mr.sge(0, 4096)],
    ah: side.pd.create_ah({ dgid: gid }),
    remote_qpn: qp_num,
    remote_qkey: qkey,
  });
  qp.connect(qp.endpoint());
  qp.post_recv({ wr_id: 'served', sg_list: [mr.sge()] });
  const lost = to(await stopped.addQp({ qp_type: QpType.UD }));
  await stop(stopped);
  qp.post_send([...Array(600).fill(lost), to(qp.endpoint())]);
  const completions = await side.completions(602);
  expect(completions.filter((wc) => wc.status !== WcStatus.SUCCESS)).toEqual([]);
  expect(completions.filter((wc) => wc.wr_id === 'served')).toHaveLength(1);
  const { drop_no_room, port_xmit_packets } = side.counters();
  expect(drop_no_room + port_xmit_packets).toBe(600);
});

test('a loop over a backlog of completions lets timers run after each slow step', async () => {
  const side = testSide();
  const qp = side.createQp();
  qp.connect(qp.endpoint());
  qp.post_send(Array.from({ length: 8 }, () => ({ opcode: WrOpcode.RDMA_WRITE, remote_addr: 0, rkey: 0 })));
  await side.cq.next();
  let ticks = 0;
  const timer = setInterval(() => ticks++, 1);
  for (let left = 7; left > 0; left--) {
    block(12);
    await side.cq.next();
  }
  clearInterval(timer);
  expect(ticks).toBeGreaterThanOrEqual(3);
});

test('LB-6: a UD queue pair waits for its only destination, if that pauses briefly', async () => {
  const [side, paused] = [testSide(), testPeer('process')];
  const qp = side.createQp({ qp_type: QpType.UD, cap: { max_send_wr: 1024 } });
  const { gid, qp_num, qkey } = await paused.addQp({ qp_type: QpType.UD });
  const to = { ah: side.pd.create_ah({ dgid: gid }), remote_qpn: qp_num, remote_qkey: qkey };
  qp.connect(qp.endpoint());
  const send = { opcode: WrOpcode.SEND, sg_list: [side.register(4096).sge()], ...to };
  // An earlier request that waited for another destination must not count any more.
  await stop(paused);
  const toItself = { ...send, ah: side.pd.create_ah({ dgid: qp.endpoint().gid }), remote_qpn: qp.qp_num };
  qp.post_send([...Array.from({ length: 600 }, () => send), toItself]);
  await side.completions(601);
  resume(paused);
  await untilIdle(paused);
  // On a busy machine the pause can last for the second after which dropping is right. Such a round says nothing.
  for (let isBrief = false; !isBrief;) {
    await stop(paused);
    const [startMs, before] = [performance.now(), side.counters().drop_no_room];
    qp.post_send(Array.from({ length: 600 }, () => send));
    await setTimeout(100);
    resume(paused);
    await side.completions(600);
    isBrief = performance.now() - startMs < 1000;
    if (isBrief) expect(side.counters().drop_no_room).toBe(before);
    else await untilIdle(paused);
  }
});

test.each([
  ['a long one', [8, 1024]],
  ['a great many', Array(1100).fill(8)],
])(
  'LB-5 LB-7: a WRITE needs no poll behind a short SEND and %s into the same receive',
  async (_, lengths) => {
    const [side, owner] = [testSide(), testPeer('process')];
    const cap = { max_send_wr: 2048, max_recv_wr: 2048 };
    const [ours, theirs] = await connectSides(side, owner, {}, { cap });
    const [inbox, flag] = [
      await owner.addRegion(1024, 'alloc', Access.LOCAL_WRITE),
      await owner.addRegion(8),
    ];
    await owner.postRecv(
      theirs,
      lengths.map(() => ({ sg_list: [sgeOf(inbox, 0, 1024)] })),
    );
    await stop(owner);
    const source = side.register(1024);
    const sends = lengths.map((length) => ({ opcode: WrOpcode.SEND, sg_list: [source.sge(0, length)] }));
    side.postSend(ours, [
      ...sends,
      { opcode: WrOpcode.RDMA_WRITE, sg_list: [source.sge(0, 8)], ...at(flag) },
    ]);
    const completions = await side.completions(lengths.length + 1);
    expect(completions.filter((wc) => wc.status !== WcStatus.SUCCESS)).toEqual([]);
  },
);

test('LB-7: a WRITE between the receives of unread SENDs needs no poll', async () => {
  const [side, owner] = [testSide(), testPeer('process')];
  const [ours, theirs] = await connectSides(side, owner);
  const [inbox, between] = await owner.addRegionWithin(16384, 4096, 8192);
  const source = side.register(64);
  await owner.postRecv(
    theirs,
    [0, 0, 12288].map((offset) => ({ sg_list: [sgeOf(inbox, offset, 64)] })),
  );
  await stop(owner);
  const send = { opcode: WrOpcode.SEND, sg_list: [source.sge()] };
  for (const work of [send, [send, send], { ...send, opcode: WrOpcode.RDMA_WRITE, ...at(between) }])
    side.postSend(ours, work);
  expect((await side.completions(4)).map((wc) => wc.status)).toEqual([0, 0, 0, 0]);
});
