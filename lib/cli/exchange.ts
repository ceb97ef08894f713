import type { Readable, Writable } from 'node:stream';
import { Failure, PeerLeft } from './errors.js';
import type { Codec } from './records.js';

/** Far more than any step of the exchanges, in which each side waits for the other. */
const MAX_UNREAD_BYTES = 4096;

/** Something that answers to another protocol may well say nothing. */
const GREETING_SECONDS = 30;

/** The byte stream beside the queue pairs, on which two programs trade records of fixed sizes. */
export class Exchange implements Disposable {
  private unread = Buffer.alloc(0);
  private greeted = false;
  private fault: string | undefined;
  private wake = (): void => {};
  /** The peer will send no more. */
  ended = false;

  constructor(
    readonly isClient: boolean,
    private readonly input: Readable,
    private readonly output: Writable,
  ) {
    const end = (): void => {
      this.ended = true;
      this.wake();
    };
    input.on('data', (chunk: Buffer) => this.take(chunk));
    input.on('end', end).on('close', end).on('error', end);
    // A broken stream shows on the reading side, after the records that were still on their way.
    output.on('error', () => {});
  }

  /** The peer has gone on to its next step, or gone away. */
  get hasNews(): boolean {
    return this.unread.length > 0 || this.ended;
  }

  write<T>(codec: Codec<T>, value: T): void {
    this.output.write(codec.encode(value));
  }

  async read<T>(codec: Codec<T>): Promise<T> {
    const { name, length } = codec;
    const timer = this.greeted ? undefined : this.expectGreeting(name);
    while (this.unread.length < length && !this.ended && !this.fault) {
      await new Promise<void>((wake) => (this.wake = wake));
    }
    clearTimeout(timer);
    this.greeted = true;
    if (this.fault) throw new Failure(this.fault);
    const count = this.unread.length;
    if (count === 0) throw new PeerLeft(`the peer left before sending its ${name}`);
    if (count < length) throw new Failure(`the peer's ${name} ends after ${count} of ${length} bytes`);
    const record = this.unread.subarray(0, length);
    this.unread = this.unread.subarray(length);
    return codec.decode(record);
  }

  /** One step: the client writes, and the server answers in kind. */
  async swap<T>(codec: Codec<T>, ours: T): Promise<T> {
    if (this.isClient) this.write(codec, ours);
    const theirs = await this.read(codec);
    if (!this.isClient) this.write(codec, ours);
    return theirs;
  }

  /** Hangs up, and fails the step that is waiting. */
  giveUp(fault: string): void {
    this.fault = fault;
    this.input.destroy();
    this.wake();
  }

  /** Delivers what was written, and waits for nothing more. */
  [Symbol.dispose](): void {
    this.output.end(() => this.output.destroy());
  }

  private take(chunk: Buffer): void {
    if (this.unread.length + chunk.length > MAX_UNREAD_BYTES) {
      this.giveUp('the peer sends far too much; is it another program?');
      return;
    }
    this.unread = Buffer.concat([this.unread, chunk]);
    this.wake();
  }

  private expectGreeting(name: string): NodeJS.Timeout {
    return setTimeout(
      () => this.giveUp(`the peer sent no ${name} in ${GREETING_SECONDS} s; is it another program?`),
      GREETING_SECONDS * 1000,
    );
  }
}
