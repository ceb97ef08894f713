import { Occupancy } from './completion-queue.js';
import { WrOpcode } from '../../base/constants.js';
import { bufferOrThrow } from '../../base/errors.js';
import { Memory } from '../memory/memory.js';
import { operation } from '../rules/operations.js';
import type { Path } from '../path.js';
import { Range, RangeList } from '../memory/range.js';
import { slotsFor } from './receive-ring.js';

/** `SendFlags`, for the compiler to inline. */
export const enum Flag {
  FENCE = 1,
  SIGNALED = 2,
  SOLICITED = 4,
  INLINE = 8,
  ALL = 15,
}

const SEND = operation(WrOpcode.SEND);

/** A send request in flat form: our own copy of it (WR-4), and all that the engines ever see. */
export class SendRequest {
  id: unknown = undefined;
  op = SEND;
  flags = 0;
  /** With `Flag.INLINE`, our copy of the payload. */
  readonly local = new RangeList();
  readonly remote = new Range();
  /** Immediate data, or the key to invalidate. */
  immediate = 0;
  /** The PSNs that it takes, counted on 32 bits. It has none until the packet engine begins it. */
  firstPsn = 0;
  packets = 0;
  compareAddLow = 0;
  compareAddHigh = 0;
  swapLow = 0;
  swapHigh = 0;
  /** On UD. The address handle's protection domain and the destination. */
  path: Path | undefined = undefined;
  pathPd = 0;
  remoteQpn = 0;
  remoteQkey = 0;
  /** Carries out a local request, and returns why it failed. */
  apply: (() => string | undefined) | undefined = undefined;

  constructor(readonly inlineOffset: number) {}
}

/** Requests in post order: done <= next <= started <= posted. `next` falls behind `started` on a resend. */
export class SendQueue {
  readonly slots: Occupancy;
  private readonly requests: SendRequest[] = [];
  private readonly mask: number;
  /** A multiple of 8, which suits tiny copies. */
  private readonly inlineStride: number;
  private inline: Memory | undefined = undefined;
  done = 0;
  next = 0;
  started = 0;
  posted = 0;

  constructor(
    depth: number,
    readonly maxSge: number,
    readonly maxInline: number,
  ) {
    this.slots = new Occupancy(depth);
    this.mask = slotsFor(depth) - 1;
    this.inlineStride = (maxInline + 7) & ~7;
  }

  at(index: number): SendRequest {
    return this.requests[index & this.mask];
  }

  /** Starts again from the first entry when nothing is pending, so that few are ever made and they stay in cache. */
  rewindIfIdle(): void {
    if (this.done === this.posted) this.done = this.next = this.started = this.posted = 0;
  }

  /** The entry to fill before `push`. */
  vacancy(): SendRequest {
    const slot = this.posted & this.mask;
    if (slot === this.requests.length) this.requests.push(new SendRequest(slot * this.inlineStride));
    return this.requests[slot];
  }

  push(): void {
    this.posted = (this.posted + 1) | 0;
    this.slots.used++;
  }

  /** Moves past the request at `next`. */
  advance(): void {
    this.next = (this.next + 1) | 0;
  }

  /** Marks the request at `next` as begun. */
  start(): void {
    if (this.next === this.started) this.started = (this.started + 1) | 0;
  }

  /** Takes the oldest request out. */
  shift(): SendRequest {
    const { done } = this;
    this.done = (done + 1) | 0;
    if (this.next === done) this.next = this.done;
    if (this.started === done) this.started = this.done;
    return this.at(done);
  }

  inlineMemory(): Memory {
    return (this.inline ??= Memory.own(
      bufferOrThrow((this.mask + 1) * this.inlineStride, 'inline data'),
    ).collectable());
  }

  clear(): void {
    while (this.done !== this.posted) {
      const request = this.shift();
      request.id = request.apply = undefined;
    }
    this.slots.unsignaled = this.slots.used = 0;
    this.inline?.release();
    this.inline = undefined;
  }
}
