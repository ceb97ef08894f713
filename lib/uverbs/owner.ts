import type { Gid } from '../base/gid.js';
import type { Memory } from '../core/memory/memory.js';
import type { Doorbells } from './doorbells.js';
import type { DeviceFile } from './file.js';
import type { Nic } from './nic.js';
import type { Run } from './run.js';

/** The process that an object belongs to. */
export interface Owner {
  readonly nic: Nic;
  readonly run: Run;
  readonly doorbells: Doorbells;
  /** The address that its latest UD id of the connection manager has. */
  datagramAddress?: Gid;
  /** Prints a line on the run's standard error. */
  explain(text: string, qpNum?: number): void;
  fileAt(fd: number): DeviceFile | undefined;
  pin(address: number, length: number): Memory;
}
