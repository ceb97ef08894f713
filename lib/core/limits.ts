/** Each can be reached, and one more is refused (DS-4). */
export const LIMITS = {
  max_qp: 65_536,
  max_qp_wr: 32_768,
  max_sge: 32,
  max_inline_data: 1024,
  max_cq: 65_536,
  max_cqe: 1_048_576,
  max_pd: 65_536,
  max_mr: 114_688,
  max_mr_size: 2 ** 40,
  max_mw: 16_384,
  max_fast_reg_segments: 256,
  max_ah: 65_536,
  max_srq: 16_384,
  max_srq_wr: 32_768,
  max_srq_sge: 32,
  max_qp_rd_atom: 64,
  max_qp_init_rd_atom: 64,
  max_mcast_grp: 256,
  max_mcast_qp_attach: 256,
  max_pkeys: 16,
} as const;

export const MAX_MESSAGE_BYTES = 2 ** 31;
export const MAX_MTU_BYTES = 4096;
export const GRH_BYTES = 40;
export const MANAGEMENT_QPN = 1;
export const MULTICAST_QPN = 0xffffff;
export const ROCE_PORT = 4791;
