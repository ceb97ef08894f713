import type { WrOpcode } from '../core/constants.js';
import type { Ah } from './ah.js';
import type { Mr } from './mr.js';
import type { Mw } from './mw.js';

/** Any `Buffer`, typed array, `DataView`, `ArrayBuffer` or `SharedArrayBuffer`. */
export type Bytes = ArrayBufferView | ArrayBufferLike;

/** A piece of local registered memory, as `mr.sge()` gives it. */
export interface Sge {
  addr: number;
  length: number;
  lkey: number;
}

/** A piece of a peer's registered memory, as `mr.remote()` gives it. Plain JSON. */
export interface RemoteMemory {
  addr: number;
  length: number;
  rkey: number;
}

/** A place for one incoming message. */
export interface RecvWr {
  /** Any value; it comes back in the completion. */
  wr_id?: unknown;
  sg_list?: readonly Sge[];
}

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
  sg_list?: readonly Sge[];
}

interface Remote {
  remote_addr: number | bigint;
  rkey: number;
}

/** Where a send goes, on a UD queue pair. */
interface Datagram {
  ah?: Ah;
  remote_qpn?: number;
  remote_qkey?: number;
}

/** What a window is bound to. */
export interface MwBind extends Request {
  /** May be left out when `length` is 0, which unbinds a type 1 window. */
  mr?: Mr;
  addr?: number;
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

/** A work request for `post_send`. */
export type SendWr =
  | ({ opcode: WrOpcode.SEND } & Gathers & Datagram)
  | ({ opcode: WrOpcode.SEND_WITH_IMM; imm_data: number } & Gathers & Datagram)
  | ({ opcode: WrOpcode.SEND_WITH_INV; invalidate_rkey: number } & Gathers)
  | ({ opcode: WrOpcode.RDMA_WRITE } & Gathers & Remote)
  | ({ opcode: WrOpcode.RDMA_WRITE_WITH_IMM; imm_data: number } & Gathers & Remote)
  | ({ opcode: WrOpcode.RDMA_READ } & Scatters & Remote)
  | ({ opcode: WrOpcode.ATOMIC_FETCH_AND_ADD; compare_add: number | bigint } & Scatters & Remote)
  | ({ opcode: WrOpcode.ATOMIC_CMP_AND_SWP; compare_add: number | bigint; swap: number | bigint } & Scatters &
      Remote)
  | ({ opcode: WrOpcode.LOCAL_INV; invalidate_rkey: number } & Request)
  | ({ opcode: WrOpcode.BIND_MW; mw: Mw; rkey: number } & MwBind)
  | ({ opcode: WrOpcode.REG_MR } & FastRegistration);
