// What `soft-rdma run` and the device say to each other, as JSON on the socket that programs use too.

import type { Faults } from '../sim/options.js';

export interface RunOptions {
  address?: string;
  faults?: Faults;
  seed: number;
  /** The file's name, for messages. Its descriptor comes with `start`. */
  capture?: string;
  quiet: boolean;
  /** Where the device makes the run's folder. */
  tmpdir: string;
}

export type ToDevice = { start: RunOptions } | { finish: true };

export type FromDevice =
  | { folder: string }
  | { line: string }
  /** The answer to `finish`, or to a `start` that failed. With `unused`, no program needs the folder any more. */
  | { finished: true; error?: string; unused?: boolean };

export function encodeControl(message: ToDevice | FromDevice): Buffer {
  return Buffer.from(JSON.stringify(message));
}

/** A program's requests start with a small number. */
export function isControl(bytes: Uint8Array): boolean {
  return bytes[0] === '{'.charCodeAt(0);
}
