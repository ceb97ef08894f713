import { VerbsError } from '../../base/errors.js';
import type { Gid } from '../../base/gid.js';
import type { Device } from '../../verbs/device.js';
import { defaultDevice } from './devices.js';

/** This thread's device on an address and a port. Its refusals name the options of `listen` and `connect`. */
export function roceDevice(address: Gid, udpPort: number): Device {
  try {
    return defaultDevice(address, udpPort);
  } catch (error) {
    if (!(error instanceof VerbsError)) throw error;
    throw new VerbsError(error.code, error.message.replace('udp_port', 'udpPort'));
  }
}
