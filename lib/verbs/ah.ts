import type { Path } from '../core/path.js';
import { Resource, type Lifetime } from './lifetime.js';
import type { ParentPd } from './parents.js';

/** An address handle: where a UD send goes. */
export class Ah<Pd extends ParentPd = ParentPd> extends Resource {
  /** Its protection domain. */
  readonly pd: Pd;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly path: Path;

  /** @internal */
  constructor(pd: Pd, path: Path) {
    super();
    this.pd = pd;
    this.path = path;
    this.lifetime = pd.adopt('address handle', 'max_ah', { destroy() {} });
  }
}
