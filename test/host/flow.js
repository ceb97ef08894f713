import assert from 'node:assert/strict';
import { QpState, SendFlags, WcStatus, WrOpcode } from 'soft-rdma';

const DEPTH = 32;
/** A region holds the peer's counter, the old values of our own atomics, and then data. */
const RESULTS_AT = 8;
const DATA_AT = RESULTS_AT + 8 * DEPTH;
const { SEND_WITH_IMM, RDMA_WRITE, RDMA_WRITE_WITH_IMM, RDMA_READ, ATOMIC_FETCH_AND_ADD } = WrOpcode;
const OPCODES = [SEND_WITH_IMM, RDMA_WRITE, RDMA_WRITE_WITH_IMM, RDMA_READ, ATOMIC_FETCH_AND_ADD];

const below = (limit) => Math.floor(Math.random() * limit);
/** Mostly `alloc` memory, so that runs of direct requests alternate with packets. */
const pickRegion = () => (below(8) === 0 ? 1 : 0);

/**
 * One RC queue pair under endless random traffic in both directions. It throws as soon as a completion, a message
 * or an atomic is lost, doubled or out of order.
 */
export class Flow {
  #bytes;
  #regions;
  #remotes;
  #sends = [];
  #receives = [];
  #posted = 0;
  #messagesSent = 0;
  #added = [0, 0];
  #ending = false;
  #check = () => {};
  #summary = { route: undefined, sends: 0, receives: 0, failure: undefined };

  /** `bytes` is the size of the longest message. */
  constructor(side, bytes = 1 << 17) {
    this.#bytes = bytes;
    this.#regions = ['alloc', 'ordinary'].map((memory) => side.register(DATA_AT + bytes, memory));
    this.qp = side.createQp({ cap: { max_send_wr: DEPTH, max_recv_wr: DEPTH } });
  }

  offer() {
    return { endpoint: this.qp.endpoint(), remotes: this.#regions.map((mr) => mr.remote()) };
  }

  connect({ endpoint, remotes }, attr) {
    this.#remotes = remotes;
    this.qp.connect(endpoint, attr);
    this.#summary.route = this.qp.route;
  }

  start() {
    this.#refill();
  }

  progress(completions) {
    const goal = this.#summary.sends + completions;
    return this.#until(() => this.#summary.sends >= goal || this.#summary.failure !== undefined);
  }

  /** Flushes the queue pair, waits for every completion that is owed, and closes it. */
  async end(closeRegion = (mr) => mr.close()) {
    this.#ending = true;
    this.qp.modify_qp({ qp_state: QpState.ERR });
    await this.#until(() => this.#receives.length === 0 && !this.#sends.some((id) => id.signaled));
    // Unsignaled requests that were flushed may still be in the CQ, and a doubled completion would be too.
    await new Promise(setImmediate);
    this.qp.close();
    for (const mr of this.#regions) await closeRegion(mr);
    return this.#summary;
  }

  onCompletion(wc) {
    if (wc.wr_id.isReceive) this.#onReceive(wc);
    else this.#onSend(wc);
    if (!this.#ending && this.#summary.failure === undefined) this.#refill();
    this.#check();
  }

  #until(condition) {
    return new Promise((resolve) => {
      this.#check = () => condition() && resolve({ ...this.#summary });
      this.#check();
    });
  }

  #onReceive(wc) {
    assert(wc.wr_id === this.#receives.shift(), 'a receive was lost, doubled or out of order');
    if (wc.status !== WcStatus.SUCCESS) assert.equal(wc.status, WcStatus.WR_FLUSH_ERR, wc.reason);
    else assert.equal(wc.imm_data, this.#summary.receives++, 'a message was lost or doubled');
  }

  #onSend({ wr_id: id, status, reason }) {
    const summary = this.#summary;
    const skipped = this.#sends.indexOf(id);
    assert(skipped >= 0, 'a send completed twice, or out of order');
    assert(!this.#sends.splice(0, skipped + 1).some((old) => old.signaled && old !== id), 'a send was lost');
    if (summary.failure !== undefined) assert.deepEqual([status, skipped], [WcStatus.WR_FLUSH_ERR, 0]);
    else if (status !== WcStatus.SUCCESS) summary.failure = { status, reason };
    else {
      assert(id.signaled, 'an unsignaled send completed');
      summary.sends++;
      if (id.old === undefined) return;
      assert.equal(
        this.#regions[0].buffer.readUIntLE(id.resultAt, 6),
        id.old,
        'an atomic ran twice, or never',
      );
    }
  }

  #refill() {
    const { qp } = this;
    while (qp.rq_free > 0) {
      const id = { flow: this, isReceive: true };
      this.#receives.push(id);
      qp.post_recv({ wr_id: id, sg_list: [this.#regions[pickRegion()].sge(DATA_AT)] });
    }
    while (qp.sq_free > 0) qp.post_send(Array.from({ length: 1 + below(qp.sq_free) }, () => this.#request()));
  }

  #request() {
    const number = this.#posted++;
    const opcode = OPCODES[below(OPCODES.length)];
    const target = pickRegion();
    const { addr, rkey } = this.#remotes[target];
    const id = { flow: this, signaled: number % 8 === 0 || below(2) === 0 };
    const wr = { wr_id: id, opcode, rkey, send_flags: id.signaled ? SendFlags.SIGNALED : 0 };
    this.#sends.push(id);
    if (opcode === ATOMIC_FETCH_AND_ADD) {
      Object.assign(id, { old: this.#added[target]++, resultAt: RESULTS_AT + 8 * (number % DEPTH) });
      return { ...wr, remote_addr: addr, compare_add: 1, sg_list: [this.#regions[0].sge(id.resultAt, 8)] };
    }
    if (opcode === SEND_WITH_IMM || opcode === RDMA_WRITE_WITH_IMM) wr.imm_data = this.#messagesSent++;
    const length = Math.floor(this.#bytes ** Math.random()) - 1;
    return {
      ...wr,
      remote_addr: addr + DATA_AT,
      sg_list: [this.#regions[pickRegion()].sge(DATA_AT, length)],
    };
  }
}
