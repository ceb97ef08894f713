// A peer that sends one message to each end of a measurement, and then sleeps.
import { open_device, QpType, WcStatus, WrOpcode } from 'soft-rdma';
import { failure } from '../../dist/cli/loops.js';

const device = open_device();
const pd = device.alloc_pd();
const cq = device.create_cq(8);
const qps = [0, 1].map(() => pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq }));

export const endpoints = () => qps.map((qp) => qp.endpoint());

export async function greet(theirs) {
  for (const [index, qp] of qps.entries()) {
    qp.connect(theirs[index]);
    qp.post_send({ opcode: WrOpcode.SEND, sg_list: [] });
    const wc = await cq.next();
    if (wc.status !== WcStatus.SUCCESS) throw failure(wc);
  }
}
