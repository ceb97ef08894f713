import { isSharedArrayBuffer } from 'node:util/types';
import { copies } from './copy-queue.js';
import type { Pinned } from '../../base/native-types.js';
import { native } from '../../base/native.js';

/**
 * Whether a view is empty, detached or out of its shrunk buffer's bounds. `length` will not do: once it has met a
 * resizable buffer, Node 20's optimised code gives a detached view's old length.
 */
export function isGone(view: Uint8Array): boolean {
  return !(view[0] >= 0);
}

const VIEW_AFTER_COPIES = 8;
const MOST_VIEWED_BYTES = 2 ** 30;
const NO_BYTES: Uint8Array = new Uint8Array(0);
const NO_LONGS: BigInt64Array = new BigInt64Array(0);

const place = new Float64Array(3);

export function pin(bytes: Uint8Array, stable: boolean): Pinned {
  const slot = native.pin(bytes, stable, place);
  return { slot, segment: place[0], segmentOffset: place[1], pageOffset: place[2] | 0 };
}

/** A simulated network can be dropped without a `close`, since nothing outside it refers to its devices. */
const dropped = new FinalizationRegistry<number>((slot) => native.unpin(slot));

/** Bytes that copy commands can name. A fast-registered region is a chain of these. */
export class Memory {
  slot: number;
  readonly segment: number;
  readonly segmentOffset: number;
  readonly pageOffset: number;
  next: Memory | undefined = undefined;
  /** It lies in another process, where a copy can fail. Only a device without links on this host has such memory. */
  fallible = false;
  /**
   * Views for tiny copies, of its first `viewedBytes`. They start `skew` bytes before it, on a multiple of 8. Bigints
   * are the widest elements that keep every bit, and optimised code copies them without making any.
   */
  longs = NO_LONGS;
  octets = NO_BYTES;
  skew = 0;
  viewedBytes = 0;
  private tinyCopies = 0;

  /** `bytes` is gone once the buffer is detached or has shrunk. */
  constructor(
    public bytes: Uint8Array,
    readonly length: number,
    pinned: Pinned,
    /** Gives a view of memory that `bytes` only stands for. */
    private readonly view?: () => Uint8Array | undefined,
  ) {
    this.slot = pinned.slot;
    this.segment = pinned.segment;
    this.segmentOffset = pinned.segmentOffset;
    this.pageOffset = pinned.pageOffset;
  }

  /** The user's bytes, which may be detached or shrunk at any time. */
  static borrow(bytes: Uint8Array): Memory {
    return new Memory(bytes, bytes.length, pin(bytes, isSharedArrayBuffer(bytes.buffer))).collectable();
  }

  /** A buffer that user code never sees. */
  static own(buffer: ArrayBuffer): Memory {
    const bytes = new Uint8Array(buffer);
    return new Memory(bytes, bytes.length, pin(bytes, true));
  }

  /** Has garbage collection release it, if nobody else does. Whoever uses the slot has to keep this object. */
  collectable(): this {
    dropped.register(this, this.slot, this);
    return this;
  }

  release(): void {
    copies.flush();
    dropped.unregister(this);
    native.unpin(this.slot);
    // Ranges that were once checked still point here, and must keep nothing alive.
    this.bytes = this.octets = NO_BYTES;
    this.longs = NO_LONGS;
    this.viewedBytes = 0;
    this.slot = -1;
    this.next?.release();
  }

  /** Views cost as much as many copies, so they are made only for memory that is in steady use. */
  wantTinyCopies(): void {
    if (this.tinyCopies < VIEW_AFTER_COPIES && ++this.tinyCopies === VIEW_AFTER_COPIES) this.makeViews();
  }

  private makeViews(): void {
    const bytes = this.view === undefined ? this.bytes : this.view();
    if (bytes === undefined || this.fallible || isGone(bytes)) return;
    const { buffer, byteOffset } = bytes;
    // Views of a buffer that can change its size are of another kind, which would slow the copy for all.
    if (Reflect.get(buffer, 'resizable') === true || Reflect.get(buffer, 'growable') === true) return;
    this.skew = byteOffset & 7;
    this.viewedBytes = Math.min(this.length, MOST_VIEWED_BYTES);
    this.octets = new Uint8Array(buffer, byteOffset - this.skew, this.skew + this.viewedBytes);
    this.longs = new BigInt64Array(buffer, byteOffset - this.skew, (this.skew + this.viewedBytes) >> 3);
  }
}

export const UNPINNED: Pinned = { slot: -1, segment: 0, segmentOffset: 0, pageOffset: 0 };
export const NO_MEMORY = new Memory(NO_BYTES, 0, UNPINNED);
/** The `bytes` of memory that no buffer of ours holds, and that therefore cannot be detached. */
export const ALWAYS_THERE = new Uint8Array(1);
