import { Access, alloc, open_device, QpType } from 'soft-rdma';
import { Flow } from './flow.js';

export const ALL_RIGHTS =
  Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC;

/** A device with one CQ. Its methods take and return plain data, so that a peer's can be called from afar. */
export class Side {
  /** By key. */
  regions = new Map();
  /** By number, as are the flows. */
  qps = new Map();
  flows = new Map();
  #serving = false;

  constructor(options, device = open_device(options)) {
    this.device = device;
    this.pd = device.alloc_pd();
    this.cq = device.create_cq(4096);
  }

  /** `memory` is 'alloc' or 'ordinary'. */
  register(bytes, memory = 'alloc', access = ALL_RIGHTS) {
    return this.pd.reg_mr(memory === 'alloc' ? alloc(bytes) : Buffer.alloc(bytes), access);
  }

  createQp(init) {
    return this.pd.create_qp({ qp_type: QpType.RC, send_cq: this.cq, recv_cq: this.cq, ...init });
  }

  addRegion(bytes, memory, access) {
    const mr = this.register(bytes, memory, access);
    this.regions.set(mr.rkey, mr);
    return mr.remote();
  }

  closeRegion({ rkey }) {
    this.regions.get(rkey).close();
    this.regions.delete(rkey);
  }

  text({ rkey }, start, end) {
    return this.regions.get(rkey).buffer.toString('latin1', start, end);
  }

  addQp(init) {
    const qp = this.createQp(init);
    this.qps.set(qp.qp_num, qp);
    return qp.endpoint();
  }

  connect(number, endpoint, attr) {
    const qp = this.qps.get(number);
    qp.connect(endpoint, attr);
    return qp.route;
  }

  postSend(number, wr) {
    this.qps.get(number).post_send(wr);
  }

  postRecv(number, wr) {
    this.qps.get(number).post_recv(wr);
  }

  async completions(count) {
    const taken = [];
    while (taken.length < count) taken.push(await this.cq.next());
    return taken;
  }

  counters() {
    return this.device.counters();
  }

  addFlow(bytes) {
    const flow = new Flow(this, bytes);
    this.flows.set(flow.qp.qp_num, flow);
    return flow.offer();
  }

  connectFlow(number, offer, attr) {
    this.flows.get(number).connect(offer, attr);
  }

  /** From here on the CQ belongs to the flows. A fault that one of them finds ends the thread. */
  startFlow(number) {
    this.flows.get(number).start();
    if (!this.#serving) void this.#serve();
  }

  /** Waits for this many more completions of the flow's sends, or for one to fail. Returns its summary. */
  awaitFlow(number, completions = Infinity) {
    return this.flows.get(number).progress(completions);
  }

  endFlow(number, closeRegion) {
    const flow = this.flows.get(number);
    this.flows.delete(number);
    return flow.end(closeRegion);
  }

  close() {
    this.device.close();
  }

  async #serve() {
    this.#serving = true;
    for await (const wc of this.cq) wc.wr_id.flow.onCompletion(wc);
  }
}

/** The fields of a work request that name a peer's memory. */
export function at({ addr, rkey }, offset = 0) {
  return { remote_addr: addr + offset, rkey };
}

/** A region's `remote()`, as an entry of its owner's `sg_list`. */
export function sgeOf({ addr, rkey }, offset, length) {
  return { addr: addr + offset, length, lkey: rkey };
}
