/** What `query_device` reports. Each limit can be reached, and one more is refused. */
export const LIMITS = {
  /** Queue pairs on one device. */
  max_qp: 65_536,
  /** Requests in a send or a receive queue. */
  max_qp_wr: 32_768,
  /** Entries in an `sg_list`. */
  max_sge: 32,
  /** Bytes in an inline request. */
  max_inline_data: 1024,
  /** Completion queues on one device. */
  max_cq: 65_536,
  /** Completions in one queue. */
  max_cqe: 1_048_576,
  /** Protection domains on one device. */
  max_pd: 65_536,
  /** Memory regions on one device. */
  max_mr: 114_688,
  /** Bytes in a region. */
  max_mr_size: 2 ** 40,
  /** Memory windows on one device. */
  max_mw: 16_384,
  /** Pieces in a `REG_MR` request. */
  max_fast_reg_segments: 256,
  /** Address handles on one device. */
  max_ah: 65_536,
  /** Shared receive queues on one device. */
  max_srq: 16_384,
  /** Receives in a shared receive queue. */
  max_srq_wr: 32_768,
  /** Entries in the `sg_list` of such a receive. */
  max_srq_sge: 32,
  /** The highest `max_dest_rd_atomic`. */
  max_qp_rd_atom: 64,
  /** The highest `max_rd_atomic`. */
  max_qp_init_rd_atom: 64,
  /** Multicast groups on one device. */
  max_mcast_grp: 256,
  /** Queue pairs in one group. */
  max_mcast_qp_attach: 256,
  /** Entries in the P_Key table. */
  max_pkeys: 16,
} as const;

export const MAX_MESSAGE_BYTES = 2 ** 31;
export const MAX_MTU_BYTES = 4096;
export const GRH_BYTES = 40;
export const MANAGEMENT_QPN = 1;
export const MULTICAST_QPN = 0xffffff;
export const ROCE_PORT = 4791;
