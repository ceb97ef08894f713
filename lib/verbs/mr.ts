import { Access } from '../base/constants.js';
import type { Visit } from '../core/memory/domain.js';
import { badArgument, invalid, VerbsError } from '../base/errors.js';
import { voidPermits } from '../core/memory/voiding.js';
import { Right, type Grant } from '../core/memory/grant.js';
import { withTag, type KeyTable } from '../core/memory/keys.js';
import { lacksLocalWrite, release } from '../core/rules/rebinding.js';
import { accessFlags, bytes, fields, integer, iovaOf, word } from './arguments.js';
import { peerIsStuck, Resource, sibling, type Lifetime } from './lifetime.js';
import { LIMITS } from '../base/limits.js';
import { Memory } from '../core/memory/memory.js';
import { windowOf } from './mw.js';
import type { ParentPd } from './parents.js';
import type { Bytes, RemoteMemory, Sge } from './memory-types.js';

/** With any of these a peer can reach a region: by its key, or through a receive. */
const PEER_RIGHTS = Right.REMOTE | Access.LOCAL_WRITE;

/** Each key slot has a stretch of addresses to itself, so that an address alone can find its region (WR-5). */
const ADDRESSES_PER_SLOT = 2 ** 35;

/** A made-up address that cannot be guessed. It keeps only the alignment that atomics need, so a seed repeats it. */
export function addressFor(keys: KeyTable, grant: Grant, pageOffset: number, random32: number): number {
  return (keys.slotOf(grant.key) + 1) * ADDRESSES_PER_SLOT + (random32 >>> 10) * 4096 + (pageOffset & 7);
}

export function slotAt(address: number): number {
  return Math.floor(address / ADDRESSES_PER_SLOT) - 1;
}

/** Checks what a region is to be registered with (MR-1, MR-5). */
export function readRegion(
  access: unknown,
  iova: unknown,
  length: number,
): { rights: number; start: number | undefined } {
  const rights = accessFlags('access', access);
  const start = iovaOf(iova, rights, length);
  if (lacksLocalWrite(rights, rights))
    throw invalid('access has REMOTE_WRITE or REMOTE_ATOMIC, which need LOCAL_WRITE');
  integer("the buffer's length", length, 0, LIMITS.max_mr_size);
  return { rights, start };
}

/** The same key with the next tag, for a `REG_MR` or `BIND_MW` work request. */
export function inc_rkey(rkey: number): number {
  const key = word('rkey', rkey);
  return withTag(key, key + 1) >>> 0;
}

/** A memory region: bytes that work requests can name. */
export class Mr<
  Contents extends Bytes | undefined = Bytes | undefined,
  Pd extends ParentPd = ParentPd,
> extends Resource {
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly grant: Grant;
  /** @internal */
  readonly maxSegments: number;
  #pd!: Pd;
  #buffer!: Contents;
  #shared = false;

  /** @internal The grant has its key. */
  constructor(pd: Pd, grant: Grant, buffer: Contents, maxSegments: number) {
    super();
    this.grant = grant;
    this.maxSegments = maxSegments;
    this.#open(pd, buffer);
    this.lifetime = pd.adopt('memory region', 'max_mr', {
      obstacle: () => (grant.windows?.size ? 'a window is bound to it' : undefined),
      clearObstacle() {
        for (const window of grant.windows ?? []) windowOf.get(window)?.lifetime.dispose();
      },
      destroy: () => {
        this.#shutPeersOut('close the memory region');
        const { length } = grant;
        release(grant);
        grant.length = length; // `sge` still describes it, for a request that is to fail
        pd.device.context.keys.retire(grant);
      },
    });
  }

  /** Its protection domain. */
  get pd(): Pd {
    return this.#pd;
  }

  /** What was registered; `undefined` for a region from `alloc_mr`. */
  get buffer(): Contents {
    return this.#buffer;
  }

  /** Whether it lies in `alloc` memory, which peers on this host reach directly. */
  get shared(): boolean {
    return this.#shared;
  }

  /** The address of its first byte. It is never a real pointer. */
  get addr(): number {
    return this.grant.start;
  }

  /** In bytes. */
  get length(): number {
    return this.grant.length;
  }

  /** The key for local access. */
  get lkey(): number {
    return this.grant.key;
  }

  /** The key for remote access. */
  get rkey(): number {
    return this.grant.key;
  }

  /** Part of it, for an `sg_list`. By default all from `offset` on. */
  sge(offset = 0, length?: number): Sge {
    const { grant } = this;
    const checked = this.#lengthOf(offset, length);
    return { addr: grant.start + offset, length: checked, lkey: grant.key };
  }

  /** Part of it, for a peer to name in its requests. By default all from `offset` on. */
  remote(offset = 0, length?: number): RemoteMemory {
    const { grant } = this;
    const checked = this.#lengthOf(offset, length);
    return { addr: grant.start + offset, length: checked, rkey: grant.key };
  }

  /**
   * Changes its memory, its rights or its domain, as if it were closed and registered anew, but under the same keys.
   * Read `addr` again after a change of `buffer`. If it throws, nothing has changed.
   */
  rereg_mr(changes: { buffer?: Contents; access?: number; pd?: Pd }): void {
    const given = fields('changes', changes, ['buffer', 'access', 'pd']);
    const view = given.buffer === undefined ? undefined : bytes('buffer', given.buffer);
    // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- importing the class would make a circle
    const pd = sibling('pd', given.pd ?? this.pd, this.pd.constructor as new () => Pd, this.lifetime);
    const memory = view && Memory.borrow(view);
    try {
      // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- it has been found to be bytes
      this.reregister(pd, given.access, memory, undefined, (given.buffer ?? this.buffer) as Contents);
    } catch (error) {
      memory?.release();
      throw error;
    }
  }

  /** @internal What is undefined stays as it is. Once this has returned, the region releases `memory`. */
  reregister(pd: Pd, access: unknown, memory?: Memory, iova?: number, buffer = this.buffer): void {
    const { grant } = this;
    const { length, pageOffset } = memory ?? grant.memory;
    const { rights, start } = readRegion(access ?? grant.rights & ~Right.GATHER, iova, length);
    this.lifetime.check();
    if (grant.kind !== 'region')
      throw invalid('a region from alloc_mr is changed by REG_MR, not by rereg_mr');
    if (grant.windows?.size)
      throw new VerbsError('EBUSY', 'cannot change the memory region: a window is bound to it');
    // A made-up address keeps the alignment of its memory.
    const isMadeUp = slotAt(grant.start) === pd.device.context.keys.table.slotOf(grant.key);
    const addr = start ?? (isMadeUp ? grant.start - (grant.start % 8) + (pageOffset & 7) : grant.start);
    iovaOf(addr, 0, length);
    this.#shutPeersOut('change the memory region');
    if (memory !== undefined) release(grant);
    grant.cover(memory ?? grant.memory, 0, addr, length, rights | Right.GATHER);
    grant.pd = pd.domain.id;
    this.lifetime.moveTo(pd.lifetime);
    this.#open(pd, buffer);
  }

  #open(pd: Pd, buffer: Contents): void {
    const { grant } = this;
    this.#pd = pd;
    this.#buffer = buffer;
    this.#shared = grant.memory.segment !== 0;
    if (this.shared && grant.rights & PEER_RIGHTS) pd.domain.share(grant);
  }

  /** @internal Closes it without blocking, once no peer is in mid-copy. No new request reaches it meanwhile. */
  async closeSoon(): Promise<void> {
    const visits = this.#unshare();
    this.grant.rights &= ~Right.REMOTE;
    voidPermits();
    for (const visit of visits) await new Promise<void>((resolve) => visit.whenOver(resolve));
    this.close();
  }

  /** Hides it from the peers on this host. Returns the visits that may be touching it still. */
  #unshare(): Visit[] {
    const { grant, pd } = this;
    return pd.domain.unshare(grant).filter((visit) => {
      const qp = pd.device.context.queuePairs.get(visit.qpn);
      return qp?.domain === pd.domain && ((grant.rights & Right.REMOTE) !== 0 || qp.ownRq.names(grant.key));
    });
  }

  #shutPeersOut(action: string): void {
    const { grant } = this;
    const { domain } = this.pd;
    if (!this.#unshare().every((visit) => visit.wait())) {
      domain.share(grant);
      throw peerIsStuck(action);
    }
    // Their senders have been told that small messages arrived, which may still be in the ring. An ordinary buffer
    // that is not yet steady has none there, and reading packets into it now could show its key after all.
    if ((this.shared && grant.rights & Access.LOCAL_WRITE) || grant.isSteady) domain.readRing();
  }

  /** A range that leaves the region is allowed here: as on hardware, it fails in the request that uses it (WR-3). */
  #lengthOf(offset: number, given: number | undefined): number {
    if (!Number.isSafeInteger(offset) || offset < 0) throw badArgument('offset', offset, 'an integer from 0');
    const length = given ?? this.grant.length - offset;
    if (Number.isSafeInteger(length) && length >= 0) return length;
    if (given === undefined)
      throw badArgument('offset', offset, `at most the region's length of ${this.length}`);
    throw badArgument('length', given, 'an integer from 0');
  }
}
