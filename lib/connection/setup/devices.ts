import type { Gid } from '../../base/gid.js';
import type { Device } from '../../verbs/device.js';
import { Lifetime } from '../../verbs/lifetime.js';
import { open_device } from '../../verbs/open-device.js';

/** The devices that this thread's connections and listeners share, unless they are given one. */
const defaults = new Map<string, Device>();
const users = new WeakMap<Device, { count: number; onIdle: () => void }>();

/** A new device maps megabytes for each peer, so one for every call of a series would keep the collector busy. */
const LINGER_MS = 1000;

/** Something that ends with the device, if not before. */
function dependOn(device: Device, destroy: () => void): Lifetime {
  const { lifetime } = device;
  lifetime.check();
  return new Lifetime('connection', { destroy }, lifetime.quotas, undefined, [lifetime]);
}

/** Without `address`, the device for this host. It closes after its last `DeviceUse`, so make one at once. */
export function defaultDevice(address?: Gid, udpPort?: number): Device {
  const key = address ? `${address.toString()} ${udpPort}` : '';
  const known = defaults.get(key);
  if (known) return known;
  const device = open_device({ address: address?.toAddress(), udp_port: udpPort });
  const closeIfIdle = (): void => {
    if (use.count === 0) device.close();
  };
  // A UDP port that was asked for by number has to be free at once.
  const linger = udpPort ? undefined : setTimeout(closeIfIdle, LINGER_MS).unref();
  const use = { count: 0, onIdle: linger ? () => void linger.refresh() : closeIfIdle };
  defaults.set(key, device);
  users.set(device, use);
  dependOn(device, () => defaults.delete(key));
  return device;
}

/** One connection's or listener's claim on a device, and on the life of the process. */
export class DeviceUse {
  private readonly lifetime: Lifetime;
  private holding = false;
  private ended = false;

  constructor(
    private readonly device: Device,
    onDeviceClosed: () => void,
  ) {
    this.lifetime = dependOn(device, () => {
      if (this.stop()) onDeviceClosed();
    });
    this.count(1);
  }

  keepProcessAlive(on: boolean): void {
    if (on === this.holding || this.ended) return;
    this.holding = on;
    if (on) this.device.context.runtime.hold();
    else this.device.context.runtime.release();
  }

  end(): void {
    if (!this.stop()) return;
    this.lifetime.close();
    this.count(-1);
  }

  /** False if it had ended before. */
  private stop(): boolean {
    const { ended } = this;
    this.keepProcessAlive(false);
    this.ended = true;
    return !ended;
  }

  private count(change: number): void {
    const use = users.get(this.device);
    if (use && (use.count += change) === 0) use.onIdle();
  }
}
