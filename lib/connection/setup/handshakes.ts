import { VerbsError } from '../../base/errors.js';
import type { Device } from '../../verbs/device.js';
import type { Qp } from '../../verbs/objects.js';
import type { Peer } from '../../cm/management-port.js';
import type { Settings } from '../options.js';
import { Attempt, type Rendezvous } from '../../cm/rendezvous.js';
import { Session } from '../session.js';
import { isShortage, warnOfShortage } from './shortage.js';

const MAX_HALF_OPEN = 256;
const MAX_HALF_OPEN_FOR_EACH_PEER = 64;
/** After this long, a half-open connection has to make way when there is no other room. */
const GRACE_US = 1e6;

interface HalfOpen {
  readonly session: Session;
  readonly peer: Peer | undefined;
  readonly sinceUs: number;
}

/** A listener's connections that are not open yet. Anyone on the network can begin one, so they are bounded. */
export class Handshakes {
  /** Oldest first. */
  private readonly pending = new Set<HalfOpen>();

  constructor(
    private readonly settings: Settings,
    private readonly onOpen: (session: Session) => void,
  ) {}

  admits({ gid, udpPort }: Peer): boolean {
    const all = [...this.pending];
    const own = all.filter(({ peer }) => peer?.udpPort === udpPort && peer.gid.equals(gid));
    if (own.length >= MAX_HALF_OPEN_FOR_EACH_PEER) return false;
    if (all.length < MAX_HALF_OPEN) return true;
    const [oldest] = all;
    if (oldest.session.wire.runtime.nowUs() - oldest.sinceUs < GRACE_US) return false;
    this.drop(oldest);
    return true;
  }

  /** Without `peer`, the caller is on this host. False if it could not begin, for want of memory or descriptors, or because the request makes no sense. */
  begin(device: Device, peer: Peer | undefined, answer: (qp: Qp) => Rendezvous): boolean {
    let session: Session | undefined;
    try {
      session = new Session(device, this.settings, peer === undefined);
      session.join(answer(session.wire.qp), false);
    } catch (error) {
      if (isShortage(error)) warnOfShortage(error);
      session?.fail(error);
      return false;
    }
    void this.awaitOpen({ session, peer, sinceUs: session.wire.runtime.nowUs() });
    return true;
  }

  close(): void {
    for (const halfOpen of this.pending) this.drop(halfOpen);
  }

  private async awaitOpen(halfOpen: HalfOpen): Promise<void> {
    const { session } = halfOpen;
    const attempt = new Attempt(session.wire.runtime, this.settings.timeout, session.remoteAddress);
    this.pending.add(halfOpen);
    try {
      await attempt.wait(session.opened.promise);
      this.pending.delete(halfOpen);
      this.onOpen(session);
    } catch {
      this.drop(halfOpen);
    } finally {
      attempt.close();
    }
  }

  private drop(halfOpen: HalfOpen): void {
    this.pending.delete(halfOpen);
    halfOpen.session.fail(new VerbsError('ECANCELED', 'the handshake was given up'));
  }
}
