import { Access, inc_rkey, MwType, SendFlags, WcStatus, WrOpcode } from 'soft-rdma';
import { ALL_RIGHTS, REMOTE_RIGHTS, wrongTag } from '../support/region.js';
import { MAX_LIST } from './program.js';
import { COUNTER, REGION_BYTES, SWITCH } from './requests.js';

const keyFor = (piece, key) => (piece.wrongKey ? wrongTag(key) : key);

function entries(regions, pieces) {
  return pieces.map((piece) => {
    const region = regions[piece.region];
    return { ...region.sge(piece.offset, piece.length), lkey: keyFor(piece, region.lkey) };
  });
}

/** One side of a program: turns its requests into work requests, and records what comes of them. */
export class Player {
  sent = [];
  received = [];
  #keys;
  #srq;
  #requests = 0;
  #receives = 0;

  /** `kinds` are the two kinds of memory, and `keys` those of both sides' grants, by id. */
  constructor(side, srq, kinds, keys) {
    this.side = side;
    this.#srq = srq;
    this.#keys = keys;
    const regions = () => kinds.map((kind) => side.host.region({ size: REGION_BYTES, kind }));
    this.own = regions();
    this.lent = regions();
    // Small SENDs travel in their record only to regions without remote rights, so every other receive has such a key.
    this.inboxes = this.lent.map((region) => {
      const { addr, rkey: lkey } = side.pd.reg_mr(region.buffer, Access.LOCAL_WRITE).remote();
      return { lkey, sge: (offset, length) => ({ addr: addr + offset, length }) };
    });
    for (const { region, offset } of [COUNTER, SWITCH]) this.lent[region].store(offset, 0n);
  }

  post(requests, peer) {
    this.side.qp.post_send(requests.map((request) => this.#workRequest(request, peer)));
  }

  postReceives(receives) {
    const list = receives.map((pieces) => ({
      wr_id: this.#receives++,
      sg_list: entries(this.#receives % 2 ? this.inboxes : this.lent, pieces),
    }));
    if (this.#srq) this.#srq.post_srq_recv(list);
    else this.side.qp.post_recv(list);
  }

  /** Waits for the last request posted, which is signaled. */
  async finish() {
    const { sendCq } = this.side;
    while ((this.sent.at(-1)?.wr_id ?? -1) < this.#requests - 1) {
      await sendCq.ready();
      this.sent.push(...this.#poll(sendCq));
    }
  }

  /** Takes the completions that there are. */
  collect() {
    this.sent.push(...this.#poll(this.side.sendCq));
    this.received.push(...this.#poll(this.side.recvCq));
  }

  /** Keys and queue pair numbers differ from run to run, and reasons from route to route. */
  #poll(cq) {
    return cq
      .poll_cq(MAX_LIST)
      .map(({ wr_id, status, opcode, byte_len, wc_flags, imm_data, invalidated_rkey }) => ({
        wr_id,
        status: WcStatus[status],
        opcode,
        byte_len,
        wc_flags,
        imm_data,
        invalidated: this.#keys.indexOf(invalidated_rkey),
      }));
  }

  #workRequest(request, peer) {
    const { opcode, local, inline, remote, through, imm_data, compare_add, swap, grant } = request;
    const target = remote && peer.lent[remote.region];
    return {
      wr_id: this.#requests++,
      opcode: WrOpcode[opcode],
      send_flags:
        (request.signaled && SendFlags.SIGNALED) |
        (request.fence && SendFlags.FENCE) |
        (request.solicited && SendFlags.SOLICITED) |
        (inline && SendFlags.INLINE),
      sg_list: inline ? [inline] : entries(this.own, local),
      remote_addr: target && target.addr + remote.offset,
      rkey: target && keyFor(remote, this.#keys[through] ?? target.rkey),
      invalidate_rkey: this.#keys[request.invalidates] ?? 0,
      imm_data,
      compare_add,
      swap,
      ...(opcode === 'BIND_MW' && this.#binding(grant)),
      ...(opcode === 'REG_MR' && this.#registration(grant)),
    };
  }

  #binding({ id, region, offset, length }) {
    const { mr, addr } = this.lent[region];
    const mw = this.side.pd.alloc_mw(MwType.TYPE_2);
    const rkey = (this.#keys[id] = inc_rkey(mw.rkey));
    return { mw, rkey, mr, addr: addr + offset, length, mw_access_flags: REMOTE_RIGHTS };
  }

  /** The fast region has the same addresses as the one that it lies in. */
  #registration({ id, region, offset, length }) {
    const { buffer, addr } = this.lent[region];
    const mr = this.side.pd.alloc_mr(2);
    const middle = offset + (length >> 1);
    const segments = [buffer.subarray(offset, middle), buffer.subarray(middle, offset + length)];
    const key = (this.#keys[id] = inc_rkey(mr.rkey));
    return { mr, key, segments, iova: addr + offset, access: ALL_RIGHTS };
  }
}
