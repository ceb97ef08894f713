// Every verb, with arguments that make sense. Each entry gives the object, the method's name and the arguments.
import * as rdma from 'soft-rdma';
import { ALL_RIGHTS } from '../host/side.js';
import { REGION_BYTES, Ticket } from './scene.js';

const { Access, QpState, QpType, SendFlags, WrOpcode } = rdma;
const GROUP = 'ff0e::1';
export const TRANSFERS = [
  'SEND',
  'RDMA_WRITE',
  'RDMA_READ',
  'SEND_WITH_IMM',
  'RDMA_WRITE_WITH_IMM',
  'ATOMIC_FETCH_AND_ADD',
  'ATOMIC_CMP_AND_SWP',
].map((name) => WrOpcode[name]);

/** A list of alike requests, which also serve as receives. Their ranges touch the ends of both regions. */
export function requests(count, opcode, length, local, remote) {
  return Array.from({ length: count }, (_, index) => {
    const offset = index % 2 === 0 ? REGION_BYTES - length : 0;
    return {
      wr_id: new Ticket(),
      opcode,
      sg_list: [local.sge(offset, length)],
      ...(remote && { remote_addr: remote.addr + offset, rkey: remote.rkey }),
      ...(opcode !== WrOpcode.SEND &&
        opcode !== WrOpcode.RDMA_WRITE &&
        opcode !== WrOpcode.RDMA_READ && { imm_data: index, compare_add: 1, swap: 2n }),
    };
  });
}

/** `own` and `peer` hold lists of objects by class name. `pick` chooses from a list. */
export function soundCalls(own, peer, pick) {
  const [device, pd, cq, qp, mr, mw, srq] = ['Device', 'Pd', 'Cq', 'Qp', 'Mr', 'Mw', 'Srq'].map((kind) =>
    pick(own[kind]),
  );
  const remote = pick(peer.Mr);
  const list = (opcode, length) => requests(pick([1, 2, 9, 70, 300]), opcode, length, mr, remote);
  const sends = () => list(pick(TRANSFERS), pick([8, 8, 8, 100, 9000]));
  const receives = () => list(WrOpcode.SEND, 9000).map(({ wr_id, sg_list }) => ({ wr_id, sg_list }));
  const send = (opcode, rest) => [qp, 'post_send', { wr_id: new Ticket(), opcode, ...rest }];
  const binding = () => ({ mr, addr: mr.addr, length: 64, mw_access_flags: Access.REMOTE_WRITE });
  const cap = { max_send_wr: 8, max_recv_wr: 8, max_send_sge: 2, max_recv_sge: 2, max_inline_data: 64 };
  const often = [
    () => [qp, 'post_send', sends()],
    () => [qp, 'post_send', list(pick(TRANSFERS.slice(0, 3)), 64)],
    () => [qp, 'post_recv', receives()],
    () => [cq, 'poll_cq', 1000],
  ];
  return [
    ...Array.from({ length: 6 }, () => often).flat(),
    () =>
      send(WrOpcode.SEND, {
        send_flags: SendFlags.INLINE,
        sg_list: [mr.sge(0, 9), Buffer.alloc(9, 1)],
      }),
    () =>
      send(WrOpcode.SEND, {
        sg_list: [mr.sge(0, 9), mr.sge(9, 9)],
        ah: pick(own.Ah),
        remote_qpn: pick(peer.Qp).qp_num,
        remote_qkey: 0x11111111,
      }),
    () => send(WrOpcode.SEND_WITH_INV, { invalidate_rkey: pick([remote, pick(peer.Mw)]).rkey }),
    () => send(WrOpcode.LOCAL_INV, { invalidate_rkey: pick([mr, mw]).rkey }),
    () => send(WrOpcode.BIND_MW, { mw, rkey: mw.rkey, ...binding() }),
    () =>
      send(WrOpcode.REG_MR, {
        mr: own.Mr.at(-1),
        segments: [mr.buffer, pick(own.Mr).buffer],
        key: 1,
        access: ALL_RIGHTS,
        iova: 8,
      }),
    () => [qp, 'bind_mw', mw, binding()],
    () => [qp, 'modify_qp', { qp_state: pick([QpState.RESET, QpState.RTS, QpState.SQD, QpState.ERR]) }],
    () => [qp, 'modify_qp', { qp_state: QpState.RTS, qp_access_flags: ALL_RIGHTS, min_rnr_timer: 1 }],
    () => [qp, 'modify_qp', { qp_state: QpState.INIT, pkey_index: 0, port_num: 1, qp_access_flags: 0 }],
    () => [
      own.Qp.at(-1),
      'connect',
      pick(peer.Qp).endpoint(),
      { timeout: 1, retry_cnt: 1, ah_attr: { sl: 1 } },
    ],
    () => [qp, pick(['query_qp', 'endpoint'])],
    () => [qp, pick(['attach_mcast', 'detach_mcast']), GROUP],
    () => [cq, 'poll_into', [{}, {}], 4],
    () => [cq, 'resize_cq', pick([1, 500])],
    () => [cq, 'req_notify_cq', { solicited_only: false, report_missed: true }],
    () => [cq, pick(['next', 'ready']), { signal: new AbortController().signal }],
    () => [srq, 'post_srq_recv', receives()],
    () => [srq, 'modify_srq', { max_wr: 20, srq_limit: 2 }],
    () => [srq, 'query_srq'],
    () => [mr, pick(['sge', 'remote']), 8, 8],
    () => [pd, 'reg_mr', mr.buffer, ALL_RIGHTS, { iova: 4096 }],
    () => [pd, pick(['alloc_mr', 'alloc_mw']), 2],
    () => [
      pd,
      'create_qp',
      {
        qp_type: pick([QpType.RC, QpType.UD]),
        send_cq: cq,
        recv_cq: cq,
        srq: pick([srq, undefined]),
        cap,
        sq_sig_all: true,
      },
    ],
    () => [pd, 'create_srq', { max_wr: 4, max_sge: 2 }],
    () => [
      pd,
      'create_ah',
      { dgid: pick([GROUP, pick(peer.Qp).endpoint().gid]), hop_limit: 1, traffic_class: 0 },
    ],
    () => [pd, 'create_ah_from_wc', { src_port: 0 }, mr.buffer],
    () => [device, 'create_cq', 4],
    () => [device, pick(['query_gid', 'query_pkey']), 0],
    () => [device, pick(['alloc_pd', 'query_device', 'query_port', 'counters'])],
    () => [rdma, pick(['alloc', 'inc_rkey']), 64],
    () => [rdma, 'open_device', { copy: { mode: 'cacheless', threshold: 1, period: 1 }, pkeys: [1, 2] }],
    () => [pick([pd, cq, qp, mr, mw, srq, pick(own.Ah)]), pick(['close', 'close', Symbol.dispose])],
  ];
}
