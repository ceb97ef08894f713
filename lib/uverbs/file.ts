import { VerbsError } from '../base/errors.js';
import { Finding, type FileKind, type Need } from './protocol.js';

/** Something that a program holds a descriptor of. */
export interface DeviceFile {
  readonly kind: FileKind;
  /** Gives the program its descriptor, once. `send` must not keep it, since it may be closed afterwards. */
  handOver(send: (fd: number) => void): void;
  /** Carries out what the program wrote to it. */
  execute?(call: Call): Answer | undefined;
  close(): void;
}

/** Bytes for the program's memory. */
export interface Answer {
  address: bigint;
  data: Buffer;
  /** A new file, whose descriptor goes into the first word of the data. */
  file?: DeviceFile;
}

/** Thrown to have the preloaded library look at the program's memory, and send the command again. */
export class MemoryCheckNeeded extends Error {
  constructor(
    readonly need: Need,
    readonly address: bigint,
    readonly length: bigint,
  ) {
    super('the command has to be sent again');
  }
}

/** A refusal that libraries provoke in the ordinary course of things, and that needs no explanation. */
export class RoutineRefusal extends VerbsError {}

export function unsupported(what: string): VerbsError {
  return new VerbsError('EOPNOTSUPP', `this device has no ${what}`);
}

/** One write to a device file. */
export class Call {
  /** What an explanation calls it. */
  name = 'a command';
  /** The queue pair that it is about. */
  qpNum: number | undefined = undefined;

  constructor(
    readonly bytes: Buffer,
    private readonly finding: Finding,
    /** After `require` with `Need.BYTES`. */
    readonly fetched: Buffer,
  ) {}

  /** Whether the program's memory meets the need. It comes before anything is changed, and only once. */
  require(need: Need, address: bigint, length: bigint): boolean {
    if (this.finding === Finding.NOT_ASKED) throw new MemoryCheckNeeded(need, address, length);
    return this.finding === Finding.YES;
  }
}
