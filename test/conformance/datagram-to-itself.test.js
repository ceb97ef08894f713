import { open_device, QpState, QpType, WcStatus, WrOpcode } from 'soft-rdma';
import { expect, onTestFinished, test } from 'vitest';

test('U-4: a UD queue pair that sends into a bad receive of its own completes each request once', () => {
  const device = open_device();
  onTestFinished(() => device.close());
  const pd = device.alloc_pd();
  const cq = device.create_cq(8);
  const qp = pd.create_qp({ qp_type: QpType.UD, send_cq: cq, recv_cq: cq });
  const endpoint = qp.endpoint();
  qp.connect(endpoint);
  const readOnly = pd.reg_mr(Buffer.alloc(64));
  qp.post_recv({ wr_id: 'receive', sg_list: [readOnly.sge()] });
  const to = { ah: pd.create_ah({ dgid: endpoint.gid }), remote_qpn: qp.qp_num, remote_qkey: endpoint.qkey };
  qp.post_send(['first', 'second'].map((wr_id) => ({ wr_id, opcode: WrOpcode.SEND, ...to })));

  expect(cq.poll_cq().map(({ wr_id, status }) => [wr_id, status])).toEqual([
    ['receive', WcStatus.LOC_PROT_ERR],
    ['first', WcStatus.WR_FLUSH_ERR],
    ['second', WcStatus.WR_FLUSH_ERR],
  ]);
  expect(qp.query_qp().qp_state).toBe(QpState.ERR);
});
