import type { Context } from '../core/context.js';
import { invalid } from '../base/errors.js';
import type { Gid } from '../base/gid.js';
import type { QueuePair } from '../core/queues/queue-pair.js';
import { groupAddress, type NetworkLink } from '../links/network.js';
import { checkLimit } from './lifetime.js';

/** Which queue pairs are attached to which groups (UD-6). */
export class Multicast {
  private readonly members = new Map<string, Set<QueuePair>>();
  private readonly groupsOf = new Map<QueuePair, Map<string, Gid>>();
  /** How many groups use each address on the network; several may share one. */
  private readonly joined = new Map<string, number>();

  constructor(
    private readonly context: Context,
    private readonly network: () => NetworkLink | undefined,
  ) {}

  isAttached(qp: QueuePair): boolean {
    return this.groupsOf.has(qp);
  }

  attach(qp: QueuePair, group: Gid): void {
    const name = group.toString();
    const members = this.members.get(name) ?? new Set();
    if (members.has(qp)) return;
    checkLimit('max_mcast_qp_attach', members.size);
    if (members.size === 0) {
      checkLimit('max_mcast_grp', this.members.size);
      this.changeMembership(group, 1);
    }
    this.members.set(name, members.add(qp));
    this.groupsOf.set(qp, (this.groupsOf.get(qp) ?? new Map<string, Gid>()).set(name, group));
    this.changeDelivery(qp, group, 1);
  }

  detach(qp: QueuePair, group: Gid): void {
    const name = group.toString();
    const members = this.members.get(name);
    if (!members?.delete(qp)) throw invalid(`QP ${qp.qpn} is not attached to ${name}`);
    this.changeDelivery(qp, group, -1);
    const groups = this.groupsOf.get(qp);
    if (groups?.delete(name) && groups.size === 0) this.groupsOf.delete(qp);
    if (members.size > 0) return;
    this.members.delete(name);
    this.changeMembership(group, -1);
  }

  detachAll(qp: QueuePair): void {
    for (const group of this.groupsOf.get(qp)?.values() ?? []) this.detach(qp, group);
  }

  private onNetwork(group: Gid): Gid | undefined {
    const network = this.network();
    return network && groupAddress(group, network.gid);
  }

  private changeMembership(group: Gid, change: number): void {
    const address = this.onNetwork(group);
    if (address === undefined) return;
    const name = address.toString();
    if (!this.joined.has(name)) this.network()?.join(address);
    if (count(this.joined, name, change) === 0) this.network()?.leave(address);
  }

  private changeDelivery(qp: QueuePair, group: Gid, change: number): void {
    const { groups } = this.context;
    for (const name of new Set([group, this.onNetwork(group) ?? group].map(String))) {
      const receivers = groups.get(name) ?? new Map<QueuePair, number>();
      count(receivers, qp, change);
      if (receivers.size > 0) groups.set(name, receivers);
      else groups.delete(name);
    }
  }
}

function count<Key>(counts: Map<Key, number>, key: Key, change: number): number {
  const total = (counts.get(key) ?? 0) + change;
  if (total === 0) counts.delete(key);
  else counts.set(key, total);
  return total;
}
