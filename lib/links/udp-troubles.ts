import { errnoName } from '../base/errors.js';
import type { Gid } from '../base/gid.js';
import { reactor } from '../runtime/reactor.js';

/** Anyone can send us bad packets, so only so many peers are remembered. */
const MAX_PEERS = 64;
/** Longer than the usual wait between two retries. */
const RECENT_US = 30e6;

const MEANINGS: Record<string, string | undefined> = {
  EMSGSIZE:
    "the packets are larger than the route's MTU (EMSGSIZE); lower path_mtu, or a connection's pathMtu",
  ECONNREFUSED: 'its host says that nothing is on that UDP port, or a firewall rejects it (ECONNREFUSED)',
};

const BAD_ICRC =
  'its packets arrive with a wrong checksum (ICRC), as they do through NAT, which RoCE cannot cross';

/** What has lately gone wrong between a UDP link and each of its peers, kept for the `reason` of a failure. */
export class Troubles {
  private readonly latest = new Map<string, { text: string; atUs: number }>();

  /** The system refused a packet, or the network did by ICMP. */
  onError(peer: Gid, errno: number): void {
    const name = errnoName(errno);
    this.note(peer, MEANINGS[name] ?? `the packets were refused on their way (${name})`);
  }

  onBadIcrc(peer: Gid): void {
    this.note(peer, BAD_ICRC);
  }

  explain(peer: Gid): string | undefined {
    const trouble = this.latest.get(keyOf(peer));
    return trouble && reactor.nowUs() - trouble.atUs < RECENT_US ? trouble.text : undefined;
  }

  private note(peer: Gid, text: string): void {
    const { latest } = this;
    const key = keyOf(peer);
    if (!latest.delete(key) && latest.size === MAX_PEERS) latest.delete(latest.keys().next().value!);
    latest.set(key, { text, atUs: reactor.nowUs() });
  }
}

/** Far cheaper than the address's text. */
function keyOf({ word0, word1, word2, word3 }: Gid): string {
  return `${word0} ${word1} ${word2} ${word3}`;
}
