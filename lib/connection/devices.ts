import type { Gid } from '../core/gid.js';
import type { Device } from '../verbs/device.js';
import { Lifetime } from '../verbs/lifetime.js';
import { open_device } from '../verbs/open-device.js';

/** The devices that this thread's connections and listeners share, unless they are given one. */
const defaults = new Map<string, Device>();
const useCounts = new WeakMap<Device, number>();

/** Something that ends with the device, if not before. */
function dependOn(device: Device, destroy: () => void): Lifetime {
  const { lifetime } = device;
  lifetime.check();
  return new Lifetime('connection', { destroy }, lifetime.quotas, undefined, [lifetime]);
}

/** Without `address`, the device for this host. It closes with its last `DeviceUse`, so make one at once. */
export function defaultDevice(address?: Gid, udpPort?: number): Device {
  const key = address ? `${address.toString()} ${udpPort}` : '';
  let device = defaults.get(key);
  if (!device) {
    device = open_device({ address: address?.toAddress(), udp_port: udpPort });
    defaults.set(key, device);
    useCounts.set(device, 0);
    dependOn(device, () => defaults.delete(key));
  }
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
    const before = useCounts.get(this.device);
    if (before === undefined) return;
    useCounts.set(this.device, before + change);
    if (before + change === 0) this.device.close();
  }
}
