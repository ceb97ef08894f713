import { badArgument, invalid } from '../../base/errors.js';
import { Gid } from '../../base/gid.js';
import type { Ah, Pd } from '../../verbs/objects.js';
import type { Owner } from '../owner.js';
import type { Vector } from '../router.js';
import type { Run } from '../run.js';

type AddressAttributes = { dgid: Buffer } & Record<
  'sgid_index' | 'hop_limit' | 'traffic_class' | 'sl' | 'is_global' | 'port_num',
  number
>;

export function readVector({ run, nic }: Owner, given: AddressAttributes): Vector {
  if (given.port_num !== 1) throw badArgument('ah_attr.port_num', given.port_num, '1');
  if (!given.is_global)
    throw invalid(
      'RoCE has no LIDs, so ah_attr needs is_global and a GID; most test programs take -g 0 for that',
    );
  const source = run.gids.at(given.sgid_index);
  if (source === undefined) throw badArgument('sgid_index', given.sgid_index, `below ${run.gids.length}`);
  const dgid = Gid.fromBytes(given.dgid);
  if (dgid.isUnspecified) throw invalid("ah_attr.grh.dgid is 0; it must be the peer's GID");
  if (!dgid.isMulticast && dgid.isIpv4 !== source.gid.isIpv4)
    throw invalid(
      `${dgid.toAddress()} cannot be reached from GID ${given.sgid_index}, ${source.gid.toAddress()}`,
    );
  nic.router.checkReaches(run, dgid);
  const { traffic_class: trafficClass, hop_limit: hopLimit, sl } = given;
  return { sgid: source.gid, dgid, trafficClass, hopLimit, sl };
}

/** Datagram rsockets make a handle for their own port by its LID, and give up if that is refused. */
export function readHandleVector(owner: Owner, given: AddressAttributes): Vector {
  const own = owner.datagramAddress;
  return !given.is_global && own !== undefined ? { sgid: own, dgid: own } : readVector(owner, given);
}

/** A program's address handle. The way to a peer depends on that peer's run, which only a request tells. */
export class UserAh {
  private readonly plain: Ah;
  private detour: { peer: Run; ah: Ah } | undefined = undefined;

  constructor(
    private readonly owner: Owner,
    private readonly pd: Pd,
    private readonly vector: Vector,
  ) {
    this.plain = this.make(undefined);
  }

  toward(qpn: number): Ah {
    const { run, nic } = this.owner;
    const peer = nic.router.peerRun(run, this.vector.dgid, qpn);
    if (peer === undefined || (run.network === undefined && (peer === run || !peer.isWatched)))
      return this.plain;
    if (this.detour?.peer !== peer) {
      const ah = this.make(peer);
      this.detour?.ah.close();
      this.detour = { peer, ah };
    }
    return this.detour.ah;
  }

  close(): void {
    this.plain.close();
    this.detour?.ah.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  private make(peer: Run | undefined): Ah {
    return this.pd.create_ah(this.owner.nic.router.route(this.owner.run, this.vector, peer));
  }
}
