import { afterCall } from '../core/after-call.js';
import type { Gid } from '../base/gid.js';
import { ROCE_PORT } from '../base/limits.js';
import type { Faults } from './options.js';
import { packetOf, type Frame, type Station, type Wire } from './sim-link.js';
import { Dice, VirtualRuntime } from './virtual-runtime.js';

export type Filter = (frame: Frame, to: Station) => boolean;

/** Byte 4 of the BTH is for switches to mark, so the ICRC does not cover it. */
const UNPROTECTED_BYTE = 4;

/** Carries packets between stations, with the faults that it is set to. */
export class Fabric implements Wire {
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
    const { dice, faults } = this;
    if (frame.envelope.destinationPort !== ROCE_PORT) return;
    // Every rule sees every packet, so one that only watches misses nothing.
    if ([...this.filters].filter((filter) => filter(frame, to)).length > 0 || dice.happens(faults.loss))
      return;
    for (let copies = dice.happens(faults.duplicate) ? 2 : 1; copies > 0; copies--) {
      const arriving = dice.happens(faults.corrupt) ? this.corrupted(frame) : frame;
      const heldUs = dice.happens(faults.reorder) ? 4 * Math.max(1, faults.delayUs) * dice.fraction() : 0;
      this.runtime.timer(() => this.arrive(arriving, to)).start(faults.delayUs + heldUs);
    }
  }

  private corrupted(frame: Frame): Frame {
    const copy = { ...frame, ip: Buffer.from(frame.ip) };
    const packet = packetOf(copy);
    const index = this.dice.random32() % packet.length;
    packet[index === UNPROTECTED_BYTE ? 0 : index] ^= 1 << (this.dice.random32() & 7);
    return copy;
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
