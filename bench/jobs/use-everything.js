// Uses every opcode, queue-pair type and route in this thread, as requester and as responder, so that the
// library's call sites have seen every shape before a measurement begins.
import {
  Access,
  alloc,
  inc_rkey,
  MwType,
  open_device,
  QpType,
  SendFlags,
  WcStatus,
  WrOpcode,
} from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { startThread } from '../harness/actors.js';
import { failure } from '../../dist/cli/loops.js';
import { isAtomic, takesReceive } from './operations.js';

const REPEATS = 6;
const RECEIVES = 256;
const BYTES = 8192;
const RIGHTS =
  Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC | Access.MW_BIND;

const SENDS = ['SEND', 'SEND_WITH_IMM'];
const WRITES = ['RDMA_WRITE', 'RDMA_WRITE_WITH_IMM'];
const ATOMICS = Object.keys(WrOpcode).filter(isAtomic);
const OPS = { UD: SENDS, UC: [...SENDS, ...WRITES], RC: [...SENDS, ...WRITES, 'RDMA_READ', ...ATOMICS] };

const KINDS = [
  { type: 'RC', shared: true },
  { type: 'RC', shared: false, hasSrq: true },
  { type: 'UC', shared: true },
  { type: 'UD', shared: false },
];

class End {
  constructor(device, { type, shared, hasSrq }) {
    this.type = type;
    const pd = (this.pd = device.alloc_pd());
    [this.sent, this.received] = [device.create_cq(16), device.create_cq(RECEIVES)];
    this.srq = hasSrq ? pd.create_srq({ max_wr: RECEIVES, max_sge: 1 }) : undefined;
    const cap = { max_recv_wr: RECEIVES };
    const queues = { send_cq: this.sent, recv_cq: this.received, srq: this.srq };
    this.qp = pd.create_qp({ qp_type: QpType[type], ...queues, cap });
    this.mr = pd.reg_mr(shared ? alloc(BYTES) : Buffer.alloc(BYTES), RIGHTS);
    this.fastMrs = type === 'RC' ? Array.from({ length: REPEATS }, () => pd.alloc_mr(1)) : [];
  }

  card() {
    const keys = this.fastMrs.map(({ rkey }) => inc_rkey(rkey));
    return { endpoint: this.qp.endpoint(), memory: this.mr.remote(), keys };
  }

  async connect(card, route) {
    const { endpoint } = (this.peer = card);
    this.qp.connect(endpoint, route === 'udp' ? { route } : {});
    if (this.qp.route !== route) throw new Error(`the route is ${this.qp.route}, not ${route}`);
    const { gid, address, udp_port } = endpoint;
    const onNetwork = route === 'udp' || route === 'sim';
    if (this.type === 'UD')
      this.ah = this.pd.create_ah(onNetwork ? { dgid: address, udp_port } : { dgid: gid });
    for (let wr_id = 0; wr_id < RECEIVES; wr_id++) {
      const receive = { wr_id, sg_list: [this.mr.sge()] };
      if (this.srq) this.srq.post_srq_recv(receive);
      else this.qp.post_recv(wr_id % 2 === 0 ? receive : [receive]);
    }
    for (const mr of this.fastMrs) {
      const [key, segments] = [inc_rkey(mr.rkey), [Buffer.alloc(64)]];
      await this.#run({ opcode: WrOpcode.REG_MR, mr, segments, key, access: Access.LOCAL_WRITE });
    }
  }

  async work() {
    for (let repeat = 0; repeat < REPEATS; repeat++) {
      for (const op of OPS[this.type]) {
        const sizes = isAtomic(op) ? [8] : [64, this.type === 'UD' ? 900 : 5000];
        for (const size of sizes) {
          const request = this.#request(op, size);
          await this.#run(request);
          await this.#run([request, request]);
        }
      }
      await this.#run({ ...this.#request('SEND', 64), send_flags: SendFlags.SIGNALED | SendFlags.INLINE });
      if (this.type === 'RC') await this.#invalidate(this.peer.keys[repeat]);
    }
  }

  finish() {
    const taken = [];
    this.received.poll_into(taken, RECEIVES / 2);
    const failed = [...taken, ...this.received.poll_cq()].find((wc) => wc.status !== WcStatus.SUCCESS);
    if (failed) throw failure(failed);
  }

  #request(op, size) {
    const { endpoint, memory } = this.peer;
    return Object.assign(
      { opcode: WrOpcode[op], sg_list: [this.mr.sge(0, size)] },
      !op.startsWith('SEND') && { remote_addr: memory.addr, rkey: memory.rkey },
      takesReceive(op) && op.endsWith('IMM') && { imm_data: size },
      isAtomic(op) && op !== 'ATOMIC_WRITE' && { compare_add: 1, swap: 2n },
      this.ah && { ah: this.ah, remote_qpn: endpoint.qp_num, remote_qkey: endpoint.qkey },
    );
  }

  async #invalidate(theirKey) {
    const { mr } = this;
    const mw = this.pd.alloc_mw(MwType.TYPE_2);
    const rkey = inc_rkey(mw.rkey);
    const range = { mr, addr: mr.addr, length: mr.length, mw_access_flags: Access.REMOTE_READ };
    await this.#run({ opcode: WrOpcode.BIND_MW, mw, rkey, ...range });
    await this.#run({ opcode: WrOpcode.LOCAL_INV, invalidate_rkey: rkey });
    await this.#run({ ...this.#request('SEND_WITH_INV', 64), invalidate_rkey: theirKey });
  }

  async #run(work) {
    this.qp.post_send(work);
    for (let left = [work].flat().length; left > 0; left--) {
      const wc = await this.sent.next();
      if (wc.status !== WcStatus.SUCCESS) throw failure(wc);
    }
  }
}

// The far end of the host route, in a Worker.
let farDevice;
let farEnd;
export const open = (kind) => (farEnd = new End((farDevice ??= open_device()), kind)).card();
export const invoke = (method, ...args) => farEnd[method](...args);

function endsOn(device) {
  let end;
  return {
    open: (kind) => (end = new End(device, kind)).card(),
    invoke: (method, ...args) => end[method](...args),
  };
}

async function useRoute(route, ends) {
  for (const kind of KINDS) {
    const cards = await Promise.all(ends.map((end) => end.open(kind)));
    for (const [index, end] of ends.entries()) await end.invoke('connect', cards[1 - index], route);
    for (const step of ['work', 'finish']) for (const end of ends) await end.invoke(step);
  }
}

export async function useEverything(cpu) {
  const worker = startThread('use-everything', cpu);
  const device = open_device();
  const onUdp = [0, 1].map(() => open_device({ address: '127.0.0.1', udp_port: 0 }));
  const network = new Network({ seed: 1 });
  try {
    await useRoute('self', [endsOn(device), endsOn(device)]);
    await useRoute('udp', onUdp.map(endsOn));
    await network.run(() => useRoute('sim', [network.open_device(), network.open_device()].map(endsOn)));
    const far = {
      open: (kind) => worker.call('open', kind),
      invoke: (...args) => worker.call('invoke', ...args),
    };
    await useRoute('host', [endsOn(device), far]);
  } finally {
    await worker.stop();
    for (const opened of [device, ...onUdp, network]) opened.close();
  }
}
