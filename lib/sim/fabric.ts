import { afterCall } from '../core/after-call.js';
import type { Gid } from '../base/gid.js';
import { ROCE_PORT } from '../base/limits.js';
import { disturb } from './faults.js';
import type { Faults } from './options.js';
import type { Frame, Station, Medium } from './sim-link.js';
import { Dice, VirtualRuntime } from './virtual-runtime.js';

export type Filter = (frame: Frame, to: Station) => boolean;

/** Carries packets between stations, with the faults that it is set to. */
export class Fabric implements Medium {
  readonly runtime: VirtualRuntime;
  readonly filters = new Set<Filter>();
  faults: Required<Faults> = { loss: 0, duplicate: 0, reorder: 0, corrupt: 0, delayUs: 10 };
  private readonly dice: Dice;
  /** By the last word of their address. */
  private readonly stations = new Map<number, Station>();
  private arrived = new Map<Station, Frame[]>();

  constructor(seed: number) {
    this.dice = new Dice(seed);
    this.runtime = new VirtualRuntime(this.dice, () => this.deliver());
  }

  add(station: Station): void {
    this.stations.set(station.gid.word3, station);
  }

  remove(station: Station): void {
    this.stations.delete(station.gid.word3);
  }

  /** The filters are user code, so the packet meets them only once the engine that sent it is done. */
  carry(frame: Frame): void {
    afterCall(() => {
      for (const station of this.receiversOf(frame.envelope.destination)) this.launch(frame, station);
    });
  }

  private receiversOf(destination: Gid): Station[] {
    if (destination.isMulticast)
      return [...this.stations.values()].filter((station) => station.isMember(destination));
    const station = this.stations.get(destination.word3);
    return station?.gid.equals(destination) ? [station] : [];
  }

  private launch(frame: Frame, to: Station): void {
    if (frame.envelope.destinationPort !== ROCE_PORT) return;
    // Every rule sees every packet, so one that only watches misses nothing.
    if ([...this.filters].filter((filter) => filter(frame, to)).length > 0) return;
    disturb(frame, this.faults, this.dice, (arriving, delayUs) => {
      this.runtime.timer(() => this.arrive(arriving, to)).start(delayUs);
    });
  }

  private arrive(frame: Frame, to: Station): void {
    const frames = this.arrived.get(to);
    if (frames === undefined) this.arrived.set(to, [frame]);
    else frames.push(frame);
  }

  private deliver(): void {
    const { arrived } = this;
    if (arrived.size === 0) return;
    this.arrived = new Map();
    for (const [station, frames] of arrived)
      if (this.stations.has(station.gid.word3)) station.receive(frames);
  }
}
