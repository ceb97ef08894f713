// What the calls around the traffic cost. Each gives its rate.
import { startProcess } from '../harness/actors.js';
import { rateOf } from '../harness/timing.js';

// Not a static import, so that the import can be timed.
const importStart = performance.now();
const { Access, alloc, open_device, QpType } = await import('soft-rdma');
const importSeconds = (performance.now() - importStart) / 1000;

const QP_BATCH = 1000;

function openDevice(route) {
  const device = open_device(route === 'udp' ? { address: '127.0.0.1', udp_port: 0 } : {});
  const pd = device.alloc_pd();
  const cq = device.create_cq(256);
  return { pd, createQp: () => pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq }) };
}

/** Each makes the call that is repeated. */
const CALLS = {
  open_device: () => () => open_device().close(),
  create_qp() {
    const { createQp } = openDevice();
    return () => createQp().close();
  },
  reg_mr({ size, memory }) {
    const { pd } = openDevice();
    const buffer = memory === 'alloc' ? alloc(size) : Buffer.alloc(size);
    return () => pd.reg_mr(buffer, Access.LOCAL_WRITE | Access.REMOTE_WRITE).close();
  },
};

/** The far end of `connectRate`. */
export function endpoints(route) {
  const { createQp } = openDevice(route);
  return Array.from({ length: 2 * QP_BATCH }, () => createQp().endpoint());
}

/** A queue pair connects once, so one batch warms up and one is timed. */
async function connectRate({ route, cpus }) {
  const peer = route === 'self' ? undefined : startProcess('set-up', cpus[1]);
  const theirs = await (peer ? peer.call('endpoints', route) : endpoints(route));
  const { createQp } = openDevice(route);
  const qps = theirs.map(createQp);
  const attr = route === 'udp' ? { route } : {};
  let start;
  qps.forEach((qp, index) => {
    if (index === QP_BATCH) start = performance.now();
    qp.connect(theirs[index], attr);
  });
  const seconds = (performance.now() - start) / 1000;
  await peer?.stop();
  return QP_BATCH / seconds;
}

export async function measure(spec) {
  if (spec.call === 'import') return { rate: 1 / importSeconds };
  if (spec.call === 'connect') return { rate: await connectRate(spec) };
  const call = CALLS[spec.call](spec);
  const repeat = (count) => {
    for (let i = 0; i < count; i++) call();
  };
  return { rate: await rateOf(repeat, spec.timing) };
}
