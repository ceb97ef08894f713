import type { WrOpcode } from '../base/constants.js';
import type { Ah } from './ah.js';
import type { Mr } from './mr.js';
import type { Mw } from './mw.js';
import type { Bytes, Sge } from './memory-types.js';

export type * from './memory-types.js';

interface Request {
  /** Any value; it comes back in the completion. */
  wr_id?: unknown;
  /** `SendFlags` bits. Left out, it means `SIGNALED`. */
  send_flags?: number;
}

interface Gathers extends Request {
  /** With `SendFlags.INLINE` the entries may also be plain bytes, which need no registration. */
  sg_list?: readonly (Sge | Bytes)[];
}

interface Scatters extends Request {
  /** Where the answer goes. */
  sg_list?: readonly Sge[];
}

interface Remote {
  /** The first byte in the peer's memory. */
  remote_addr: number | bigint;
  /** The peer's key for it. */
  rkey: number;
}

/** Where a send goes, on a UD queue pair. */
interface Datagram {
  /** The device or group to send to. */
  ah?: Ah;
  /** The queue pair there; 0xffffff for a group. */
  remote_qpn?: number;
  /** Its Q_Key. With the top bit set, the sender's own is used. */
  remote_qkey?: number;
}

/** What a window is bound to. */
export interface MwBind extends Request {
  /** May be left out when `length` is 0, which unbinds a type 1 window. */
  mr?: Mr;
  /** The window's first byte. Default: `mr.addr`. */
  addr?: number;
  /** In bytes. */
  length: number;
  /** `Access` bits: the remote rights, and `ZERO_BASED` on a type 2 window. */
  mw_access_flags?: number;
}

/** What a `REG_MR` request takes. */
export interface FastRegistration extends Request {
  /** From `pd.alloc_mr`. */
  mr: Mr;
  /** The pieces of memory, which the region joins end to end. */
  segments: readonly Bytes[];
  /** Its low 8 bits become the tag of the region's keys; see `inc_rkey`. */
  key: number;
  /** `Access` bits. */
  access: number;
  /** The address of the first byte. Default: `mr.addr`. */
  iova?: number | bigint;
}

interface Does<Opcode extends WrOpcode> {
  /** What the request does, which decides its other fields. */
  opcode: Opcode;
}

interface Immediate {
  /** 32 bits that the peer finds in its receive's completion. */
  imm_data: number;
}

interface Invalidates {
  /** The key of a fast-registered region or a type 2 window. */
  invalidate_rkey: number;
}

interface Atomic extends Scatters, Remote {
  /** What to add, or to compare with. It counts modulo 2^64. */
  compare_add: number | bigint;
}

interface Swaps extends Atomic {
  /** What to store if the comparison holds. */
  swap: number | bigint;
}

interface Type2Bind extends MwBind {
  /** A type 2 window that is not bound. */
  mw: Mw;
  /** Its low 8 bits become the tag of the window's key; see `inc_rkey`. */
  rkey: number;
}

/** A work request for `post_send`. */
export type SendWr =
  | (Does<WrOpcode.SEND> & Gathers & Datagram)
  | (Does<WrOpcode.SEND_WITH_IMM> & Gathers & Datagram & Immediate)
  | (Does<WrOpcode.SEND_WITH_INV> & Gathers & Invalidates)
  | (Does<WrOpcode.RDMA_WRITE> & Gathers & Remote)
  | (Does<WrOpcode.RDMA_WRITE_WITH_IMM> & Gathers & Remote & Immediate)
  | (Does<WrOpcode.RDMA_READ> & Scatters & Remote)
  | (Does<WrOpcode.ATOMIC_FETCH_AND_ADD> & Atomic)
  | (Does<WrOpcode.ATOMIC_CMP_AND_SWP> & Swaps)
  | (Does<WrOpcode.ATOMIC_WRITE> & Gathers & Remote)
  | (Does<WrOpcode.LOCAL_INV> & Request & Invalidates)
  | (Does<WrOpcode.BIND_MW> & Type2Bind)
  | (Does<WrOpcode.REG_MR> & FastRegistration);
