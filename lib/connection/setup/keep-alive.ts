import { WrOpcode } from '../../base/constants.js';
import { Alarm } from '../../runtime/alarm.js';
import type { Rendezvous } from '../../cm/rendezvous.js';
import type { Completable, Wire } from '../messages/wire.js';

const PROBE_AFTER_US = 1e6;

/** Pings a silent peer with an empty WRITE, which the transport resends until it gives the peer up. */
export class KeepAlive implements Completable {
  /** Set by whoever hears from the peer. */
  heard = false;
  private pinging = false;
  private readonly timer: Alarm;

  constructor(
    private readonly wire: Wire,
    private readonly rendezvous: Rendezvous,
    private readonly intervalUs: number,
  ) {
    this.timer = new Alarm(wire.runtime, () => this.check());
    this.timer.start(intervalUs);
  }

  complete(): void {
    this.pinging = this.heard = false;
    this.timer.start(this.intervalUs);
  }

  stop(): void {
    this.timer.stop();
  }

  private check(): void {
    const { heard, wire } = this;
    this.heard = false;
    this.timer.start(heard ? this.intervalUs : PROBE_AFTER_US);
    if (heard) return;
    if (this.pinging || !wire.hasRoom) this.rendezvous.probe();
    else this.ping();
  }

  private ping(): void {
    this.pinging = true;
    this.wire.gather(undefined, 0, 0);
    this.wire.post(WrOpcode.RDMA_WRITE, 0, 0, 0, this);
  }
}
