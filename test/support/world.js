import { setTimeout } from 'node:timers/promises';
import { Host } from './host.js';
import { Place } from './place.js';
import { Side } from './side.js';

/** Index 1 is a full member of partition 1, index 2 a limited one, and index 3 a full member of partition 2. */
const PKEYS = [0x8001, 0x0001, 0x8002];
const VIRTUAL_TIME_LIMIT_US = 1e11;

/** What one test gets: devices joined by one route, and a clock that is virtual on the simulator. */
export class World {
  #here = new Place();
  #there;
  #hosts = [];
  #near;
  #far;
  #seed = 0;
  #closed = false;

  constructor(route, remotePlace) {
    this.route = route;
    this.net = route.network?.();
    this.#there = remotePlace ?? this.#here;
  }

  /** The device of each pair's `a`, in this thread. */
  get near() {
    return (this.#near ??= this.#open(this.#here));
  }

  /** The device of each pair's `b`, wherever the route puts it. */
  get far() {
    return (this.#far ??= this.#open(this.#there));
  }

  /** One more device in the place of `far`. */
  openFar = (options) => this.#open(this.#there, options);

  /**
   * Two queue pairs that know each other, in RTS. The options are those of `Side`, for both or under `a` and `b`;
   * also `host`, and `state` to stop at RESET, INIT or RTR or to reach RTS by `modify_qp`.
   */
  pair = ({ a: onlyA, b: onlyB, ...both } = {}) => {
    const options = [onlyA, onlyB].map((own) => ({ ...both, ...own, attr: { ...both.attr, ...own?.attr } }));
    const a = new Side(options[0].host ?? this.near, options[0]);
    const b = new Side(options[1].host ?? this.far, options[1]);
    a.peer = b;
    b.peer = a;
    [a, b].forEach((side, n) => (options[n].state ? side.climbTo(options[n].state) : side.connect()));
    return { a, b };
  };

  nowUs = () => this.net?.nowUs ?? performance.now() * 1000;

  sleep = (us) => this.net?.sleep(us) ?? setTimeout(us / 1000);

  /** Waits for a truthy result, and gives it. */
  until = async (condition) => {
    for (let pauseUs = 10; !this.#closed; pauseUs = Math.min(2 * pauseUs, 10_000)) {
      const result = condition();
      if (result) return result;
      await this.sleep(pauseUs);
    }
    throw new Error(`the test ended while waiting for ${condition}`);
  };

  /** Gives what must not happen the time to happen. On a busy machine that can hide a fault, but not invent one. */
  quiet = async () => {
    if (this.net) return this.net.sleep(10_000);
    for (let round = 0; round < 2; round++) await Promise.all([setTimeout(1), this.#there.turn()]);
  };

  nextSeed() {
    return this.#seed++;
  }

  run(body) {
    return this.net ? this.net.run(async () => body(this), { limitUs: VIRTUAL_TIME_LIMIT_US }) : body(this);
  }

  close() {
    this.#closed = true;
    for (const { device } of this.#hosts) device.close();
    this.net?.close();
  }

  #open(place, options) {
    const all = { pkeys: PKEYS, ...this.route.deviceOptions?.(this.#hosts.length), ...options };
    const host = new Host(this, place, this.net ? this.net.open_device(all) : place.openDevice(all));
    this.#hosts.push(host);
    return host;
  }
}
