// A simulated queue pair in a chosen state, with guarded memory, whose peer is a raw socket.
import { Access, Mtu, QpState, QpType, WcStatus, WrOpcode } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { expect } from 'vitest';
import { decode } from '../../wire/codec.js';
import { ALL_RIGHTS, MTU, PEER_MEMORY, PEER_QPN } from '../../wire/script.js';

export const AREA_BYTES = 4 * MTU;
/** What fills all memory that the peer may not read. No payload of the fuzzer's holds it. */
const SECRET = 0xa5;
const SECRETS = Buffer.alloc(4, SECRET);

/** In the order in which they lie in memory, with a guard before, between and after. */
const AREAS = {
  open: { access: ALL_RIGHTS },
  readOnly: { access: Access.REMOTE_READ },
  localOnly: { access: Access.LOCAL_WRITE, secret: true },
  foreign: { access: ALL_RIGHTS, secret: true },
  closed: { access: ALL_RIGHTS, secret: true },
  /** Receives and the answers to reads go to its middle half. */
  landing: { access: Access.LOCAL_WRITE, secret: true },
};
export const AREA_NAMES = Object.keys(AREAS);
const LANDING = { offset: MTU, length: 2 * MTU };
const startOf = (name) => (2 * AREA_NAMES.indexOf(name) + 1) * AREA_BYTES;

export class Target {
  #posted = 0;
  #memory = Buffer.alloc((2 * AREA_NAMES.length + 1) * AREA_BYTES, SECRET);
  #original;
  #pd;
  #cq;
  #srq;
  #ah;
  #socket;
  #start;

  constructor({ type, state, usesSrq, psn, depth }) {
    this.net = new Network({ seed: 1, delayUs: 1 });
    this.device = this.net.open_device();
    this.#socket = this.net.open_socket();
    this.#pd = this.device.alloc_pd();
    this.#cq = this.device.create_cq(1024);
    this.#ah = this.#pd.create_ah({ dgid: this.#socket.gid });
    this.regions = Object.fromEntries(AREA_NAMES.map((name) => [name, this.#register(name)]));
    this.#original = Buffer.from(this.#memory);
    if (usesSrq && type !== 'UC') this.#srq = this.#pd.create_srq({ max_wr: 128, max_sge: 2 });
    this.qp = this.#createQp(type, this.#srq);
    this.#start = () => this.#reach(state, psn, depth);
    this.#start();
  }

  /** Most faults end in ERR, where there is little left to find. */
  reviveIfFailed() {
    if (this.state !== 'ERR') return;
    this.#flush();
    this.qp.modify_qp({ qp_state: QpState.RESET });
    this.#start();
  }

  get state() {
    return QpState[this.qp.query_qp().qp_state];
  }

  postReceive(length) {
    if (this.state === 'RESET') return;
    const wr = { wr_id: this.#srq ? 'shared' : this.#posted++, sg_list: this.#landing(length) };
    if (this.#srq) this.#srq.post_srq_recv(wr);
    else this.qp.post_recv(wr);
  }

  postSend(name, length) {
    if (['RESET', 'INIT', 'RTR'].includes(this.state)) return;
    const isAtomic = name.startsWith('ATOMIC');
    const { addr, lkey } = this.regions.readOnly;
    this.qp.post_send({
      wr_id: this.#posted++,
      opcode: WrOpcode[name],
      sg_list:
        isAtomic || name === 'RDMA_READ' ? this.#landing(isAtomic ? 8 : length) : [{ addr, length, lkey }],
      ...PEER_MEMORY,
      compare_add: 1,
      ah: this.#ah,
      remote_qpn: PEER_QPN,
      remote_qkey: 1,
    });
  }

  /** Delivers packets in one batch. A queue pair that does not receive must neither answer nor change memory. */
  receive(packets) {
    const { state } = this;
    const before = Buffer.from(this.#memory);
    const earlier = this.wait(1);
    for (const packet of packets) this.#socket.send(this.device.query_gid(1), packet);
    const heard = this.wait(3);
    if (['RESET', 'INIT', 'ERR'].includes(state))
      expect([heard, this.#memory.equals(before), this.state]).toEqual([[], true, state]);
    return [...earlier, ...heard];
  }

  /** Gives the packets that the device has sent meanwhile, none of which may give a secret away. */
  wait(us) {
    this.net.advance(us);
    const heard = this.#socket.received.splice(0);
    expect(heard.filter((bytes) => bytes.includes(SECRETS))).toEqual([]);
    return heard.map(decode);
  }

  /** Only what was opened to the peer has changed, each request completes once, and the device still works. */
  check() {
    const unchanged = Buffer.from(this.#memory);
    for (const [from, length] of [
      [startOf('open'), AREA_BYTES],
      [startOf('landing') + LANDING.offset, LANDING.length],
    ])
      this.#original.copy(unchanged, from, from, from + length);
    expect(unchanged.findIndex((byte, at) => byte !== this.#original[at])).toBe(-1);
    expect(this.device.counters().drop_bad_icrc).toBe(0);

    this.#flush();
    const fresh = this.#createQp('RC');
    const { addr, rkey } = this.regions.open;
    fresh.connect(fresh.endpoint());
    fresh.post_send({ opcode: WrOpcode.RDMA_READ, sg_list: this.#landing(8), remote_addr: addr, rkey });
    this.wait(10);
    expect(this.#cq.poll_cq()).toMatchObject([{ status: WcStatus.SUCCESS }]);
  }

  #flush() {
    if (this.state !== 'RESET') this.qp.modify_qp({ qp_state: QpState.ERR });
    const ids = this.#cq.poll_cq(1024).map(({ wr_id }) => wr_id);
    expect(ids.filter((id) => id !== 'shared').toSorted((a, b) => a - b)).toEqual([
      ...Array(this.#posted).keys(),
    ]);
    this.#posted = 0;
  }

  #register(name) {
    const bytes = this.#memory.subarray(startOf(name), startOf(name) + AREA_BYTES);
    if (!AREAS[name].secret) bytes.fill(1);
    const mr = (name === 'foreign' ? this.device.alloc_pd() : this.#pd).reg_mr(bytes, AREAS[name].access);
    const { addr, lkey, rkey } = mr;
    if (name === 'closed') mr.close();
    return { addr, lkey, rkey };
  }

  /** Two entries, the second of which ends where the landing place does. */
  #landing(length) {
    const { addr, lkey } = this.regions.landing;
    const half = length >> 1;
    return [
      { addr: addr + LANDING.offset, length: half, lkey },
      { addr: addr + LANDING.offset + LANDING.length - (length - half), length: length - half, lkey },
    ];
  }

  #createQp(type, srq) {
    return this.#pd.create_qp({ qp_type: QpType[type], send_cq: this.#cq, recv_cq: this.#cq, srq });
  }

  #reach(state, psn, depth) {
    const { qp } = this;
    const isDatagram = qp.endpoint().qp_type === QpType.UD;
    const isReliable = qp.endpoint().qp_type === QpType.RC;
    const path = {
      ah_attr: { dgid: this.#socket.gid },
      path_mtu: Mtu.MTU_256,
      dest_qp_num: PEER_QPN,
      rq_psn: psn,
    };
    const steps = {
      INIT: { pkey_index: 0, port_num: 1, ...(isDatagram ? { qkey: 1 } : { qp_access_flags: ALL_RIGHTS }) },
      RTR: { ...(!isDatagram && path), ...(isReliable && { max_dest_rd_atomic: depth, min_rnr_timer: 1 }) },
      RTS: {
        sq_psn: psn,
        ...(isReliable && { timeout: 8, retry_cnt: 3, rnr_retry: 3, max_rd_atomic: depth }),
      },
    };
    for (const [step, attr] of Object.entries(steps)) {
      if (this.state === state) return;
      qp.modify_qp({ qp_state: QpState[step], ...attr });
    }
    if (state === 'SQE')
      this.postSend('RDMA_READ', 8); // which UC and UD lack
    else if (state !== 'RTS') {
      this.postSend('SEND', 8); // so that there is something to drain or flush
      qp.modify_qp({ qp_state: QpState[state] });
    }
    this.wait(3);
    expect(this.state).toBe(state);
  }
}
