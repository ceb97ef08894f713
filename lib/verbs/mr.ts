import { Access } from '../base/constants.js';
import type { Visit } from '../core/memory/domain.js';
import { badArgument } from '../base/errors.js';
import type { Grant } from '../core/memory/grant.js';
import { withTag, type KeyTable } from '../core/memory/keys.js';
import { release } from '../core/rules/rebinding.js';
import { word } from './arguments.js';
import { peerIsStuck, Resource, type Lifetime } from './lifetime.js';
import { windowOf } from './mw.js';
import type { Pd } from './pd.js';
import type { Bytes, RemoteMemory, Sge } from './work-requests.js';

const REMOTE_RIGHTS = Access.REMOTE_READ | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC;
/** With any of these a peer can reach a region: by its key, or through a receive. */
const PEER_RIGHTS = REMOTE_RIGHTS | Access.LOCAL_WRITE;

/** Each key slot has a stretch of addresses to itself, so that an address alone can find its region (WR-5). */
const ADDRESSES_PER_SLOT = 2 ** 35;

/** A made-up address that cannot be guessed. It keeps only the alignment that atomics need, so a seed repeats it. */
export function addressFor(keys: KeyTable, grant: Grant, pageOffset: number, random32: number): number {
  return (keys.slotOf(grant.key) + 1) * ADDRESSES_PER_SLOT + (random32 >>> 10) * 4096 + (pageOffset & 7);
}

export function slotAt(address: number): number {
  return Math.floor(address / ADDRESSES_PER_SLOT) - 1;
}

/** The same key with the next tag, for a `REG_MR` or `BIND_MW` work request. */
export function inc_rkey(rkey: number): number {
  const key = word('rkey', rkey);
  return withTag(key, key + 1) >>> 0;
}

/** A memory region: bytes that work requests can name. */
export class Mr<Contents extends Bytes | undefined = Bytes | undefined> extends Resource {
  /** Its protection domain. */
  readonly pd: Pd;
  /** What was registered; `undefined` for a region from `alloc_mr`. */
  readonly buffer: Contents;
  /** Whether it lies in `alloc` memory, which peers on this host reach directly. */
  readonly shared: boolean;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly grant: Grant;
  /** @internal */
  readonly maxSegments: number;

  /** @internal The grant has its key. */
  constructor(pd: Pd, grant: Grant, buffer: Contents, maxSegments: number) {
    super();
    this.pd = pd;
    this.grant = grant;
    this.buffer = buffer;
    this.maxSegments = maxSegments;
    this.shared = grant.memory.segment !== 0;
    if (this.shared && grant.rights & PEER_RIGHTS) pd.domain.share(grant);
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

  /** @internal Closes it without blocking, once no peer is in mid-copy. No new request reaches it meanwhile. */
  async closeSoon(): Promise<void> {
    const visits = this.#unshare();
    this.grant.rights &= ~REMOTE_RIGHTS;
    for (const visit of visits) await new Promise<void>((resolve) => visit.whenOver(resolve));
    this.close();
  }

  /** Hides it from the peers on this host. Returns the visits that may be touching it still. */
  #unshare(): Visit[] {
    const { grant, pd } = this;
    return pd.domain.unshare(grant).filter((visit) => {
      const qp = pd.device.context.queuePairs.get(visit.qpn);
      return qp?.domain === pd.domain && ((grant.rights & REMOTE_RIGHTS) !== 0 || qp.ownRq.names(grant.key));
    });
  }

  #shutPeersOut(action: string): void {
    const { domain } = this.pd;
    if (this.#unshare().every((visit) => visit.wait())) return;
    domain.share(this.grant);
    throw peerIsStuck(action);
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
