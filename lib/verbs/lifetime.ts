import { inspect, type InspectOptions } from 'node:util';
import { endCall } from '../core/after-call.js';
import { badArgument, invalid, VerbsError } from '../base/errors.js';
import { LIMITS } from '../base/limits.js';
import { summary } from './summary.js';

export type Quota = 'max_qp' | 'max_cq' | 'max_pd' | 'max_mr' | 'max_mw' | 'max_ah' | 'max_srq';

/** Throws unless there is room for one more than `used`. */
export function checkLimit(limit: keyof typeof LIMITS, used: number): void {
  if (used < LIMITS[limit]) return;
  throw new VerbsError('ENOMEM', `the device has reached its ${limit} of ${LIMITS[limit]}`);
}

/** Counts a device's objects against its limits (DS-4). */
export class Quotas {
  private readonly used = new Map<Quota, number>();

  check(quota: Quota): void {
    checkLimit(quota, this.used.get(quota) ?? 0);
  }

  count(quota: Quota, change: number): void {
    this.used.set(quota, (this.used.get(quota) ?? 0) + change);
  }
}

export interface Teardown {
  /** Why it cannot be closed now, besides objects that depend on it. */
  obstacle?(): string | undefined;
  /** Removes the obstacle. */
  clearObstacle?(): void;
  /** May throw EBUSY, and then leaves everything as it was. */
  destroy(): void;
}

/** When an object may be closed, and what has to be closed before it (DS-1). */
export class Lifetime {
  closed = false;
  private dependents: Set<Lifetime> | undefined = undefined;

  /** The first parent is the device's. The quota has been checked. */
  constructor(
    readonly noun: string,
    private readonly teardown: Teardown,
    readonly quotas: Quotas,
    private readonly quota?: Quota,
    private parents: readonly Lifetime[] = [],
  ) {
    if (quota !== undefined) quotas.count(quota, 1);
    for (const parent of parents) (parent.dependents ??= new Set()).add(this);
  }

  /** Any use of a closed object is EINVAL (DS-4). */
  check(): void {
    if (this.closed) throw invalid(`the ${this.noun} is closed`);
  }

  /** Gives it one parent in place of those that it had. */
  moveTo(parent: Lifetime): void {
    for (const old of this.parents) old.dependents?.delete(this);
    this.parents = [parent];
    (parent.dependents ??= new Set()).add(this);
  }

  close(): void {
    if (this.closed) return;
    const [user] = this.dependents ?? [];
    const obstacle = user === undefined ? this.teardown.obstacle?.() : `a ${user.noun} still uses it`;
    if (obstacle !== undefined) throw new VerbsError('EBUSY', `cannot close the ${this.noun}: ${obstacle}`);
    this.end();
    endCall();
  }

  dispose(): void {
    this.disposeQuietly();
    endCall();
  }

  private disposeQuietly(): void {
    if (this.closed) return;
    // Queue pairs go first: they are what lets a peer in, so regions then need not wait for it.
    const dependents = [...(this.dependents ?? [])];
    for (const dependent of dependents) if (dependent.quota === 'max_qp') dependent.disposeQuietly();
    for (const dependent of dependents) dependent.disposeQuietly();
    this.teardown.clearObstacle?.();
    this.end();
  }

  private end(): void {
    this.teardown.destroy();
    this.closed = true;
    if (this.quota !== undefined) this.quotas.count(this.quota, -1);
    for (const parent of this.parents) parent.dependents?.delete(this);
  }
}

/** What every verbs object has. */
export abstract class Resource implements Disposable {
  /** @internal */
  abstract readonly lifetime: Lifetime;

  /** Whether it has been closed, by itself or along with what it belongs to. */
  get closed(): boolean {
    return this.lifetime.closed;
  }

  /** Destroys it. Throws EBUSY while something depends on it; a second call does nothing. */
  close(): void {
    this.lifetime.close();
  }

  /** Closes what depends on it, and then it. */
  [Symbol.dispose](): void {
    this.lifetime.dispose();
  }

  /** @internal */
  [inspect.custom](_depth: number, options: InspectOptions): string {
    return summary(this, options);
  }
}

/** An argument that has to be an open object of the same device as `user` (DS-4). */
export function sibling<T extends { lifetime: Lifetime }>(
  name: string,
  value: unknown,
  kind: abstract new (...parts: never[]) => T,
  user: Lifetime,
): T {
  if (!(value instanceof kind)) throw badArgument(name, value, `a ${kind.name}`);
  if (value.lifetime.closed) throw invalid(`${name} is closed`);
  if (value.lifetime.quotas !== user.quotas) throw invalid(`${name} belongs to another device`);
  return value;
}

export function peerIsStuck(action: string): VerbsError {
  return new VerbsError('EBUSY', `cannot ${action}: a peer on this host is stopped in mid-copy; try again`);
}
