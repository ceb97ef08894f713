import { QpType, WrOpcode } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { onTestFinished } from 'vitest';
import { ALL_RIGHTS } from '../support/region.js';

export function network(options) {
  const net = new Network({ seed: 7, ...options });
  onTestFinished(() => net.close());
  return net;
}

/** Connects two devices. Each end's `write` writes the start of its memory to the other's. */
export function connect(devices, { type = QpType.RC, attr } = {}) {
  const ends = devices.map((device) => {
    const pd = device.alloc_pd();
    const cq = device.create_cq(4096);
    const mr = pd.reg_mr(Buffer.alloc(1 << 16), ALL_RIGHTS);
    const qp = pd.create_qp({ qp_type: type, send_cq: cq, recv_cq: cq, cap: { max_send_wr: 4096 } });
    return { device, cq, mr, qp };
  });
  for (const [end, peer] of [ends, ends.toReversed()]) {
    end.qp.connect(peer.qp.endpoint(), attr);
    const target = { remote_addr: peer.mr.addr, rkey: peer.mr.rkey };
    end.write = (bytes = 8) =>
      end.qp.post_send({ opcode: WrOpcode.RDMA_WRITE, sg_list: [end.mr.sge(0, bytes)], ...target });
  }
  return ends;
}

export function pair(options, connection) {
  const net = network(options);
  const [a, b] = connect([net.open_device(), net.open_device()], connection);
  return { net, a, b };
}
