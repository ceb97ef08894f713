import { Access } from '../../base/constants.js';
import { hex } from '../../base/errors.js';
import { voidPermits } from './voiding.js';
import { isGone, NO_MEMORY, type Memory } from './memory.js';
import type { Range } from './range.js';

/** Bits that a grant holds beside the user's `Access`. */
export const enum Right {
  VALID = 0x40,
  /** Usable as an lkey, which a window is not. */
  LOCAL = 0x80,
  GATHER = VALID | LOCAL,
  SCATTER = GATHER | 1,
  /** The remote `Access` bits. */
  REMOTE = 2 | 4 | 8,
}

export type GrantKind = 'region' | 'fast region' | 'type 1 window' | 'type 2 window';

/** A key that a peer has been shown costs a barrier to withdraw, which a region that lives for a few messages is spared. */
const STEADY_MESSAGES = 8;

/** What a key allows. */
export class Grant {
  /** As a signed 32-bit number. */
  key = 0;
  rights = 0;
  start = 0.5;
  /** The bits of a remote address from 2^53 up. */
  startTop = 0;
  length = 0.5;
  memory: Memory = NO_MEMORY;
  /** Where `start` lies in the memory. */
  offset = 0.5;
  /** The queue pair that bound a type 2 window. */
  boundBy: object | undefined = undefined;
  /** The region that a window is bound to. */
  region: Grant | undefined = undefined;
  windows: Set<Grant> | undefined = undefined;
  /** How many messages have come into it as packets from this host, up to a few. */
  messages = 0;

  constructor(
    readonly kind: GrantKind,
    public pd: number,
  ) {}

  get valid(): boolean {
    return (this.rights & Right.VALID) !== 0;
  }

  /** It has taken so many messages that its key may have been shown to their senders. */
  get isSteady(): boolean {
    return this.messages === STEADY_MESSAGES;
  }

  cover(memory: Memory, offset: number, start: number, length: number, rights: number): void {
    if (this.kind === 'region' && this.valid) voidPermits();
    this.memory = memory;
    this.offset = offset;
    this.start = start;
    this.length = length;
    this.rights = rights;
    this.messages = 0;
  }

  allows(pd: number, rights: number): boolean {
    return this.pd === pd && (this.rights & rights) === rights;
  }

  /** Checks a range (MR-3), and that its buffer is still there (MR-6). If so, the range learns where it lies. */
  permits(range: Range, pd: number, rights: number): boolean {
    const offset = range.addr - this.start;
    const inside = offset >= 0 && offset + range.length <= this.length;
    if (!inside || !this.allows(pd, rights) || !this.isAttached()) return false;
    range.place(this.memory, this.offset + offset);
    return true;
  }

  /** Why `permits` said no. `use` is a noun such as "write". */
  explain(range: Range, pd: number, rights: number, use: string): string {
    const subject = `${use} with key ${hex(this.key)}`;
    const noun = this.kind.endsWith('window') ? 'window' : 'region';
    const missing = rights & ~this.rights;
    const offset = (range.addrTop - this.startTop) * 2 ** 53 + (range.addr - this.start);
    if (this.pd !== pd) return `${subject}, whose ${noun} is in another protection domain`;
    if (missing & Right.VALID)
      return `${subject}, whose ${noun} is ${noun === 'window' ? 'not bound' : 'free'}`;
    if (missing & Right.LOCAL) return `${subject}, which is a window's and so no lkey`;
    if (missing !== 0) return `${subject}, whose ${noun} lacks ${Access[missing]}`;
    if (!this.isAttached()) return `${subject}, whose buffer has been detached or shrunk`;
    return `${use} of ${range.length} bytes at offset ${offset} of a ${this.length}-byte ${noun}`;
  }

  private isAttached(): boolean {
    const { memory } = this;
    return !isGone(memory.bytes) && (memory.next === undefined || isChainAttached(memory.next));
  }
}

/** Whether a permitted range is 8 aligned, adjoining bytes of host memory (AT-1). */
export function isAtomicTarget(range: Range): boolean {
  let { memory, offset } = range;
  for (; memory.next !== undefined && offset >= memory.length; memory = memory.next) offset -= memory.length;
  return isAlignedWord(memory, offset);
}

export function isAlignedWord(memory: Memory, offset: number): boolean {
  return ((memory.pageOffset + offset) & 7) === 0 && offset + 8 <= memory.length;
}

function isChainAttached(first: Memory): boolean {
  for (let memory: Memory | undefined = first; memory !== undefined; memory = memory.next)
    if (isGone(memory.bytes)) return false;
  return true;
}
