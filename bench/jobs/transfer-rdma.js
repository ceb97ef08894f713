// A long transfer by 1 MiB WRITEs. Both ends wait on the event loop, as those of transfer-tcp.js do.
import { Access, open_device, QpType, WcStatus, WrOpcode } from 'soft-rdma';
import { depthFor, MiB, patternPieces } from '../harness/workload.js';
import { failure } from '../../dist/cli/loops.js';
import { landingArea } from './transfer-landing.js';

export { check } from './transfer-landing.js';

const DEPTH = depthFor(MiB);
let device, pd, cq, qp;

export function open(address) {
  device = open_device({ address, udp_port: 0 });
  pd = device.alloc_pd();
  cq = device.create_cq(DEPTH);
}

export function offer() {
  qp = pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq });
  return qp.endpoint();
}

export function accept(theirs, bytes) {
  const endpoint = offer();
  qp.connect(theirs, { route: 'udp' });
  return {
    endpoint,
    memory: pd.reg_mr(landingArea(bytes), Access.LOCAL_WRITE | Access.REMOTE_WRITE).remote(),
  };
}

export async function send(bytes, { endpoint, memory }) {
  qp.connect(endpoint, { route: 'udp' });
  const { source, offsetOf } = patternPieces(MiB);
  const mr = pd.reg_mr(source, 0);
  const count = bytes / MiB;
  const start = performance.now();
  for (let posted = 0, done = 0; done < count; done++) {
    for (; posted < Math.min(count, done + DEPTH); posted++) {
      const target = { remote_addr: memory.addr + posted * MiB, rkey: memory.rkey };
      qp.post_send({ opcode: WrOpcode.RDMA_WRITE, sg_list: [mr.sge(offsetOf(posted), MiB)], ...target });
    }
    const wc = await cq.next();
    if (wc.status !== WcStatus.SUCCESS) throw failure(wc);
  }
  const { resent_packets, port_xmit_packets } = device.counters();
  return { seconds: (performance.now() - start) / 1000, resent: resent_packets / port_xmit_packets };
}
