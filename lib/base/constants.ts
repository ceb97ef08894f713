// The values are those of libibverbs' verbs.h.

/** Rights of a memory region, a window or a queue pair. Combine them with `|`. */
export enum Access {
  /** Receives, reads and atomics may write it. `REMOTE_WRITE` and `REMOTE_ATOMIC` on a region need this. */
  LOCAL_WRITE = 1,
  /** A peer may write it. */
  REMOTE_WRITE = 2,
  /** A peer may read it. */
  REMOTE_READ = 4,
  /** A peer may run atomics on it. */
  REMOTE_ATOMIC = 8,
  /** Windows may be bound to the region. */
  MW_BIND = 16,
  /** Its first byte has address 0. */
  ZERO_BASED = 32,
  /** Lets writes land out of order. They never do, so like the other optional bits (20 to 29) it has no effect. */
  RELAXED_ORDERING = 1 << 20,
}

/** Reliable connected, unreliable connected, or unreliable datagram. */
export enum QpType {
  /** One peer and every opcode; what is lost is sent again. */
  RC = 2,
  /** One peer, sends and writes; what is lost stays lost. */
  UC = 3,
  /** Any peer, sends of up to one MTU; what is lost stays lost. */
  UD = 4,
}

/** The states of a queue pair. */
export enum QpState {
  /** As created: nothing can be posted. */
  RESET = 0,
  /** Receives can be posted, but nothing arrives yet. */
  INIT = 1,
  /** Ready to receive. */
  RTR = 2,
  /** Ready to send, and to receive. */
  RTS = 3,
  /** Send queue drained: sends that have begun finish, and the others wait. */
  SQD = 4,
  /** On UC and UD, a send has failed: sends are flushed, and receives go on. */
  SQE = 5,
  /** Failed: every request is flushed. */
  ERR = 6,
}

/** The largest payload of one packet. */
export enum Mtu {
  /** 256 bytes. */
  MTU_256 = 1,
  /** 512 bytes. */
  MTU_512 = 2,
  /** 1,024 bytes. */
  MTU_1024 = 3,
  /** 2,048 bytes. */
  MTU_2048 = 4,
  /** 4,096 bytes. */
  MTU_4096 = 5,
}

/** The states of automatic path migration. */
export enum MigState {
  /** No alternate path stands by. */
  MIGRATED = 0,
  /** This side has an alternate path, and waits for the peer to have one. */
  REARM = 1,
  /** Both sides are ready to move to the alternate path. */
  ARMED = 2,
}

/** Type 1 windows are bound by `bind_mw`, type 2 by a `BIND_MW` work request. */
export enum MwType {
  /** Works on any queue pair of its domain, and can be bound anew at any time. */
  TYPE_1 = 1,
  /** Works only on the queue pair that bound it, and stays bound until it is invalidated. */
  TYPE_2 = 2,
}

/** What a send work request does. `REG_MR` has the kernel's value, since verbs.h lacks it. */
export enum WrOpcode {
  /** Writes to the peer's memory. */
  RDMA_WRITE = 0,
  /** Writes to the peer's memory, and completes a receive there with `imm_data`. */
  RDMA_WRITE_WITH_IMM = 1,
  /** Fills the peer's oldest receive. */
  SEND = 2,
  /** A send that also carries `imm_data`. */
  SEND_WITH_IMM = 3,
  /** Reads the peer's memory into `sg_list`. */
  RDMA_READ = 4,
  /** Stores `swap` in a 64-bit word of the peer's if it equals `compare_add`, and fetches the old value. */
  ATOMIC_CMP_AND_SWP = 5,
  /** Adds `compare_add` to a 64-bit word of the peer's, and fetches the old value. */
  ATOMIC_FETCH_AND_ADD = 6,
  /** Invalidates the key of one of our fast-registered regions or type 2 windows. */
  LOCAL_INV = 7,
  /** Binds a type 2 window. */
  BIND_MW = 8,
  /** A send that also invalidates one of the peer's keys. */
  SEND_WITH_INV = 9,
  /** Writes 8 bytes to an aligned 64-bit word of the peer's, all at once. */
  ATOMIC_WRITE = 15,
  /** Gives memory to a region from `alloc_mr`. */
  REG_MR = 32,
}

/** Flags of a send work request. Combine them with `|`. */
export enum SendFlags {
  /** Starts only when earlier reads and atomics have completed. */
  FENCE = 1,
  /** Has a completion even if it succeeds. */
  SIGNALED = 2,
  /** Notifies a receiver that waits with `solicited_only`. */
  SOLICITED = 4,
  /** The bytes are copied as the request is posted, and need no key. */
  INLINE = 8,
}

/** How a work request ended. */
export enum WcStatus {
  /** It was carried out. */
  SUCCESS = 0,
  /** The length is wrong for the operation, or a message is longer than this receive. */
  LOC_LEN_ERR = 1,
  /** The queue pair cannot carry out this operation. */
  LOC_QP_OP_ERR = 2,
  /** Never reported. */
  LOC_EEC_OP_ERR = 3,
  /** An entry of `sg_list` has a wrong key, range or right. */
  LOC_PROT_ERR = 4,
  /** It did not finish, because its queue had failed. */
  WR_FLUSH_ERR = 5,
  /** A bind, a fast registration or an invalidation failed. */
  MW_BIND_ERR = 6,
  /** The peer's answer does not fit the request. */
  BAD_RESP_ERR = 7,
  /** The request that was to use this receive had a wrong key, range or right. */
  LOC_ACCESS_ERR = 8,
  /** The peer found the request too long, misaligned, or not allowed on its queue pair. */
  REM_INV_REQ_ERR = 9,
  /** The remote key, range or right is wrong. */
  REM_ACCESS_ERR = 10,
  /** The peer's receive names memory that it cannot write. */
  REM_OP_ERR = 11,
  /** The peer did not answer within `retry_cnt` retries, or is gone. */
  RETRY_EXC_ERR = 12,
  /** The peer posted no receive within `rnr_retry` retries. */
  RNR_RETRY_EXC_ERR = 13,
  /** Never reported. */
  LOC_RDD_VIOL_ERR = 14,
  /** Never reported. */
  REM_INV_RD_REQ_ERR = 15,
  /** Never reported. */
  REM_ABORT_ERR = 16,
  /** Never reported. */
  INV_EECN_ERR = 17,
  /** Never reported. */
  INV_EEC_STATE_ERR = 18,
  /** Never reported. */
  FATAL_ERR = 19,
  /** Never reported. */
  RESP_TIMEOUT_ERR = 20,
  /** Never reported. */
  GENERAL_ERR = 21,
}

/** What a completed work request did. */
export enum WcOpcode {
  /** A send of any kind. */
  SEND = 0,
  /** A write, with or without immediate data. */
  RDMA_WRITE = 1,
  /** A read. */
  RDMA_READ = 2,
  /** A compare-and-swap. */
  COMP_SWAP = 3,
  /** A fetch-and-add. */
  FETCH_ADD = 4,
  /** The binding of a window. */
  BIND_MW = 5,
  /** A local invalidation. */
  LOCAL_INV = 6,
  /** An atomic write. */
  ATOMIC_WRITE = 9,
  /** A fast registration. */
  REG_MR = 32,
  /** A receive that a send has filled. */
  RECV = 128,
  /** A receive that a write with immediate data has used. Its own memory is untouched. */
  RECV_RDMA_WITH_IMM = 129,
}

/** The bits of a completion's `wc_flags`. */
export enum WcFlags {
  /** The receive starts with 40 bytes of IP header, as on UD it always does. */
  GRH = 1,
  /** `imm_data` is set. */
  WITH_IMM = 2,
  /** `invalidated_rkey` is set. */
  WITH_INV = 8,
}

/** The asynchronous events of a device. */
export enum EventType {
  /** A completion queue has overrun. */
  CQ_ERR = 0,
  /** A queue pair has failed, because a completion of its own was lost to an overrun. */
  QP_FATAL = 1,
  /** A queue pair has failed on a request that it does not allow or understand. */
  QP_REQ_ERR = 2,
  /** A queue pair has failed on a request with a wrong key, range or size. */
  QP_ACCESS_ERR = 3,
  /** A queue pair in RTR has had its first request. */
  COMM_EST = 4,
  /** A queue pair in SQD has finished the sends that it had begun. */
  SQ_DRAINED = 5,
  /** A queue pair has moved to its alternate path. */
  PATH_MIG = 6,
  /** The peer asked to migrate, but not over the alternate path. */
  PATH_MIG_ERR = 7,
  /** Never raised. */
  DEVICE_FATAL = 8,
  /** The interface of the device's address works again. */
  PORT_ACTIVE = 9,
  /** The interface of the device's address has gone down, or has lost that address. */
  PORT_ERR = 10,
  /** Never raised. */
  LID_CHANGE = 11,
  /** Never raised. */
  PKEY_CHANGE = 12,
  /** Never raised. */
  SM_CHANGE = 13,
  /** Never raised. */
  SRQ_ERR = 14,
  /** A shared receive queue holds fewer receives than its `srq_limit`. */
  SRQ_LIMIT_REACHED = 15,
  /** A queue pair in ERR will take no more receives from its shared receive queue. */
  QP_LAST_WQE_REACHED = 16,
  /** Never raised. */
  CLIENT_REREGISTER = 17,
  /** Never raised. */
  GID_CHANGE = 18,
}

/** The bits of `query_device().device_cap_flags`. */
export enum DeviceCapFlags {
  /** The port counts P_Key violations. */
  BAD_PKEY_CNTR = 1 << 1,
  /** The port counts Q_Key violations. */
  BAD_QKEY_CNTR = 1 << 2,
  /** Queue pairs can migrate to an alternate path. Needs a device with an address. */
  AUTO_PATH_MIG = 1 << 4,
  /** `modify_qp` takes `cur_qp_state`. */
  CURR_QP_STATE_MOD = 1 << 7,
  /** An RC queue pair with no receive has its peer try again. */
  RC_RNR_NAK_GEN = 1 << 12,
  /** `modify_srq` takes `max_wr`. */
  SRQ_RESIZE = 1 << 13,
  /** It has memory windows. */
  MEM_WINDOW = 1 << 17,
  /** It has fast registration and invalidation. */
  MEM_MGT_EXTENSIONS = 1 << 21,
  /** A type 2 window is tied to both a queue pair and a protection domain. */
  MEM_WINDOW_TYPE_2B = 1 << 24,
}

/** The states of a port. */
export enum PortState {
  /** The interface of the device's address is down. Peers on this host are still reached. */
  DOWN = 1,
  /** The port carries traffic. */
  ACTIVE = 4,
}

/** How a queue pair reaches its peer: in this thread, on this host, by TCP, by RoCEv2, or on a simulated network. */
export type Route = 'self' | 'host' | 'tcp' | 'udp' | 'sim';
