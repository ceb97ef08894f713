import { randomInt } from 'node:crypto';
import { setImmediate as nextTurn, setTimeout as sleepMs } from 'node:timers/promises';
import { endCall } from '../core/after-call.js';
import { Mtu } from '../base/constants.js';
import { badArgument, invalid, VerbsError } from '../base/errors.js';
import { Gid } from '../base/gid.js';
import { Envelope } from '../core/ip-header.js';
import { ROCE_PORT } from '../base/limits.js';
import { randomHostGid } from '../links/shm/layout.js';
import { BTH_BYTES } from '../links/format/opcodes.js';
import { bytes, fields, gid, integer } from '../verbs/arguments.js';
import type { DeviceOptions } from '../verbs/attributes.js';
import type { Device } from '../verbs/device.js';
import { answerCalls } from '../cm/manager.js';
import { COMMON_OPTIONS, openDeviceIn, type Surroundings } from '../verbs/open-device.js';
import { mtuBytes } from '../verbs/port.js';
import { Fabric, type Filter } from './fabric.js';
import type { Faults, NetworkOptions, RawSocket, Rule, SimPacket } from './options.js';
import {
  frameOf,
  isIntact,
  MAX_PACKET_BYTES,
  packetOf,
  SimLink,
  type Frame,
  type Station,
} from './sim-link.js';

const FAULT_KEYS = ['loss', 'duplicate', 'reorder', 'corrupt', 'delayUs'] as const;
const MAX_STATIONS = 0xfffe;
/** How long `run` gives a function that may be waiting for real I/O, once the network has nothing left to do. */
const DEADLOCK_GRACE_MS = 200;

function quantity(name: string, value: unknown, most = Number.MAX_SAFE_INTEGER): number {
  if (typeof value === 'number' && value >= 0 && value <= most) return value;
  throw badArgument(name, value, most === 1 ? 'a chance from 0 to 1' : 'a number of microseconds from 0');
}

function rule(close: () => void): Rule {
  return { close, [Symbol.dispose]: close };
}

/** A simulated network on virtual time. The same seed and the same program give the same run, packet for packet. */
export class Network implements Disposable {
  /** Pass it to `new Network` to replay a run. */
  readonly seed: number;
  readonly #fabric: Fabric;
  readonly #mtuBytes: number;
  /** By the last word of each of their addresses. The fabric keeps those that are open alive. */
  readonly #devices = new Map<number, WeakRef<Device>>();
  readonly #members = new WeakSet<Device>();
  #closed = false;
  #stations = 0;
  /** A rule or a listener may be running, in the middle of a step or of a verbs call. */
  #busy = false;
  /** What a rule has thrown, kept for whoever moves the clock. */
  #thrown: { error: unknown } | undefined = undefined;

  /** By default it has no faults, and a delay of 10 µs. */
  constructor(options: NetworkOptions = {}) {
    const { seed, mtu, ...faults } = fields('options', options, ['seed', 'mtu', ...FAULT_KEYS]);
    this.seed = integer('seed', seed ?? randomInt(2 ** 32), Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER);
    this.#mtuBytes = mtuBytes(integer('mtu (an Mtu)', mtu ?? Mtu.MTU_4096, Mtu.MTU_256, Mtu.MTU_4096));
    this.#fabric = new Fabric(this.seed);
    this.#configure(faults);
  }

  /** The virtual time, in microseconds since the network was made. */
  get nowUs(): number {
    return this.#fabric.runtime.nowUs();
  }

  /** Whether it has been closed. */
  get closed(): boolean {
    return this.#closed;
  }

  /** Changes the faults that are named, and leaves the others. */
  configure(faults: Faults): void {
    this.#configure(faults);
  }

  #configure(faults: unknown): void {
    const changes = Object.entries(fields('faults', faults, FAULT_KEYS));
    const checked = changes.map(([name, value]) => [
      name,
      quantity(name, value, name === 'delayUs' ? undefined : 1),
    ]);
    Object.assign(this.#fabric.faults, Object.fromEntries(checked));
  }

  /** A device on this network, with two addresses: GID 1 and, for alternate paths, GID 2. */
  open_device(options: Pick<DeviceOptions, (typeof COMMON_OPTIONS)[number]> = {}): Device {
    const given = fields('options', options, COMMON_OPTIONS);
    const fabric = this.#fabric;
    const { runtime } = fabric;
    const addresses = this.#nextAddresses();
    const networks: Surroundings['networks'] = addresses.map((address) => (context, capture) => {
      const link = new SimLink(context, address, this.#mtuBytes, fabric, capture);
      fabric.add(link);
      return link;
    });
    const device = openDeviceIn(
      { runtime, epochUs: 0, hostGid: randomHostGid(runtime), reachesHost: false, networks },
      given,
    );
    for (const address of addresses) this.#devices.set(address.word3, new WeakRef(device));
    this.#members.add(device);
    return answerCalls(device);
  }

  /** A place on this network with no device behind it, for playing a peer packet by packet. */
  open_socket(): RawSocket {
    const [address] = this.#nextAddresses();
    const received: Buffer[] = [];
    const station: Station = {
      gid: address,
      isMember: () => false,
      receive(frames) {
        for (const frame of frames) if (isIntact(frame)) received.push(packetOf(frame));
      },
    };
    const send = (dgid: string, packet: Uint8Array): void => {
      const envelope = Object.assign(new Envelope(), {
        source: address,
        destinationPort: ROCE_PORT,
        hopLimit: 64,
      });
      const view = bytes('packet', packet);
      envelope.destination = gid('dgid', dgid);
      integer("the packet's length", view.length, 1, MAX_PACKET_BYTES);
      this.#fabric.carry(frameOf(envelope, view, false));
      endCall();
    };
    this.#fabric.add(station);
    return { gid: address.toString(), received, send, ...rule(() => this.#fabric.remove(station)) };
  }

  /**
   * Drops each packet for which `matches` returns true, until the result is closed. If `matches` throws, the packet
   * goes on and `advance` or `run` throws the error.
   */
  drop(matches: (packet: SimPacket) => unknown): Rule {
    if (typeof matches !== 'function') throw badArgument('the rule', matches, 'a function');
    return this.#filter((frame, to) => this.#consult(matches, this.#describe(frame, to)));
  }

  /** Drops all packets between two devices, in both directions, until the result is closed. */
  partition(a: Device, b: Device): Rule {
    for (const device of [a, b]) {
      if (!this.#members.has(device)) throw badArgument('a side', device, 'a device of this network');
    }
    return this.#filter(({ envelope }, station) => {
      const [from, to] = [envelope.source, station.gid].map((address) => this.#deviceAt(address));
      return (from === a && to === b) || (from === b && to === a);
    });
  }

  /** Moves the clock, and with it all packets and timers. Events and promises follow in microtasks. */
  advance(microseconds: number): void {
    const endUs = this.nowUs + quantity('microseconds', microseconds);
    while (this.#step(endUs));
  }

  /** Resolves once the clock has moved this far. */
  sleep(microseconds: number): Promise<void> {
    const { runtime } = this.#fabric;
    const delayUs = quantity('microseconds', microseconds);
    return new Promise((resolve) => runtime.timer(() => runtime.defer(resolve)).start(delayUs));
  }

  /**
   * Runs a function, and moves the clock whenever it waits. Throws, naming the seed, in a deadlock (EDEADLK) or once
   * `limitUs` have passed (ETIMEDOUT); the default is ten virtual minutes.
   */
  async run<Result>(
    program: () => Result | Promise<Result>,
    options: { limitUs?: number } = {},
  ): Promise<Result> {
    if (typeof program !== 'function') throw badArgument('program', program, 'a function');
    const limitUs = quantity('limitUs', fields('options', options, ['limitUs']).limitUs ?? 600e6, Infinity);
    const endUs = this.nowUs + limitUs;
    const { runtime } = this.#fabric;
    const progress = { done: false };
    const result = (async () => program())().finally(() => (progress.done = true));
    const ended = result.then(Boolean, Boolean);
    for (;;) {
      await nextTurn();
      this.#rethrow();
      if (progress.done) return result;
      const { deferred } = runtime;
      if (runtime.nextDeadlineUs === Infinity) {
        await this.#awaitRealWork(ended, progress);
        continue;
      }
      // User code that has nothing new to see needs no turn, except now and then for real I/O.
      for (
        let steps = 0;
        steps < 256 && runtime.deferred === deferred && runtime.nextDeadlineUs !== Infinity;
        steps++
      ) {
        if (!this.#step(endUs))
          throw this.#stopped('ETIMEDOUT', `the function has not finished in ${limitUs} µs`);
      }
    }
  }

  /** Closes its devices. Throws, once all are closed, if a capture could not be written whole. */
  close(): void {
    const errors: unknown[] = [];
    this.#closed = true;
    for (const device of this.#devices.values()) {
      try {
        device.deref()?.close();
      } catch (error) {
        errors.push(error);
      }
    }
    if (errors.length > 0) throw errors[0];
  }

  /** The same as `close`. */
  [Symbol.dispose](): void {
    this.close();
  }

  async #awaitRealWork(ended: Promise<unknown>, progress: { done: boolean }): Promise<void> {
    for (let waitedMs = 0; !progress.done && this.#fabric.runtime.nextDeadlineUs === Infinity; waitedMs++) {
      if (waitedMs > DEADLOCK_GRACE_MS)
        throw this.#stopped('EDEADLK', 'deadlock: the function waits, and no packet or timer is pending');
      await Promise.race([ended, sleepMs(1)]);
    }
  }

  #step(limitUs: number): boolean {
    if (this.#busy) throw invalid('the clock cannot be moved from inside a rule');
    this.#busy = true;
    try {
      endCall();
      this.#rethrow();
      const moved = this.#fabric.runtime.step(limitUs);
      this.#rethrow();
      return moved;
    } finally {
      this.#busy = false;
    }
  }

  /** A rule runs as some verbs call returns, and that call has not failed, so the rule must not throw through it. */
  #consult(matches: (packet: SimPacket) => unknown, packet: SimPacket): boolean {
    const wasBusy = this.#busy;
    this.#busy = true;
    this.#fabric.runtime.deferred++; // it may resolve a promise that `run`'s function waits for
    try {
      const verdict = matches(packet);
      if (verdict instanceof Promise) throw invalid('a rule has to decide at once; it cannot be async');
      return Boolean(verdict);
    } catch (error) {
      this.#thrown ??= { error };
      return false;
    } finally {
      this.#busy = wasBusy;
    }
  }

  #rethrow(): void {
    const thrown = this.#thrown;
    this.#thrown = undefined;
    if (thrown !== undefined) throw thrown.error;
  }

  #stopped(code: string, what: string): VerbsError {
    return new VerbsError(code, `${what} (seed ${this.seed}, at ${Math.round(this.nowUs)} µs)`);
  }

  #filter(filter: Filter): Rule {
    const { filters } = this.#fabric;
    filters.add(filter);
    return rule(() => filters.delete(filter));
  }

  /** From 198.18.0.0/15, which is set aside for tests. */
  #nextAddresses(): Gid[] {
    if (this.#closed) throw invalid('the network is closed');
    if (this.#stations === MAX_STATIONS)
      throw new VerbsError('ENOMEM', `a network has room for ${MAX_STATIONS} devices`);
    const number = ++this.#stations;
    return [18, 19].map((network) => Gid.fromIpv4([198, network, number >> 8, number & 0xff]));
  }

  #deviceAt(address: Gid): Device | undefined {
    return this.#devices.get(address.word3)?.deref();
  }

  #describe(frame: Frame, to: Station): SimPacket {
    const { source, destination } = frame.envelope;
    const packet = Buffer.from(packetOf(frame));
    const field = (at: number): number => (packet.length < BTH_BYTES ? 0 : packet.readUIntBE(at, 3));
    return {
      from: this.#deviceAt(source),
      to: this.#deviceAt(to.gid),
      sgid: source.toString(),
      dgid: destination.toString(),
      opcode: packet[0],
      psn: field(9),
      dest_qp: field(5),
      resend: frame.resend,
      bytes: packet,
    };
  }
}
