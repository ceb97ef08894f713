import { performance } from 'node:perf_hooks';
import { addNeighbour } from '../engines/loopback/neighbours.js';
import { randomHostGid } from '../links/shm/layout.js';
import { reactor } from '../runtime/reactor.js';
import type { AsyncEvent } from '../verbs/device.js';
import type { Device } from '../verbs/device.js';
import { openDeviceIn } from '../verbs/open-device.js';
import { Agenda } from './agenda.js';
import { Router } from './router.js';
import { Scheduler } from './scheduler.js';

export interface Polled {
  /** Gives a test of whether the program has polled all that has completed so far. */
  watchPolling(): () => boolean;
}

/** What all runs share: one device, so that their queue pairs reach each other as those of one thread do. */
export class Nic {
  readonly device: Device;
  readonly agenda = new Agenda();
  readonly router: Router;
  readonly scheduler: Scheduler;
  /** Who hears of each object's asynchronous events. */
  readonly listeners = new WeakMap<object, (event: AsyncEvent) => void>();
  /** By queue pair number, the completion queues of the programs' queue pairs. */
  readonly cqsOfQp = new Map<number, Polled[]>();

  constructor() {
    reactor.prepare();
    reactor.spins = false;
    const epochUs = performance.timeOrigin * 1000;
    const hostGid = randomHostGid(reactor);
    this.device = openDeviceIn({ runtime: reactor, epochUs, hostGid, reachesHost: false, networks: [] }, {});
    addNeighbour(this.device.context);
    this.device.on('event', (event) => this.listeners.get(event.element)?.(event));
    this.router = new Router(this.device.context, this.agenda);
    this.scheduler = new Scheduler(this.agenda, () => !this.router.isOnNetwork);
  }
}
