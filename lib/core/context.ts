import type { DeviceState } from './device-state.js';
import { PortCounters } from './counters.js';
import type { Gid } from '../base/gid.js';
import { KeyIssuer } from './memory/keys.js';
import { MULTICAST_QPN } from '../base/limits.js';
import type { QueuePair } from './queues/queue-pair.js';
import type { Runtime } from './runtime.js';

const FIRST_QPN = 2;

/** A datagram that came before queue pair 1 was made. */
export interface ManagementCall {
  /** As a receive would hold it: the GRH, and then the payload. */
  received: Buffer;
  qkey: number;
  sourcePort: number;
}

/** What the engines need of one device. */
export class Context implements DeviceState {
  readonly counters = new PortCounters();
  readonly keys: KeyIssuer;
  readonly queuePairs = new Map<number, QueuePair>();
  /** The members of each multicast group, by the text of the address that its packets carry. */
  readonly groups = new Map<string, Map<QueuePair, number>>();
  /** Called inside the engine when a datagram finds no queue pair 1. */
  onManagementCall: (call: ManagementCall) => void = () => {};
  private lastQpn: number;

  constructor(
    readonly runtime: Runtime,
    readonly hostGid: Gid,
    readonly pkeys: readonly number[],
    readonly copyPolicy: number,
    readonly raise: DeviceState['raise'],
  ) {
    this.keys = new KeyIssuer(runtime);
    // A random start keeps a restarted program from answering to its predecessor's numbers.
    this.lastQpn = FIRST_QPN + (runtime.random32() & 0xfffff);
  }

  /** Numbers count up and wrap, so that a late packet is unlikely to find a new owner (QP-8). */
  nextQpn(): number {
    do this.lastQpn = this.lastQpn + 1 === MULTICAST_QPN ? FIRST_QPN : this.lastQpn + 1;
    while (this.queuePairs.has(this.lastQpn));
    return this.lastQpn;
  }
}
