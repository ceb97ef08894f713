import { randomInt } from 'node:crypto';
import { VerbsError } from '../../base/errors.js';
import type { Gid } from '../../base/gid.js';
import { showAddress, type Address } from '../abi/cm.js';
import { LOOPBACK, type Run } from '../run.js';

const FIRST_EPHEMERAL = 32_768;
const EPHEMERALS = 28_232;

export interface Binder {
  readonly run: Run;
  readonly portSpace: number;
  readonly reusesAddress: boolean;
  readonly onlyItsFamily: boolean;
  readonly isListening: boolean;
}

/** A wildcard in a run with --address stands for that address, so that two such runs are like two hosts. */
function reachOf(binder: Binder, gid: Gid): Gid {
  return gid.isUnspecified ? (binder.run.network?.gid ?? gid) : gid;
}

function covers(binder: Binder, bound: Gid, gid: Gid): boolean {
  if (!bound.isUnspecified) return bound.equals(gid);
  return bound.isIpv4 === gid.isIpv4 || (!bound.isIpv4 && !binder.onlyItsFamily);
}

/** The ports of the connection manager. They are apart from TCP's and UDP's, as on Linux. */
export class Ports<T extends Binder> {
  private readonly bound = new Map<number, Map<T, Gid>>();

  /** Port 0 picks a free one. Returns the port. */
  bind(binder: T, { gid, port: wanted }: Address): number {
    const port = wanted || this.pick(binder.portSpace);
    this.check(binder, { gid, port }, binder.reusesAddress);
    const key = keyOf(binder.portSpace, port);
    this.bound.set(key, (this.bound.get(key) ?? new Map<T, Gid>()).set(binder, gid));
    return port;
  }

  /** Throws if another has the address. With `shares`, those that reuse addresses and do not listen may. */
  check(binder: T, address: Address, shares: boolean): void {
    const ours = reachOf(binder, address.gid);
    for (const [other, gid] of this.bound.get(keyOf(binder.portSpace, address.port)) ?? []) {
      if (other === binder || (shares && other.reusesAddress && !other.isListening)) continue;
      const theirs = reachOf(other, gid);
      if (covers(binder, ours, theirs) || covers(other, theirs, ours))
        throw new VerbsError(
          'EADDRINUSE',
          `${showAddress(address)} is in use, perhaps in another of your runs`,
        );
    }
  }

  release(binder: T, port: number): void {
    const key = keyOf(binder.portSpace, port);
    const binders = this.bound.get(key);
    if (binders?.delete(binder) && binders.size === 0) this.bound.delete(key);
  }

  /** `caller` is undefined for one on the network, which reaches only runs with that address. */
  listener(portSpace: number, { gid, port }: Address, caller: Run | undefined): T | undefined {
    for (const [binder, bound] of this.bound.get(keyOf(portSpace, port)) ?? []) {
      const { run } = binder;
      if (!binder.isListening || (caller === undefined && !run.network?.gid.equals(gid))) continue;
      if (covers(binder, caller === run && gid.equals(LOOPBACK) ? bound : reachOf(binder, bound), gid))
        return binder;
    }
    return undefined;
  }

  private pick(portSpace: number): number {
    const start = randomInt(EPHEMERALS);
    for (let step = 0; step < EPHEMERALS; step++) {
      const port = FIRST_EPHEMERAL + ((start + step) % EPHEMERALS);
      if (!this.bound.has(keyOf(portSpace, port))) return port;
    }
    throw new VerbsError('EADDRNOTAVAIL', 'no port is free');
  }
}

function keyOf(portSpace: number, port: number): number {
  return portSpace * 0x10000 + port;
}
