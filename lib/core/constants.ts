// The values are those of libibverbs' verbs.h.

/** Rights of a memory region, a window or a queue pair. Combine them with `|`. */
export enum Access {
  LOCAL_WRITE = 1,
  REMOTE_WRITE = 2,
  REMOTE_READ = 4,
  REMOTE_ATOMIC = 8,
  MW_BIND = 16,
  ZERO_BASED = 32,
}

/** Reliable connected, unreliable connected, or unreliable datagram. */
export enum QpType {
  RC = 2,
  UC = 3,
  UD = 4,
}

/** The states of a queue pair. */
export enum QpState {
  RESET = 0,
  INIT = 1,
  RTR = 2,
  RTS = 3,
  SQD = 4,
  SQE = 5,
  ERR = 6,
}

/** The largest payload of one packet. */
export enum Mtu {
  MTU_256 = 1,
  MTU_512 = 2,
  MTU_1024 = 3,
  MTU_2048 = 4,
  MTU_4096 = 5,
}

/** The states of automatic path migration. */
export enum MigState {
  MIGRATED = 0,
  REARM = 1,
  ARMED = 2,
}

/** Type 1 windows are bound by `bind_mw`, type 2 by a `BIND_MW` work request. */
export enum MwType {
  TYPE_1 = 1,
  TYPE_2 = 2,
}

/** What a send work request does. `REG_MR` has the kernel's value, since verbs.h lacks it. */
export enum WrOpcode {
  RDMA_WRITE = 0,
  RDMA_WRITE_WITH_IMM = 1,
  SEND = 2,
  SEND_WITH_IMM = 3,
  RDMA_READ = 4,
  ATOMIC_CMP_AND_SWP = 5,
  ATOMIC_FETCH_AND_ADD = 6,
  LOCAL_INV = 7,
  BIND_MW = 8,
  SEND_WITH_INV = 9,
  REG_MR = 32,
}

/** Flags of a send work request. Combine them with `|`. */
export enum SendFlags {
  FENCE = 1,
  SIGNALED = 2,
  SOLICITED = 4,
  INLINE = 8,
}

/** How a work request ended. */
export enum WcStatus {
  SUCCESS = 0,
  LOC_LEN_ERR = 1,
  LOC_QP_OP_ERR = 2,
  LOC_EEC_OP_ERR = 3,
  LOC_PROT_ERR = 4,
  WR_FLUSH_ERR = 5,
  MW_BIND_ERR = 6,
  BAD_RESP_ERR = 7,
  LOC_ACCESS_ERR = 8,
  REM_INV_REQ_ERR = 9,
  REM_ACCESS_ERR = 10,
  REM_OP_ERR = 11,
  RETRY_EXC_ERR = 12,
  RNR_RETRY_EXC_ERR = 13,
  LOC_RDD_VIOL_ERR = 14,
  REM_INV_RD_REQ_ERR = 15,
  REM_ABORT_ERR = 16,
  INV_EECN_ERR = 17,
  INV_EEC_STATE_ERR = 18,
  FATAL_ERR = 19,
  RESP_TIMEOUT_ERR = 20,
  GENERAL_ERR = 21,
}

/** What a completed work request did. */
export enum WcOpcode {
  SEND = 0,
  RDMA_WRITE = 1,
  RDMA_READ = 2,
  COMP_SWAP = 3,
  FETCH_ADD = 4,
  BIND_MW = 5,
  LOCAL_INV = 6,
  REG_MR = 32,
  RECV = 128,
  RECV_RDMA_WITH_IMM = 129,
}

/** The bits of a completion's `wc_flags`. */
export enum WcFlags {
  GRH = 1,
  WITH_IMM = 2,
  WITH_INV = 8,
}

/** The asynchronous events of a device. */
export enum EventType {
  CQ_ERR = 0,
  QP_FATAL = 1,
  QP_REQ_ERR = 2,
  QP_ACCESS_ERR = 3,
  COMM_EST = 4,
  SQ_DRAINED = 5,
  PATH_MIG = 6,
  PATH_MIG_ERR = 7,
  DEVICE_FATAL = 8,
  PORT_ACTIVE = 9,
  PORT_ERR = 10,
  LID_CHANGE = 11,
  PKEY_CHANGE = 12,
  SM_CHANGE = 13,
  SRQ_ERR = 14,
  SRQ_LIMIT_REACHED = 15,
  QP_LAST_WQE_REACHED = 16,
  CLIENT_REREGISTER = 17,
  GID_CHANGE = 18,
}

/** The bits of `query_device().device_cap_flags`. */
export enum DeviceCapFlags {
  BAD_PKEY_CNTR = 1 << 1,
  BAD_QKEY_CNTR = 1 << 2,
  AUTO_PATH_MIG = 1 << 4,
  CURR_QP_STATE_MOD = 1 << 7,
  RC_RNR_NAK_GEN = 1 << 12,
  SRQ_RESIZE = 1 << 13,
  MEM_WINDOW = 1 << 17,
  MEM_MGT_EXTENSIONS = 1 << 21,
  MEM_WINDOW_TYPE_2B = 1 << 24,
}

/** The states of a port. */
export enum PortState {
  DOWN = 1,
  ACTIVE = 4,
}

/** How a queue pair reaches its peer: in this thread, on this host, by RoCEv2, or on a simulated network. */
export type Route = 'self' | 'host' | 'udp' | 'sim';
