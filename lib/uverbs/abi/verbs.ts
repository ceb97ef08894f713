// Linux's <rdma/ib_user_verbs.h> and <rdma/rdma_user_rxe.h>. A command is given without its header and its
// `response` pointer, and only as far as it is read.

import { all, Layout } from './layout.js';

export const EXTENDED = 0x80000000;

export const HEADER = new Layout({ command: 'u32', in_words: 'u16', out_words: 'u16' });
export const EXTENDED_HEADER = new Layout({
  response: 'u64',
  ...all('u16', 'provider_in_words', 'provider_out_words'),
  reserved: 'u32',
});

export const HANDLE = new Layout({ handle: 'u32' });
export const QUERY_PORT = new Layout({ port_num: 'u8' });
/** Where to map a ring. */
export const MMINFO = new Layout({ offset: 'u64', size: 'u32', pad: 4 });

// prettier-ignore
export const DEVICE_ATTR = new Layout({
  fw_ver: 'u64', node_guid: 8, sys_image_guid: 8, max_mr_size: 'u64', page_size_cap: 'u64',
  ...all('u32', 'vendor_id', 'vendor_part_id', 'hw_ver', 'max_qp', 'max_qp_wr', 'device_cap_flags', 'max_sge',
    'max_sge_rd', 'max_cq', 'max_cqe', 'max_mr', 'max_pd', 'max_qp_rd_atom', 'max_ee_rd_atom', 'max_res_rd_atom',
    'max_qp_init_rd_atom', 'max_ee_init_rd_atom', 'atomic_cap', 'max_ee', 'max_rdd', 'max_mw', 'max_raw_ipv6_qp',
    'max_raw_ethy_qp', 'max_mcast_grp', 'max_mcast_qp_attach', 'max_total_mcast_qp_attach', 'max_ah', 'max_fmr',
    'max_map_per_fmr', 'max_srq', 'max_srq_wr', 'max_srq_sge'),
  max_pkeys: 'u16', local_ca_ack_delay: 'u8', phys_port_cnt: 'u8', reserved: 4,
});

/** What an extended response has after the plain one, up to the last field that we fill. */
export const DEVICE_ATTR_EXTENSION = new Layout({ odp_caps: 24, clocks: 16, device_cap_flags_ex: 'u64' });

// prettier-ignore
export const PORT_ATTR = new Layout({
  ...all('u32', 'port_cap_flags', 'max_msg_sz', 'bad_pkey_cntr', 'qkey_viol_cntr', 'gid_tbl_len'),
  ...all('u16', 'pkey_tbl_len', 'lid', 'sm_lid'),
  ...all('u8', 'state', 'max_mtu', 'active_mtu', 'lmc', 'max_vl_num', 'sm_sl', 'subnet_timeout',
    'init_type_reply', 'active_width', 'active_speed', 'phys_state', 'link_layer', 'flags', 'reserved'),
});

const REGION = { ...all('u64', 'start', 'length', 'hca_va'), ...all('u32', 'pd_handle', 'access_flags') };
export const REG_MR = new Layout(REGION);
export const REREG_MR = new Layout({ ...all('u32', 'mr_handle', 'flags'), ...REGION });
export const ALLOC_MW = new Layout({ pd_handle: 'u32', mw_type: 'u8' });

export const CREATE_CQ = new Layout({
  user_handle: 'u64',
  ...all('u32', 'cqe', 'comp_vector'),
  comp_channel: 'i32',
});
export const CREATE_CQ_EXTENDED = new Layout({ base: CREATE_CQ, ...all('u32', 'comp_mask', 'flags') });
export const RESIZE_CQ = new Layout(all('u32', 'cq_handle', 'cqe'));

const CAP = all('u32', 'max_send_wr', 'max_recv_wr', 'max_send_sge', 'max_recv_sge', 'max_inline_data');
export const CREATE_QP = new Layout({
  user_handle: 'u64',
  ...all('u32', 'pd_handle', 'send_cq_handle', 'recv_cq_handle', 'srq_handle'),
  ...CAP,
  ...all('u8', 'sq_sig_all', 'qp_type', 'is_srq', 'reserved'),
});
export const CREATE_QP_EXTENDED = new Layout({ base: CREATE_QP, ...all('u32', 'comp_mask', 'create_flags') });
export const QP_CREATED = new Layout({ ...all('u32', 'qp_handle', 'qpn'), ...CAP, reserved: 4 });

// prettier-ignore
export const QP_DEST = new Layout({
  dgid: 16, flow_label: 'u32', dlid: 'u16', reserved: 2,
  ...all('u8', 'sgid_index', 'hop_limit', 'traffic_class', 'sl', 'src_path_bits', 'static_rate', 'is_global',
    'port_num'),
});

// prettier-ignore
export const AH_ATTR = new Layout({
  dgid: 16, flow_label: 'u32', ...all('u8', 'sgid_index', 'hop_limit', 'traffic_class'), pad: 1, dlid: 'u16',
  ...all('u8', 'sl', 'src_path_bits', 'static_rate', 'is_global', 'port_num'), reserved: 1,
});
export const CREATE_AH = new Layout({ user_handle: 'u64', pd_handle: 'u32', reserved: 4, attr: AH_ATTR });

const QP_WORDS = {
  ...all('u32', 'qkey', 'rq_psn', 'sq_psn', 'dest_qp_num', 'qp_access_flags'),
  ...all('u16', 'pkey_index', 'alt_pkey_index'),
  ...all('u8', 'qp_state', 'cur_qp_state', 'path_mtu', 'path_mig_state'),
};
// prettier-ignore
export const QP_BYTES = all('u8', 'max_rd_atomic', 'max_dest_rd_atomic', 'min_rnr_timer', 'port_num', 'timeout',
  'retry_cnt', 'rnr_retry', 'alt_port_num', 'alt_timeout');

// prettier-ignore
export const MODIFY_QP = new Layout({
  dest: QP_DEST, alt_dest: QP_DEST, ...all('u32', 'qp_handle', 'attr_mask'), ...QP_WORDS,
  en_sqd_async_notify: 'u8', ...QP_BYTES,
});

// prettier-ignore
export const QP_STATUS = new Layout({
  dest: QP_DEST, alt_dest: QP_DEST, ...CAP, ...QP_WORDS, sq_draining: 'u8', ...QP_BYTES, sq_sig_all: 'u8',
  reserved: 5,
});

/** By their bit in `attr_mask`. */
// prettier-ignore
export const QP_ATTRIBUTES = [
  'qp_state', 'cur_qp_state', 'en_sqd_async_notify', 'qp_access_flags', 'pkey_index', 'port_num', 'qkey',
  'ah_attr', 'path_mtu', 'timeout', 'retry_cnt', 'rnr_retry', 'rq_psn', 'max_rd_atomic', 'alt_ah_attr',
  'min_rnr_timer', 'sq_psn', 'max_dest_rd_atomic', 'path_mig_state', 'cap', 'dest_qp_num',
] as const;

export const POST_SEND = new Layout(all('u32', 'qp_handle', 'wr_count'));
export const MULTICAST = new Layout({ gid: 16, qp_handle: 'u32' });

const SRQ = all('u32', 'pd_handle', 'max_wr', 'max_sge', 'srq_limit');
export const CREATE_SRQ = new Layout({ user_handle: 'u64', ...SRQ });
export const CREATE_XSRQ = new Layout({ user_handle: 'u64', srq_type: 'u32', ...SRQ });
export const MODIFY_SRQ = new Layout({
  ...all('u32', 'srq_handle', 'attr_mask', 'max_wr', 'srq_limit'),
  mmap_info_addr: 'u64',
});

/** The words of `struct rxe_queue_buf`. */
export const enum RingWord {
  LOG2_ENTRY_BYTES,
  INDEX_MASK,
  PRODUCER = 32,
  CONSUMER = 64,
  ENTRIES = 96,
}

/** The words of `struct rxe_send_wqe`. */
export const enum SendWord {
  OPCODE = 3,
  FLAGS,
  IMMEDIATE,
  REMOTE_ADDR,
  RKEY = 8,
  LENGTH = 46,
  SGE_COUNT = 49,
  /** Entries of four words, or inline bytes. */
  DATA = 52,
}

/** What an atomic has in place of `SendWord.RKEY`. */
export const enum AtomicWord {
  COMPARE_ADD = 8,
  SWAP = 10,
  RKEY = 12,
}

/** What a UD send has in place of the remote address. */
export const enum DatagramWord {
  REMOTE_QPN = 6,
  REMOTE_QKEY,
  AH = 9,
}

/** What a bind has there. */
export const enum BindWord {
  ADDR = 6,
  LENGTH = 8,
  REGION_LKEY = 10,
  WINDOW_RKEY,
  NEW_RKEY,
  ACCESS,
}

/** The words of `struct rxe_recv_wqe`. */
export const enum ReceiveWord {
  SGE_COUNT = 7,
  DATA = 10,
}

/** The words of `struct ib_uverbs_wc`. */
export const enum CompletionWord {
  STATUS = 2,
  OPCODE,
  VENDOR_ERR,
  BYTE_LEN,
  IMMEDIATE,
  QP_NUM,
  SRC_QP,
  FLAGS,
  PKEY_INDEX,
  /** Bytes: sl, dlid_path_bits, port_num. */
  PORT,
  COUNT,
}
