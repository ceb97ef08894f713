import { Mtu, QpState, QpType, WcOpcode, WcStatus, WrOpcode } from 'soft-rdma';
import { expect } from 'vitest';
import { REMOTE_RIGHTS } from './region.js';

export const QKEY = 0x11111111;
export const IMM = 0xfedcba98;

/** A completion with names for its status and opcode. Checks that it has a reason exactly if it failed. */
export function named(wc) {
  const status = WcStatus[wc.status];
  expect(wc.reason, `the reason of ${status}`).toEqual(
    status === 'SUCCESS' ? undefined : expect.stringMatching(/\w \w/),
  );
  return { ...wc, status, opcode: WcOpcode[wc.opcode] };
}

/** Waits for completions. */
export async function take(cq, count = 1) {
  const completions = [];
  while (completions.length < count) completions.push(named(await cq.next()));
  return completions;
}

/** One end of a connection: a queue pair, its two CQs, and a region `mem` with every right. */
export class Side {
  #attr;
  #ah;

  constructor(host, { type = 'RC', pd = host.pd, sendCq, recvCq, srq, cap, sq_sig_all, attr, mem } = {}) {
    this.host = host;
    this.device = host.device;
    this.type = type;
    this.pd = pd;
    this.sendCq = sendCq ?? host.device.create_cq(256);
    this.recvCq = recvCq ?? host.device.create_cq(256);
    this.qp = pd.create_qp({
      qp_type: QpType[type],
      send_cq: this.sendCq,
      recv_cq: this.recvCq,
      srq,
      cap,
      sq_sig_all,
    });
    this.mem = host.region({ pd, ...mem });
    this.endpoint = this.qp.endpoint();
    this.qp_num = this.endpoint.qp_num;
    this.#attr = attr;
  }

  get state() {
    return QpState[this.qp.query_qp().qp_state];
  }

  /** The names of this queue pair's events so far. */
  get events() {
    return this.host.eventsOf(this.qp);
  }

  /** A handle for the peer's device. */
  get ah() {
    return (this.#ah ??= this.pd.create_ah(this.peer.host.path()));
  }

  event(name) {
    return this.host.event(name, this.qp);
  }

  moveTo(state, attr) {
    this.qp.modify_qp({ qp_state: QpState[state], ...attr });
  }

  /** Goes to RTS by `connect`. */
  connect(attr = this.#attr) {
    const { route } = this.host.world.route;
    this.qp.connect(this.peer.endpoint, { ...(route === 'udp' && { route }), ...attr });
    expect(this.qp.route).toBe(route);
  }

  /** Goes from RESET to INIT, RTR or RTS by `modify_qp`. */
  climbTo(state) {
    const steps = ['INIT', 'RTR', 'RTS'];
    for (const step of steps.slice(0, steps.indexOf(state) + 1)) this.moveTo(step, this.requiredFor(step));
  }

  /** The attributes that the step up to INIT, RTR or RTS needs. */
  requiredFor(step) {
    const { type, peer } = this;
    const reliable = type === 'RC';
    const required = {
      INIT: () => ({
        pkey_index: 0,
        port_num: 1,
        ...(type === 'UD' ? { qkey: QKEY } : { qp_access_flags: REMOTE_RIGHTS }),
      }),
      RTR: () => ({
        ...(type !== 'UD' && {
          ah_attr: peer.host.path(),
          path_mtu: Mtu.MTU_4096,
          dest_qp_num: peer.qp_num,
          rq_psn: peer.endpoint.psn,
        }),
        ...(reliable && { max_dest_rd_atomic: 16, min_rnr_timer: 12 }),
      }),
      RTS: () => ({
        sq_psn: this.endpoint.psn,
        ...(reliable && { timeout: 18, retry_cnt: 7, rnr_retry: 7, max_rd_atomic: 16 }),
      }),
    }[step]();
    for (const key of Object.keys(required)) required[key] = this.#attr?.[key] ?? required[key];
    return required;
  }

  /**
   * A valid work request between `length` bytes at `offset` of this side's `mem` and those at `at` of the peer's.
   * Other fields replace those of the request.
   */
  wr(opcode, { length = opcode.startsWith('ATOMIC') ? 8 : 64, offset = 0, at = 0, ...fields } = {}) {
    return {
      wr_id: opcode,
      opcode: WrOpcode[opcode],
      ...(/^(SEND|RDMA|ATOMIC)/.test(opcode) && { sg_list: [this.mem.sge(offset, length)] }),
      ...(/^(RDMA|ATOMIC)/.test(opcode) && this.peer.mem.target(at)),
      ...(opcode === 'BIND_MW' && { mr: this.mem.mr, addr: this.mem.addr + offset, length }),
      ...(opcode.endsWith('IMM') && { imm_data: IMM }),
      ...(opcode.endsWith('INV') && { invalidate_rkey: 0 }),
      ...(opcode.startsWith('ATOMIC') && { compare_add: 1n }),
      ...(opcode.endsWith('SWP') && { swap: 2n }),
      ...(this.type === 'UD' && { ah: this.ah, remote_qpn: this.peer.qp_num, remote_qkey: QKEY }),
      ...fields,
    };
  }

  post(opcode, fields) {
    this.qp.post_send(this.wr(opcode, fields));
  }

  /** Posts a request and waits for the next send completion. */
  async perform(opcode, fields) {
    this.post(opcode, fields);
    const [wc] = await this.sent();
    return wc;
  }

  /** Like `perform`, for just the status. */
  async status(opcode, fields) {
    return (await this.perform(opcode, fields)).status;
  }

  /** Posts a receive, by default into all of `mem`. */
  receive(wr_id = 'recv', ...sg_list) {
    this.qp.post_recv({ wr_id, sg_list: sg_list.length > 0 ? sg_list : [this.mem.sge()] });
  }

  /** Posts a SEND that finds no receive, and waits until it is held up by that. All behind it waits too. */
  async stall(fields) {
    const before = this.device.counters().rnr_naks_received;
    this.post('SEND', { wr_id: 'stalled', length: 0, ...fields });
    await this.host.counted('rnr_naks_received', before + 1);
  }

  sent(count) {
    return take(this.sendCq, count);
  }

  received(count) {
    return take(this.recvCq, count);
  }

  /** Every completion that has arrived once things have gone quiet, those of sends first. */
  async leftovers() {
    await this.host.world.quiet();
    return [...this.sendCq.poll_cq(256), ...this.recvCq.poll_cq(256)].map(named);
  }
}
