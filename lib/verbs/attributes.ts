import type { EventType, MigState, Mtu, PortState, QpState, QpType, Route } from '../core/constants.js';
import type { PortCounters } from '../core/counters.js';
import type { LIMITS } from '../core/limits.js';
import type { Cq } from './cq.js';
import type { Qp } from './qp.js';
import type { Srq } from './srq.js';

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
  copy?: CopyOptions;
  /** A pcap file to write the device's network packets to. */
  capture?: string;
  /** P_Keys for index 1 and up. Index 0 always holds 0xffff. */
  pkeys?: readonly number[];
}

/** What `query_device` reports. */
export interface DeviceAttr extends Record<keyof typeof LIMITS, number> {
  /** `DeviceCapFlags` bits. */
  device_cap_flags: number;
  phys_port_cnt: number;
  /** The size of the last-level cache. */
  llc_bytes: number;
  /** The instruction set of the cacheless copy. */
  copy_isa: string;
}

/** What `query_port` reports. */
export interface PortAttr {
  state: PortState;
  max_mtu: Mtu;
  /** The largest MTU that the network interface carries; 4096 without one. */
  active_mtu: Mtu;
  max_msg_sz: number;
  gid_tbl_len: number;
  pkey_tbl_len: number;
  bad_pkey_cntr: number;
  qkey_viol_cntr: number;
  /** The port that the device speaks RoCEv2 on, if it has an address. */
  udp_port: number | undefined;
}

/** What `counters` reports. */
export interface Counters extends PortCounters {
  copy_cached_bytes: number;
  copy_cacheless_bytes: number;
  /** The present estimate, in adaptive mode. Unlike the others it also falls. */
  working_set_bytes: number;
}

/** What a device's `'event'` carries. */
export interface AsyncEvent {
  event_type: EventType;
  element: Qp | Cq<unknown> | Srq;
  /** For an error event, why. */
  reason: string | undefined;
}

/** An address vector. */
export interface AhAttr {
  /** The peer's GID, as `query_gid` gives it, or its IP address. */
  dgid: string;
  /** Default: the first GID of this device that can reach `dgid`. */
  sgid_index?: number;
  traffic_class?: number;
  /** Default 64. */
  hop_limit?: number;
  sl?: number;
  /** The peer's port. Default 4791. */
  udp_port?: number;
}

/** The capacities of a queue pair. */
export interface QpCap {
  /** Default 128. */
  max_send_wr: number;
  /** Default 128. */
  max_recv_wr: number;
  /** Default 4. */
  max_send_sge: number;
  /** Default 4. */
  max_recv_sge: number;
  /** Default 256. */
  max_inline_data: number;
}

/** What `create_qp` takes. */
export interface QpInitAttr {
  qp_type: QpType;
  send_cq: Cq<unknown>;
  recv_cq: Cq<unknown>;
  srq?: Srq;
  cap?: Partial<QpCap>;
  /** Gives every send a completion, whatever its flags. */
  sq_sig_all?: boolean;
}

/** What `modify_qp` takes. The keys that are present, and not `undefined`, are the mask. */
export interface QpAttr {
  qp_state?: QpState;
  cur_qp_state?: QpState;
  en_sqd_async_notify?: boolean;
  /** `Access` bits. */
  qp_access_flags?: number;
  pkey_index?: number;
  port_num?: number;
  qkey?: number;
  ah_attr?: AhAttr;
  path_mtu?: Mtu;
  /** The ACK timeout is 4.096 µs × 2^timeout; 0 means never. */
  timeout?: number;
  retry_cnt?: number;
  /** 7 means for ever. */
  rnr_retry?: number;
  rq_psn?: number;
  sq_psn?: number;
  max_rd_atomic?: number;
  max_dest_rd_atomic?: number;
  min_rnr_timer?: number;
  dest_qp_num?: number;
  /** The alternate path. The other `alt_` keys go with it, and default to the primary path's values. */
  alt_ah_attr?: AhAttr;
  alt_pkey_index?: number;
  alt_port_num?: number;
  alt_timeout?: number;
  path_mig_state?: MigState;
}

/** What `query_qp` reports: the live state, and the PSNs that come next. */
export interface QpStatus extends Required<Omit<QpAttr, 'ah_attr' | 'alt_ah_attr'>> {
  qp_type: QpType;
  cap: QpCap;
  sq_sig_all: boolean;
  sq_draining: boolean;
  ah_attr: Required<AhAttr> | undefined;
  alt_ah_attr: Required<AhAttr> | undefined;
}

/** What `connect` takes besides the peer: any attribute, to override its default. */
export interface ConnectAttr extends Omit<QpAttr, 'qp_state' | 'cur_qp_state' | 'ah_attr'> {
  /** Default: the fastest that reaches the peer. */
  route?: Route;
  ah_attr?: Partial<AhAttr>;
}

/** All that a peer needs to connect to a queue pair. Plain JSON. */
export interface Endpoint {
  qp_num: number;
  /** The first PSN that this queue pair sends. */
  psn: number;
  /** The same-host GID; for a peer that is not soft-rdma, its RoCEv2 GID. */
  gid: string;
  qp_type?: QpType;
  /** The GID of the device's `address`, if it has one. */
  address?: string;
  udp_port?: number;
  /** The port's active MTU. Default 1024. */
  mtu?: Mtu;
  /** On UD, what senders pass as `remote_qkey`. */
  qkey?: number;
}

/** What `query_srq` reports. */
export interface SrqAttr {
  max_wr: number;
  max_sge: number;
  srq_limit: number;
}
