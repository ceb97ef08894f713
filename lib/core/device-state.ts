import type { EventType } from '../base/constants.js';
import type { PortCounters } from './counters.js';
import type { KeyIssuer } from './memory/keys.js';
import type { Runtime } from './runtime.js';

/** What a queue pair needs of its device. */
export interface DeviceState {
  readonly runtime: Runtime;
  readonly counters: PortCounters;
  readonly keys: KeyIssuer;
  readonly pkeys: readonly number[];
  readonly copyPolicy: number;
  /** Queues an asynchronous event of a queue pair (EV-1). */
  raise(type: EventType, qp: { readonly qpn: number }, reason?: string): void;
}
