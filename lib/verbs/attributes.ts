import type { MigState, Mtu, PortState, QpState, QpType, Route } from '../base/constants.js';
import type { PortCounters } from '../core/counters.js';
import type { LIMITS } from '../base/limits.js';

/** How the device copies. */
export interface CopyOptions {
  /** `'adaptive'`, the default, bypasses the cache once the destinations outgrow it. */
  mode?: 'adaptive' | 'cacheless' | 'memcpy';
  /** The share of the last-level cache, 1 to 100 percent, from which copies are cacheless. Default 80. */
  threshold?: number;
  /** How slowly the working-set estimate forgets, 1 to 1,000,000. Default 256. */
  period?: number;
}

/** Options of `open_device`. */
export interface DeviceOptions {
  /** A local IP address to speak RoCEv2 from: GID 1. Without it no network socket is opened. */
  address?: string;
  /** A second local address, for alternate paths: GID 2. */
  alt_address?: string;
  /** Default 4791; 0 picks a free one. */
  udp_port?: number;
  /** False sends and receives one packet at a time, without UDP GSO and GRO. Default true. */
  offload?: boolean;
  /** When copies bypass the cache. */
  copy?: CopyOptions;
  /** A pcap file to write the device's network packets to. */
  capture?: string;
  /** P_Keys for index 1 and up. Index 0 always holds 0xffff. */
  pkeys?: readonly number[];
}

/** Mapped in this way, each limit keeps its doc comment. */
type Limits = { -readonly [Name in keyof typeof LIMITS]: number };

/** What `query_device` reports. */
export interface DeviceAttr extends Limits {
  /** `DeviceCapFlags` bits. */
  device_cap_flags: number;
  /** Always 1. */
  phys_port_cnt: number;
  /** The size of the last-level cache. */
  llc_bytes: number;
  /** The instruction set of the cacheless copy. */
  copy_isa: string;
}

/** What `query_port` reports. */
export interface PortAttr {
  /** `DOWN` while the interface of the device's address is down. */
  state: PortState;
  /** Always 4096. */
  max_mtu: Mtu;
  /** The largest MTU that the network interface carries; 4096 without one. */
  active_mtu: Mtu;
  /** The longest message, in bytes. */
  max_msg_sz: number;
  /** How many GIDs `query_gid` has. */
  gid_tbl_len: number;
  /** How many P_Keys `query_pkey` has. */
  pkey_tbl_len: number;
  /** Messages dropped for their P_Key. */
  bad_pkey_cntr: number;
  /** Messages dropped for their Q_Key. */
  qkey_viol_cntr: number;
  /** The port that the device speaks RoCEv2 on, if it has an address. */
  udp_port: number | undefined;
}

/** What `counters` reports. */
export interface Counters extends PortCounters {
  /** Bytes copied through the cache. */
  copy_cached_bytes: number;
  /** Bytes copied past the cache. */
  copy_cacheless_bytes: number;
  /** The present estimate, in adaptive mode. Unlike the others it also falls. */
  working_set_bytes: number;
}

/** An address vector. */
export interface AhAttr {
  /** The peer's GID, as `query_gid` gives it, or its IP address. */
  dgid: string;
  /** Default: the first GID of this device that can reach `dgid`. */
  sgid_index?: number;
  /** The IP header's DSCP and ECN byte. Default 0. */
  traffic_class?: number;
  /** Default 64. */
  hop_limit?: number;
  /** The service level, 0 to 15. It is kept, and has no effect. */
  sl?: number;
  /** The peer's port. Default 4791. */
  udp_port?: number;
}

/** The capacities of a queue pair. */
export interface QpCap {
  /** Requests in the send queue. Default 128. */
  max_send_wr: number;
  /** Requests in the receive queue. Default 128. */
  max_recv_wr: number;
  /** Entries in a send's `sg_list`. Default 4. */
  max_send_sge: number;
  /** Entries in a receive's `sg_list`. Default 4. */
  max_recv_sge: number;
  /** Bytes in an inline request. Default 256. */
  max_inline_data: number;
}

/** What `modify_qp` takes. The keys that are present, and not `undefined`, are the mask. */
export interface QpAttr {
  /** The state to go to. Default: the present one. */
  qp_state?: QpState;
  /** The state that it has to be in now. */
  cur_qp_state?: QpState;
  /** With a move to SQD, asks for the event `SQ_DRAINED`. */
  en_sqd_async_notify?: boolean;
  /** `Access` bits. */
  qp_access_flags?: number;
  /** Its entry in the P_Key table. */
  pkey_index?: number;
  /** Always 1. */
  port_num?: number;
  /** On UD, the Q_Key that arriving messages need. */
  qkey?: number;
  /** Where the peer is. */
  ah_attr?: AhAttr;
  /** The largest payload of one packet. Both sides need the same. */
  path_mtu?: Mtu;
  /** The ACK timeout is 4.096 µs × 2^timeout; 0 means never. */
  timeout?: number;
  /** How often an unanswered request is sent again, 0 to 7. */
  retry_cnt?: number;
  /** 7 means for ever. */
  rnr_retry?: number;
  /** The PSN that it expects next. */
  rq_psn?: number;
  /** The PSN that it sends next. */
  sq_psn?: number;
  /** How many reads and atomics it may have unanswered. */
  max_rd_atomic?: number;
  /** How many reads and atomics the peer may have unanswered. */
  max_dest_rd_atomic?: number;
  /** How long a peer that finds no receive waits: from 1 (10 µs) to 31 (492 ms), and 0 for 655 ms. */
  min_rnr_timer?: number;
  /** The number of the peer's queue pair. */
  dest_qp_num?: number;
  /** The alternate path. The other `alt_` keys go with it, and default to the primary path's values. */
  alt_ah_attr?: AhAttr;
  /** `pkey_index` on the alternate path. */
  alt_pkey_index?: number;
  /** `port_num` on the alternate path. */
  alt_port_num?: number;
  /** `timeout` on the alternate path. */
  alt_timeout?: number;
  /** `REARM` readies the alternate path; once it is `ARMED`, `MIGRATED` moves to it. */
  path_mig_state?: MigState;
}

/** What `query_qp` reports: the live state, and the PSNs that come next. */
export interface QpStatus extends Required<Omit<QpAttr, 'ah_attr' | 'alt_ah_attr'>> {
  /** RC, UC or UD. */
  qp_type: QpType;
  /** Its capacities. */
  cap: QpCap;
  /** Whether every send has a completion. */
  sq_sig_all: boolean;
  /** In SQD, whether sends that had begun are still under way. */
  sq_draining: boolean;
  /** Where the peer is, once there is one. */
  ah_attr: Required<AhAttr> | undefined;
  /** The alternate path, if one is loaded. */
  alt_ah_attr: Required<AhAttr> | undefined;
}

/** What `connect` takes besides the peer: any attribute, to override its default. */
export interface ConnectAttr extends Omit<QpAttr, 'qp_state' | 'cur_qp_state' | 'ah_attr'> {
  /** Default: the fastest that reaches the peer. */
  route?: Exclude<Route, 'tcp'>;
  /** Overrides parts of the address vector that the endpoint gives. */
  ah_attr?: Partial<AhAttr>;
}

/** All that a peer needs to connect to a queue pair. Plain JSON. */
export interface Endpoint {
  /** The queue pair's number. */
  qp_num: number;
  /** The first PSN that this queue pair sends. */
  psn: number;
  /** The same-host GID; for a peer that is not soft-rdma, its RoCEv2 GID. */
  gid: string;
  /** If present, `connect` checks it against its own. */
  qp_type?: QpType;
  /** The GID of the device's `address`, if it has one. */
  address?: string;
  /** The RoCEv2 port at that address. Default 4791. */
  udp_port?: number;
  /** The port's active MTU. Default 1024. */
  mtu?: Mtu;
  /** On UD, what senders pass as `remote_qkey`. */
  qkey?: number;
}

/** What `query_srq` reports. */
export interface SrqAttr {
  /** How many receives it can hold. */
  max_wr: number;
  /** How many entries a receive may have. */
  max_sge: number;
  /** With fewer receives left than this, it raises `SRQ_LIMIT_REACHED`. 0 is never. */
  srq_limit: number;
}
