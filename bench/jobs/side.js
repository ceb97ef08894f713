// One end of a measurement: a queue pair, a buffer that messages leave from and one that they land in.
import { Access, alloc, inc_rkey, MwType, QpType, SendFlags, WcStatus, WrOpcode } from 'soft-rdma';
import { ABSENT_BYTE, checkPattern, fillPattern } from '../harness/workload.js';
import { Bounce, failure, Receives } from '../../dist/cli/loops.js';
import { fetches, isAtomic, isLocal } from './operations.js';

const GRH_BYTES = 40;
/** In a ping-pong, one send in so many is signaled. */
const SIGNAL_EVERY = 16;
const RIGHTS =
  Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC | Access.MW_BIND;

/** The message as `count` entries of nearly equal length. */
function entries(mr, { offset, size }, count) {
  const edge = (index) => Math.floor((size * index) / count);
  return Array.from({ length: count }, (_, i) => mr.sge(offset + edge(i), edge(i + 1) - edge(i)));
}

export class Side {
  #idle = [];

  /** `leads` says which end this is. Only the buffers that the traffic uses are allocated. */
  constructor(device, spec, leads) {
    const { op, depth, sges, bounces } = spec;
    this.spec = leads ? spec : { ...spec, offset: spec.offset + spec.skew };
    this.pd = device.alloc_pd();
    this.cq = device.create_cq(2 * depth + (spec.idlePeers?.count ?? 0));
    this.srq = spec.srq ? this.pd.create_srq({ max_wr: depth, max_sge: 1 }) : undefined;
    this.qp = this.#createQp({ max_send_wr: depth, max_recv_wr: depth, max_send_sge: Math.max(sges, 4) });
    const sends = leads !== fetches(op);
    this.source = bounces || sends ? this.#register() : undefined;
    this.destination = bounces || !sends ? this.#register(spec.reads ? depth : 1) : undefined;
    if (this.source && !isAtomic(op)) fillPattern(this.#message(this.source));
  }

  /** What the peer needs to know. */
  card() {
    const target = fetches(this.spec.op) ? this.source : this.destination;
    return { endpoint: this.qp.endpoint(), memory: target?.remote(this.spec.offset) };
  }

  connect(card) {
    const { route, qpType } = this.spec;
    const { endpoint } = (this.peer = card);
    this.qp.connect(endpoint, route === 'udp' ? { route } : {});
    const expected = route === 'thread' || route === 'process' ? 'host' : route;
    if (this.qp.route !== expected) throw new Error(`the route is ${this.qp.route}, not ${expected}`);
    if (qpType !== 'UD') return;
    const onNetwork = route === 'udp' || route === 'sim';
    const { gid, address = gid, udp_port } = endpoint;
    this.ah = this.pd.create_ah(onNetwork ? { dgid: address, udp_port } : { dgid: gid });
  }

  /** Makes queue pairs of the default size on the same CQ, and gives their endpoints. */
  createIdle(count) {
    this.#idle = Array.from({ length: count }, () => this.#createQp());
    return this.#idle.map((qp) => qp.endpoint());
  }

  connectIdle(endpoints) {
    this.#idle.forEach((qp, index) => {
      qp.connect(endpoints[index]);
      qp.post_recv({ wr_id: 0, sg_list: [] });
    });
  }

  /** Takes the one message that each idle peer has sent. */
  async hearIdle() {
    for (const qp of this.#idle) {
      const wc = await this.cq.next();
      if (wc.status !== WcStatus.SUCCESS) throw failure(wc);
      qp.post_recv({ wr_id: 0, sg_list: [] });
    }
  }

  /** Fills the receive queue, and gives what keeps it full. */
  receives() {
    const { depth, repostsSingly, reads, size, qpType } = this.spec;
    const list = repostsSingly ? 1 : Math.min(32, Math.ceil(depth / 4));
    // A message that is read needs a buffer of its own until then.
    const all = this.#receiveList(reads ? depth : list);
    const receives = new Receives(this, {
      works: repostsSingly ? all : [all],
      list,
      depth,
      headerBytes: qpType === 'UD' ? GRH_BYTES : 0,
      read: reads ? this.#reader() : undefined,
    });
    receives.expect(size);
    receives.refill();
    return receives;
  }

  /** This end of a ping-pong. */
  bounce(leads, preamble) {
    const { watches, offset, size } = this.spec;
    const receives = watches ? undefined : this.receives();
    const [outMark, inMark] = [this.source, this.destination].map((mr) =>
      mr.buffer.subarray(offset + size - 1),
    );
    const [[usual], [signaled]] = [this.requests(1, false), this.requests(1)];
    return new Bounce(this, {
      leads,
      period: SIGNAL_EVERY,
      usual,
      signaled,
      preamble,
      receives,
      outMark,
      inMark,
    });
  }

  /** A list of requests that can be posted again and again. */
  requests(length, signaled = true) {
    const { op, inline } = this.spec;
    const send_flags = (signaled ? SendFlags.SIGNALED : 0) | (inline ? SendFlags.INLINE : 0);
    const make = isLocal(op) ? this.#grants(send_flags) : this.#transfers(send_flags);
    return Array.from({ length }, (_, index) => make(index));
  }

  /** A request that registers a fresh fast-registration region. */
  registration(send_flags) {
    const mr = this.pd.alloc_mr(1);
    const segments = [this.#allocate(4096)];
    const access = Access.LOCAL_WRITE | Access.REMOTE_WRITE;
    return { wr_id: 0, opcode: WrOpcode.REG_MR, send_flags, mr, segments, key: inc_rkey(mr.rkey), access };
  }

  /** Wipes what the warm-up brought, so that `check` sees only timed traffic. */
  wipe() {
    this.destination?.buffer.fill(0);
  }

  /** `total` is how many requests were ever posted. */
  check(total) {
    const { op, size } = this.spec;
    if (!this.destination || isLocal(op)) return;
    const message = this.#message(this.destination);
    if (!isAtomic(op)) return checkPattern(this.spec.watches ? message.subarray(0, size - 1) : message);
    const lastOldValue = op === 'ATOMIC_CMP_AND_SWP' ? 1 : total - 1;
    if (message.readBigUInt64LE() !== BigInt(lastOldValue)) throw new Error('an atomic gave a wrong value');
  }

  #reader() {
    const { size, depth } = this.spec;
    const messages = Array.from({ length: depth }, (_, i) =>
      this.destination.buffer.subarray(i * size, (i + 1) * size),
    );
    return (wc) => {
      if (messages[wc.wr_id].includes(ABSENT_BYTE)) throw new Error('wrong data arrived');
    };
  }

  /** A list of receives, all into the one buffer unless they are read. */
  #receiveList(length) {
    const { reads, size } = this.spec;
    if (reads)
      return Array.from({ length }, (_, i) => ({
        wr_id: i,
        sg_list: [this.destination.sge(i * size, size)],
      }));
    const sg_list = entries(this.destination, this.spec, 1);
    if (this.ah) sg_list.unshift(this.pd.reg_mr(this.#allocate(GRH_BYTES), Access.LOCAL_WRITE).sge());
    return Array.from({ length }, () => ({ wr_id: 0, sg_list }));
  }

  #transfers(send_flags) {
    const { op, sges } = this.spec;
    const { endpoint, memory, invalidate_rkey } = this.peer;
    const local = fetches(op) ? this.destination : this.source;
    const opcode = WrOpcode[op];
    return (index) =>
      Object.assign(
        { wr_id: index, opcode, send_flags, sg_list: entries(local, this.spec, sges) },
        !op.startsWith('SEND') && { remote_addr: memory.addr, rkey: memory.rkey },
        op.endsWith('IMM') && { imm_data: index },
        op.endsWith('INV') && { invalidate_rkey },
        op === 'ATOMIC_FETCH_AND_ADD' && { compare_add: 1 },
        op === 'ATOMIC_CMP_AND_SWP' && { compare_add: index % 2, swap: 1 - (index % 2) },
        this.ah && { ah: this.ah, remote_qpn: endpoint.qp_num, remote_qkey: endpoint.qkey },
      );
  }

  /** A grant and its LOCAL_INV, by turns. */
  #grants(send_flags) {
    const grant = this.spec.op === 'REG_MR' ? this.registration(send_flags) : this.#binding(send_flags);
    const invalidate_rkey = grant.key ?? grant.rkey;
    const revoke = { wr_id: 0, opcode: WrOpcode.LOCAL_INV, send_flags, invalidate_rkey };
    return (index) => (index % 2 === 0 ? grant : revoke);
  }

  #binding(send_flags) {
    const mw = this.pd.alloc_mw(MwType.TYPE_2);
    const mr = this.source;
    const range = { mr, addr: mr.addr, length: mr.length, mw_access_flags: Access.REMOTE_READ };
    return { wr_id: 0, opcode: WrOpcode.BIND_MW, send_flags, mw, rkey: inc_rkey(mw.rkey), ...range };
  }

  #createQp(cap) {
    const { cq, srq } = this;
    return this.pd.create_qp({ qp_type: QpType[this.spec.qpType], send_cq: cq, recv_cq: cq, srq, cap });
  }

  #allocate(length) {
    return this.spec.memory === 'alloc' ? alloc(length) : Buffer.alloc(length);
  }

  #register(messages = 1) {
    // At least a page, so that the two buffers of a side share no cache line.
    const { op, offset, size } = this.spec;
    const buffer = this.#allocate(Math.max(4096, offset + messages * size));
    return this.pd.reg_mr(buffer, op.startsWith('SEND') ? Access.LOCAL_WRITE : RIGHTS);
  }

  #message(mr) {
    const { offset, size } = this.spec;
    return mr.buffer.subarray(offset, offset + size);
  }
}
