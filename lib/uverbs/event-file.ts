import { closeSync, constants, openSync, readSync, writeSync } from 'node:fs';
import { orThrow, VerbsError } from '../base/errors.js';
import { native } from '../base/native.js';
import { reactor } from '../runtime/reactor.js';
import type { DeviceFile } from './file.js';
import { FileKind } from './protocol.js';

const FULL_RETRY_US = 10_000;
const scratch = Buffer.alloc(1 << 16);

/** A pipe of records of one size, which the program reads by itself. It ends when the device dies. */
export class EventFile implements DeviceFile {
  readonly kind = FileKind.EVENTS;
  private readonly theirs: number;
  /** Keeps the pipe from ending while anyone can read it. */
  private readonly writeEnd: number;
  /** Opened anew, so that it never blocks whatever the program does to its own end. It reads too. */
  private readonly fd: number;
  /** What the pipe had no room for. */
  private backlog: Buffer[] = [];
  private readonly retry = reactor.timer(() => this.flush());
  private closed = false;

  constructor(private readonly recordBytes: number) {
    [this.theirs, this.writeEnd] = orThrow(native.openPipe(), 'make a pipe');
    try {
      this.fd = openSync(`/proc/self/fd/${this.theirs}`, constants.O_RDWR | constants.O_NONBLOCK);
    } catch (cause) {
      for (const end of [this.theirs, this.writeEnd]) native.close(end);
      throw new VerbsError('EMFILE', 'the device cannot open another pipe', { cause });
    }
  }

  handOver(send: (fd: number) => void): void {
    send(this.theirs);
    native.close(this.theirs);
  }

  push(record: Buffer): void {
    if (!this.closed && this.backlog.push(record) === 1) this.flush();
  }

  /** Takes back the unread records that start with `prefix`, and returns how many there were. */
  withdraw(prefix: Buffer): number {
    if (this.closed) return 0;
    const unread = [...this.readAll(), ...this.backlog];
    this.backlog = unread.filter((record) => !prefix.equals(record.subarray(0, prefix.length)));
    const withdrawn = unread.length - this.backlog.length;
    this.flush();
    return withdrawn;
  }

  close(): void {
    if (this.closed) return;
    this.closed = true;
    closeSync(this.fd);
    // On Linux a thread that is reading goes on waiting when another closes the descriptor.
    reactor.watch(this.writeEnd, 'loop', () => reactor.close(this.writeEnd));
    this.retry.stop();
  }

  private readAll(): Buffer[] {
    const { recordBytes } = this;
    const length = attempt(() => readSync(this.fd, scratch));
    const unread = Buffer.from(scratch.subarray(0, length));
    return Array.from({ length: length / recordBytes }, (_, index) =>
      unread.subarray(index * recordBytes, (index + 1) * recordBytes),
    );
  }

  private flush(): void {
    const { backlog } = this;
    let written = 0;
    while (written < backlog.length && attempt(() => writeSync(this.fd, backlog[written])) > 0) written++;
    backlog.splice(0, written);
    if (backlog.length > 0) this.retry.start(FULL_RETRY_US);
  }
}

/** 0 if it would block. */
function attempt(transfer: () => number): number {
  try {
    return transfer();
  } catch {
    return 0;
  }
}

/** The events of one object. Its destruction has to say how many the program has read, since that waits for as many acknowledgements. */
export class EventSource {
  private written = 0;
  private readonly prefix = Buffer.alloc(8);

  constructor(
    private readonly file: EventFile | undefined,
    userHandle: bigint,
  ) {
    this.prefix.writeBigUInt64LE(userHandle);
  }

  /** The record is the program's own name for the object, and then `rest`. */
  emit(rest?: Buffer): void {
    this.written++;
    this.file?.push(rest === undefined ? this.prefix : Buffer.concat([this.prefix, rest]));
  }

  /** Withdraws what is unread, and returns how many were read. */
  end(): number {
    if (this.file === undefined || this.written === 0) return 0;
    return Math.max(0, this.written - this.file.withdraw(this.prefix));
  }
}
