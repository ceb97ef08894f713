import { EventType } from 'soft-rdma';
import { ALL_RIGHTS, Memory, Region, noise } from './region.js';
import { isNetwork } from './routes.js';

/** A device with a protection domain and a record of its events. */
export class Host {
  /** Each has `name`, `element` and `reason`. */
  events = [];

  constructor(world, place, device) {
    this.world = world;
    this.place = place;
    this.device = device;
    this.pd = device.alloc_pd();
    device.on('event', (event) => this.events.push({ ...event, name: EventType[event.event_type] }));
  }

  /** The address vector that reaches this device by the route under test. */
  path(gidIndex = 1) {
    if (!isNetwork(this.world.route)) return { dgid: this.device.query_gid(0) };
    return { dgid: this.device.query_gid(gidIndex), udp_port: this.device.query_port().udp_port };
  }

  /** Unregistered memory, filled with noise. */
  memory(size, kind = this.world.route.memory) {
    return new Memory(this.place, kind, noise(size, this.world.nextSeed()));
  }

  /** Registered memory, filled with noise. */
  region({ size = 16384, access = ALL_RIGHTS, pd = this.pd, kind = this.world.route.memory, iova } = {}) {
    return new Region(this.place, kind, noise(size, this.world.nextSeed())).register(pd, access, { iova });
  }

  /** The names of the events so far of one QP, CQ or SRQ. */
  eventsOf(element) {
    return this.events.filter((event) => event.element === element).map(({ name }) => name);
  }

  /** Waits for an event. */
  event(name, element) {
    return this.world.until(() =>
      this.events.find((event) => event.name === name && event.element === element),
    );
  }

  /** Waits until a counter has reached a value. */
  counted(counter, atLeast = 1) {
    return this.world.until(() => this.device.counters()[counter] >= atLeast);
  }

  /** The drop counters that are not zero. */
  drops() {
    const counters = Object.entries(this.device.counters());
    return Object.fromEntries(counters.filter(([name, count]) => name.startsWith('drop_') && count > 0));
  }
}
