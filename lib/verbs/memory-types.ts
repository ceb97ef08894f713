/** Any `Buffer`, typed array, `DataView`, `ArrayBuffer` or `SharedArrayBuffer`. */
export type Bytes = ArrayBufferView | ArrayBufferLike;

/** A piece of local registered memory, as `mr.sge()` gives it. */
export interface Sge {
  /** The region's `addr` plus an offset. */
  addr: number;
  /** In bytes. */
  length: number;
  /** The region's local key. */
  lkey: number;
}

/** A piece of a peer's registered memory, as `mr.remote()` gives it. Plain JSON. */
export interface RemoteMemory {
  /** What a request passes as `remote_addr`. */
  addr: number;
  /** In bytes. */
  length: number;
  /** The remote key of the region or window. */
  rkey: number;
}

/** A place for one incoming message. */
export interface RecvWr {
  /** Any value; it comes back in the completion. */
  wr_id?: unknown;
  /** The memory to fill, in order. */
  sg_list?: readonly Sge[];
}
