import type { DeviceOptions } from '../verbs/attributes.js';
import type { Device } from '../verbs/device.js';
import { open_device as openBareDevice } from '../verbs/open-device.js';
import { answerCalls } from './manager.js';

/** Opens a device. Without `address` it reaches this host only, and opens no network socket. */
export function open_device(options: DeviceOptions = {}): Device {
  return answerCalls(openBareDevice(options));
}
