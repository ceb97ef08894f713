// For each limit of `query_device`, a check that it can be used in full and that one more is refused.
import assert from 'node:assert/strict';
import { constants } from 'node:buffer';
import { Access, alloc, MwType, open_device, QpType, SendFlags, WrOpcode } from 'soft-rdma';
import { succeed } from '../host/routines.js';
import { at, Side } from '../host/side.js';

const SMALLEST = { max_send_wr: 1, max_recv_wr: 1, max_send_sge: 1, max_recv_sge: 1 };
const times = (length, make) => Array.from({ length }, (_, index) => make(index));
const group = (index) => `ff0e::${(index + 1).toString(16)}`;
const statuses = (side) => side.cq.poll_cq().map((wc) => wc.status);

function refused(action, code, most) {
  assert.throws(action, { name: 'VerbsError', code, message: new RegExp(`\\b${most}\\b`) });
}

function selfConnected(side, cap, attr, init) {
  const qp = side.createQp({ cap, ...init });
  qp.connect(qp.endpoint(), attr);
  return qp;
}

/** `held` of them belong to the side already. */
function count(make, held = 0) {
  return (side, most) => {
    const made = times(most - held, (index) => make(side, index));
    refused(() => make(side, most), 'ENOMEM', most);
    made[0].close();
    make(side, most);
  };
}

function attach(qp, gid) {
  qp.attach_mcast(gid);
  return { close: () => qp.detach_mcast(gid) };
}

function scatters(side, most, qp, post) {
  const [from, to] = [side.register(most), side.register(most)];
  from.buffer.set(times(most, (index) => index + 1));
  const backwards = times(most, (index) => to.sge(most - 1 - index, 1));
  refused(() => post({ sg_list: [...backwards, to.sge()] }), 'EINVAL', most);
  post({ sg_list: backwards });
  qp.post_send({ opcode: WrOpcode.SEND, sg_list: times(most, (index) => from.sge(index, 1)) });
  assert.deepEqual(statuses(side), [0, 0]);
  assert.deepEqual([...to.buffer], [...from.buffer].toReversed());
}

function fillsQueues(side, most, qp, post) {
  side.cq.resize_cq(2 * most);
  for (const [add, wr] of [
    [post, {}],
    [(list) => qp.post_send(list), { opcode: WrOpcode.SEND }],
  ]) {
    add(Array(most).fill(wr));
    refused(() => add(wr), 'ENOMEM', most);
  }
  assert.deepEqual(statuses(side), Array(2 * most).fill(0));
}

function fetches(name) {
  return async (_, most) => {
    const side = new Side({ address: '127.0.0.1', udp_port: 0 });
    const attr = { route: 'udp', max_rd_atomic: most, max_dest_rd_atomic: most };
    refused(() => selfConnected(side, {}, { ...attr, [name]: most + 1 }), 'EINVAL', most);
    const mr = side.register(16);
    const add = { opcode: WrOpcode.ATOMIC_FETCH_AND_ADD, compare_add: 1, sg_list: [mr.sge(8)] };
    selfConnected(side, {}, attr).post_send(times(most, () => ({ ...add, ...at(mr.remote()) })));
    for (const wc of await side.completions(most)) assert.equal(wc.status, 0, wc.reason);
    assert.equal(mr.buffer.readUInt32LE(), most);
    side.close();
  };
}

/** Joins the segments into one region, and writes its last byte. */
async function writesEndOf(side, segments) {
  const [qp, mr] = [selfConnected(side), side.pd.alloc_mr(segments.length)];
  const access = Access.LOCAL_WRITE | Access.REMOTE_WRITE;
  await succeed(side, qp, { opcode: WrOpcode.REG_MR, mr, segments, key: mr.rkey, access });
  const write = { opcode: WrOpcode.RDMA_WRITE, send_flags: SendFlags.INLINE | SendFlags.SIGNALED };
  await succeed(side, qp, { ...write, sg_list: [Buffer.of(7)], ...at(mr.remote(mr.length - 1)) });
  assert.equal(segments.at(-1).at(-1), 7);
  return [qp, mr];
}

const CHECKS = {
  max_qp: count((side) => side.createQp({ cap: SMALLEST })),
  max_cq: count((side) => side.device.create_cq(1), 1),
  max_pd: count((side) => side.device.alloc_pd(), 1),
  max_mr: count((side) => side.pd.reg_mr((side.bytes ??= alloc(8)))),
  max_mw: count((side) => side.pd.alloc_mw(MwType.TYPE_2)),
  max_ah: count((side) => side.pd.create_ah({ dgid: (side.gid ??= side.device.query_gid(0)) })),
  max_srq: count((side) => side.pd.create_srq({ max_wr: 1 })),
  max_mcast_grp: count((side, index) =>
    attach((side.ud ??= side.createQp({ qp_type: QpType.UD })), group(index)),
  ),
  max_mcast_qp_attach: count((side) => attach(side.createQp({ qp_type: QpType.UD }), group(0))),
  max_qp_rd_atom: fetches('max_dest_rd_atomic'),
  max_qp_init_rd_atom: fetches('max_rd_atomic'),

  max_qp_wr(side, most) {
    for (const name of ['max_send_wr', 'max_recv_wr'])
      refused(() => side.createQp({ cap: { [name]: most + 1 } }), 'EINVAL', most);
    const qp = selfConnected(side, { max_send_wr: most, max_recv_wr: most });
    fillsQueues(side, most, qp, (wr) => qp.post_recv(wr));
  },

  max_srq_wr(side, most) {
    refused(() => side.pd.create_srq({ max_wr: most + 1 }), 'EINVAL', most);
    const srq = side.pd.create_srq({ max_wr: most });
    refused(() => srq.modify_srq({ max_wr: most + 1 }), 'EINVAL', most);
    fillsQueues(side, most, selfConnected(side, { max_send_wr: most }, {}, { srq }), (wr) =>
      srq.post_srq_recv(wr),
    );
  },

  max_sge(side, most) {
    for (const name of ['max_send_sge', 'max_recv_sge'])
      refused(() => side.createQp({ cap: { [name]: most + 1 } }), 'EINVAL', most);
    const qp = selfConnected(side, { max_send_sge: most, max_recv_sge: most });
    scatters(side, most, qp, (wr) => qp.post_recv(wr));
  },

  max_srq_sge(side, most) {
    refused(() => side.pd.create_srq({ max_wr: 1, max_sge: most + 1 }), 'EINVAL', most);
    const srq = side.pd.create_srq({ max_wr: 1, max_sge: most });
    scatters(side, most, selfConnected(side, { max_send_sge: most }, {}, { srq }), (wr) =>
      srq.post_srq_recv(wr),
    );
  },

  max_inline_data(side, most) {
    refused(() => side.createQp({ cap: { max_inline_data: most + 1 } }), 'EINVAL', most);
    const [qp, mr] = [selfConnected(side, { max_inline_data: most }), side.register(most + 1)];
    const write = { opcode: WrOpcode.RDMA_WRITE, send_flags: SendFlags.INLINE, ...at(mr.remote()) };
    refused(() => qp.post_send({ ...write, sg_list: [Buffer.alloc(most + 1, 7)] }), 'EINVAL', most);
    qp.post_send({ ...write, sg_list: [Buffer.alloc(most, 7)] });
    assert.equal(mr.buffer.indexOf(0), most);
  },

  max_cqe(side, most) {
    refused(() => side.device.create_cq(most + 1), 'EINVAL', most);
    refused(() => side.cq.resize_cq(most + 1), 'EINVAL', most);
    side.cq.resize_cq(most);
    const mr = side.register(2);
    const writes = times(2 ** 15, () => ({
      opcode: WrOpcode.RDMA_WRITE,
      sg_list: [mr.sge(1)],
      ...at(mr.remote()),
    }));
    for (let posted = 0; posted < most; posted += writes.length)
      selfConnected(side, { max_send_wr: writes.length }).post_send(writes);
    let polled = 0;
    for (const taken = []; side.cq.poll_into(taken, 1024) === 1024;)
      polled += taken.filter((wc) => wc.status === 0).length;
    assert.equal(polled, most);
  },

  async max_fast_reg_segments(side, most) {
    refused(() => side.pd.alloc_mr(most + 1), 'EINVAL', most);
    const segments = times(most + 1, () => Buffer.alloc(3));
    const [qp, mr] = await writesEndOf(side, segments.slice(1));
    refused(() => qp.post_send({ opcode: WrOpcode.REG_MR, mr, segments, key: 0, access: 0 }), 'EINVAL', most);
  },

  async max_mr_size(side, most) {
    const segments = Array(256).fill(alloc(most / 256));
    const [qp, mr] = await writesEndOf(side, segments);
    assert.equal(mr.length, most);
    // Before Node 22 no longer buffer exists, so `alloc` is where one more byte is refused.
    const oneMore = () => {
      segments[0] = alloc(most / 256 + 1);
      qp.post_send({ opcode: WrOpcode.REG_MR, mr, segments, key: 0, access: 0 });
    };
    refused(oneMore, 'EINVAL', Math.min(most, constants.MAX_LENGTH));
  },

  max_pkeys(_, most) {
    const pkeys = times(most, (index) => 0x8001 + index);
    refused(() => open_device({ pkeys }), 'EINVAL', most - 1);
    const side = new Side({ pkeys: pkeys.slice(1) });
    assert.equal(side.device.query_pkey(most - 1), pkeys.at(-1));
    selfConnected(side, {}, { pkey_index: most - 1 }).post_send({
      opcode: WrOpcode.RDMA_WRITE,
      remote_addr: 0,
      rkey: 0,
    });
    assert.deepEqual(statuses(side), [0]);
    side.close();
  },
};

/** Runs the check on a new device, and returns the limit. */
export async function reach(_, name) {
  const side = new Side();
  const most = side.device.query_device()[name];
  assert(name in CHECKS, `${name} has no check`);
  await CHECKS[name](side, most);
  side.close();
  return most;
}
