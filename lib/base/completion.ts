import type { WcOpcode, WcStatus } from './constants.js';

/** The outcome of one work request. On a failure only `wr_id`, `status`, `qp_num` and `reason` are defined. */
export interface WorkCompletion<Id = number> {
  /** As it was given. */
  wr_id: Id;
  /** `WcStatus.SUCCESS`, or how it failed. */
  status: WcStatus;
  /** What it did. */
  opcode: WcOpcode;
  /** The length of the message; on a UD receive, with the 40 bytes of the GRH. */
  byte_len: number;
  /** The queue pair that it belongs to. */
  qp_num: number;
  /** `WcFlags` bits. */
  wc_flags: number;
  /** With `WcFlags.WITH_IMM`. */
  imm_data: number;
  /** With `WcFlags.WITH_INV`. */
  invalidated_rkey: number;
  /** On a UD receive, the sender's queue pair. */
  src_qp: number;
  /** On a UD receive from the network, the UDP port that the packet came from. */
  src_port: number;
  /** Why the request failed, as a sentence. */
  reason: string | undefined;
}
