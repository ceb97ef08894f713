import { MwType } from '../base/constants.js';
import { Grant } from '../core/memory/grant.js';
import { release } from '../core/rules/rebinding.js';
import { Resource, type Lifetime } from './lifetime.js';
import type { ParentPd } from './parents.js';

/** For a region that has to close the windows bound to it. */
export const windowOf = new WeakMap<Grant, Mw>();

/** A memory window: a remote key for part of a region, which can be moved and withdrawn in send-queue order. */
export class Mw<Pd extends ParentPd = ParentPd> extends Resource {
  /** Its protection domain. */
  readonly pd: Pd;
  /** Type 1 is bound by `qp.bind_mw`, type 2 by a `BIND_MW` work request. */
  readonly type: MwType;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly grant: Grant;
  /** @internal The key that the latest `bind_mw` gave out, until that bind has run. */
  promisedKey: number | undefined = undefined;

  /** @internal */
  constructor(pd: Pd, type: MwType) {
    super();
    const { keys } = pd.device.context;
    const grant = new Grant(type === MwType.TYPE_1 ? 'type 1 window' : 'type 2 window', pd.domain.id);
    this.pd = pd;
    this.type = type;
    this.grant = grant;
    keys.issue(grant);
    windowOf.set(grant, this);
    this.lifetime = pd.adopt('memory window', 'max_mw', {
      destroy() {
        release(grant);
        keys.retire(grant);
      },
    });
  }

  /** The key of its latest binding. */
  get rkey(): number {
    return this.promisedKey ?? this.grant.key;
  }
}
