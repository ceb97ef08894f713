import { voidPermits } from './voiding.js';
import type { Grant } from './grant.js';
import type { Runtime } from '../runtime.js';

export const enum KeyLayout {
  /** A key is a clear top bit (so V8 needs no box), 6 random bits, a 17-bit disguised slot and an 8-bit tag. */
  SLOTS = 0x20000,
  TAG_MASK = 0xff,
}

const SLOTS: number = KeyLayout.SLOTS;

/** Finds grants by key (MR-2). */
export class KeyTable {
  private grants: (Grant | undefined)[] = [];
  /** The slots that `load` has filled. */
  private readonly loaded: number[] = [];

  /** A peer's table shows only the keys that we may use directly, and `load` reads them on first use. */
  constructor(
    readonly disguise: number,
    readonly load?: (key: number) => Grant | undefined,
  ) {}

  slotOf(key: number): number {
    return ((key >> 8) ^ this.disguise) & (KeyLayout.SLOTS - 1);
  }

  find(key: number): Grant | undefined {
    const slot = this.slotOf(key);
    const grant = slot < this.grants.length ? this.grants[slot] : undefined;
    return grant !== undefined && grant.key === key ? grant : this.findUncached(key);
  }

  at(slot: number): Grant | undefined {
    return this.grants[slot];
  }

  all(): Grant[] {
    return this.grants.filter((grant) => grant !== undefined);
  }

  put(slot: number, grant: Grant | undefined): void {
    while (this.grants.length <= slot) this.grants.push(undefined);
    if (this.grants[slot] !== undefined) voidPermits();
    this.grants[slot] = grant;
  }

  forgetLoaded(): void {
    voidPermits();
    for (const slot of this.loaded.splice(0)) this.grants[slot] = undefined;
  }

  private findUncached(key: number): Grant | undefined {
    const grant = this.load?.(key);
    if (grant === undefined) return undefined;
    this.put(this.slotOf(key), grant);
    this.loaded.push(this.slotOf(key));
    return grant;
  }
}

export function withTag(key: number, tag: number): number {
  return (key & ~KeyLayout.TAG_MASK) | (tag & KeyLayout.TAG_MASK);
}

/** Hands out keys that cannot be guessed: a random free slot, from a pool that grows with use. */
export class KeyIssuer {
  readonly table: KeyTable;
  private readonly free: number[] = [];
  private slots = 0;
  /** By slot and random bits, which together are a key's index. */
  private lastTags = new Uint8Array(0);

  constructor(private readonly runtime: Runtime) {
    this.table = new KeyTable(runtime.random32() & (KeyLayout.SLOTS - 1));
  }

  issue(grant: Grant): void {
    const { free, runtime } = this;
    while (free.length < 256 && this.slots < SLOTS) this.addSlot();
    const pick = runtime.random32() % free.length;
    const slot = free[pick];
    free[pick] = free[free.length - 1];
    free.pop();
    const random = runtime.random32();
    const high = 1 + ((random >>> 16) % 63);
    const tag = this.lastTags[(slot << 6) | high] + 1 + ((random & 0xffff) % 255);
    grant.key = withTag((high << 25) | ((slot ^ this.table.disguise) << 8), tag);
    this.table.put(slot, grant);
  }

  retire(grant: Grant): void {
    const slot = this.table.slotOf(grant.key);
    this.lastTags[(slot << 6) | (grant.key >> 25)] = grant.key & KeyLayout.TAG_MASK;
    this.table.put(slot, undefined);
    this.free.push(slot);
  }

  private addSlot(): void {
    this.free.push(this.slots++);
    if (this.slots << 6 <= this.lastTags.length) return;
    const grown = new Uint8Array(this.slots << 7);
    grown.set(this.lastTags);
    this.lastTags = grown;
  }
}
