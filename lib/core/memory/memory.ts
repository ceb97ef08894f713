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

const place = new Float64Array(3);

export function pin(bytes: Uint8Array, stable: boolean): Pinned {
  const slot = native.pin(bytes, stable, place);
  return { slot, segment: place[0], segmentOffset: place[1], pageOffset: place[2] | 0 };
}

/** A simulated network can be dropped without a `close`, since nothing outside it refers to its devices. */
const dropped = new FinalizationRegistry<number>((slot) => native.unpin(slot));

/** Bytes that copy commands can name. A fast-registered region is a chain of these. */
export class Memory {
  readonly slot: number;
  readonly segment: number;
  readonly segmentOffset: number;
  readonly pageOffset: number;
  next: Memory | undefined = undefined;
  /** It lies in another process, where a copy can fail. */
  fallible = false;

  /** `bytes` is gone once the buffer is detached or has shrunk. */
  constructor(
    readonly bytes: Uint8Array,
    readonly length: number,
    pinned: Pinned,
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
    this.next?.release();
  }
}

export const NO_MEMORY = new Memory(new Uint8Array(0), 0, {
  slot: -1,
  segment: 0,
  segmentOffset: 0,
  pageOffset: 0,
});
