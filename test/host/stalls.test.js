// A thread that is stopped or busy delays only what it alone can do.
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { Access, QpType, WcStatus, WrOpcode } from 'soft-rdma';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../support/folder.js';
import { testPeer, testSide } from './fixtures.js';
import { block, stop } from './inspect.js';
import { connectSides } from './peer.js';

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
  qp.post_send(Array(8).fill({ opcode: WrOpcode.RDMA_WRITE, remote_addr: 0, rkey: 0 }));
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
