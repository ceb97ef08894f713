// What the verbs objects need of those that made them. Each class takes its parent's type as a parameter, so that no
// import leads back up. `objects.ts` fills the parameters in.

import type { EventType } from '../base/constants.js';
import type { Context } from '../core/context.js';
import type { Domain } from '../core/memory/domain.js';
import type { Lifetime, Quota, Teardown } from './lifetime.js';
import type { Multicast } from './multicast.js';
import type { Port } from './port.js';

/** A device, as its objects see it. */
export interface ParentDevice {
  /** @internal */
  readonly context: Context;
  /** @internal */
  readonly port: Port;
  /** @internal */
  readonly multicast: Multicast;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal By their numbers. */
  readonly qps: Map<number, object>;
  /** @internal */
  catchUp(): void;
  /** @internal */
  raise(type: EventType, element: object, reason?: string): void;
  /** A GID in IPv6 form. */
  query_gid(index: number): string;
}

/** A protection domain, as its objects see it. */
export interface ParentPd {
  /** Its device. */
  readonly device: ParentDevice;
  /** @internal */
  readonly lifetime: Lifetime;
  /** @internal */
  readonly domain: Domain;
  /** @internal */
  adopt(noun: string, quota: Quota, teardown: Teardown, others?: Lifetime[]): Lifetime;
}
