import { type AddressInfo, isIP } from 'node:net';
import { Duplex } from 'node:stream';
import { VerbsError } from '../base/errors.js';
import { lengthOf, Slicer } from './arguments.js';
import { MessageReceiver } from './messages/receivers.js';
import type { Session } from './session.js';

type Callback = (error?: Error | null) => void;

/** Longer writes go as several messages, so that the reader can begin early. */
const MAX_PART_BYTES = 1 << 20;

function familyOf(address: string | undefined): string | undefined {
  const version = isIP(address ?? '');
  return version === 0 ? undefined : `IPv${version}`;
}

/** A connection as a stream of bytes, with what `node:http`, `node:tls` and frameworks use of a `net.Socket`. */
export class ConnectionStream extends Duplex {
  /** As on the connection. */
  readonly remoteAddress: string;
  /** As on a socket: these are undefined for a path. */
  readonly remotePort: number | undefined;
  /** `'IPv4'` or `'IPv6'`. */
  readonly remoteFamily: string | undefined;
  /** This side's IP address. */
  readonly localAddress: string | undefined;
  /** This side's port. */
  readonly localPort: number | undefined;
  /** `'IPv4'` or `'IPv6'`. */
  readonly localFamily: string | undefined;
  /** False: the connection is open from the start. */
  readonly connecting = false;
  /** False, for the same reason. */
  readonly pending = false;
  /** How many bytes it has received. */
  bytesRead = 0;
  /** What `setTimeout` was last given. */
  timeout: number | undefined;
  readonly #session: Session;
  #bytesSent = 0;
  /** Is due once all that arrived before it has been read. */
  #failure: Error | undefined;
  #idleTimer: NodeJS.Timeout | undefined;

  /** @internal */
  constructor(session: Session) {
    super({ allowHalfOpen: true });
    const { rendezvous } = session;
    this.#session = session;
    this.remoteAddress = session.remoteAddress;
    this.remotePort = rendezvous?.remotePort;
    this.remoteFamily = familyOf(this.remoteAddress);
    this.localAddress = rendezvous?.localAddress;
    this.localPort = rendezvous?.localPort;
    this.localFamily = familyOf(this.localAddress);
    session.closed.promise.then(
      () => this.#endWithReading(),
      (error: Error) => this.#onFailure(error),
    );
  }

  /** How many bytes have been written to it, sent or not. */
  get bytesWritten(): number {
    return this.#bytesSent + this.writableLength;
  }

  /** As on a socket. */
  get readyState(): 'open' | 'readOnly' | 'writeOnly' | 'closed' {
    if (this.readable) return this.writable ? 'open' : 'readOnly';
    return this.writable ? 'writeOnly' : 'closed';
  }

  /** This side's address; as on a Unix socket, an empty object for a path. */
  address(): AddressInfo | Record<string, never> {
    const { localAddress: address, localFamily: family, localPort: port } = this;
    return address && family ? { address, family, port: port ?? 0 } : {};
  }

  /** Emits `'timeout'` once nothing has been read or written for `ms`. 0 turns that off. */
  setTimeout(ms: number, listener?: () => void): this {
    clearTimeout(this.#idleTimer);
    this.timeout = ms;
    this.#idleTimer = undefined;
    if (ms > 0 && !this.destroyed)
      this.#idleTimer = setTimeout(() => this.emit('timeout'), Math.min(ms, 2 ** 31 - 1)).unref();
    if (listener) this[ms > 0 ? 'once' : 'off']('timeout', listener);
    return this;
  }

  /** Ends it, and destroys it once all is written. */
  destroySoon(): void {
    if (this.writable) this.end();
    if (this.writableFinished) this.destroy();
    else this.once('finish', () => this.destroy());
  }

  /** Has no effect: a write always leaves at once. */
  setNoDelay(): this {
    return this;
  }

  /** Has no effect: the connection's `keepAlive` option decides. */
  setKeepAlive(): this {
    return this;
  }

  /** As on the connection. */
  ref(): this {
    this.#session.keepProcessAlive(true);
    return this;
  }

  /** As on the connection. */
  unref(): this {
    this.#session.keepProcessAlive(false);
    return this;
  }

  /** As on any stream. */
  override read(size?: number): any {
    const chunk: unknown = super.read(size);
    const starved = chunk === null && size !== 0;
    if (this.#failure && (this.readableLength === 0 || starved)) this.destroy(this.#failure);
    return chunk;
  }

  /** @internal */
  override _read(): void {
    this.#pull();
  }

  /** @internal */
  override _writev(chunks: { chunk: Buffer }[], callback: Callback): void {
    this.#send(chunks.map(({ chunk }) => chunk)).then((bytes) => {
      this.#bytesSent += bytes;
      callback();
    }, callback);
  }

  /** @internal */
  override _final(callback: Callback): void {
    this.#session.end().then(() => callback(), callback);
  }

  /** @internal */
  override _destroy(error: Error | null, callback: Callback): void {
    const session = this.#session;
    clearTimeout(this.#idleTimer);
    // Leaving a `for await` loop destroys a stream with an AbortError that has no cause. Nothing is wrong then.
    if (error && (error.name !== 'AbortError' || error.cause !== undefined)) session.fail(error);
    // As on a socket, writes that still wait are dropped. A close would wait for a peer that may never read.
    else if (session.outbox.bufferedAmount > 0)
      session.fail(new VerbsError('ECANCELED', 'the stream was destroyed'));
    else session.close();
    callback(error);
  }

  #pull(): void {
    this.#session.inbox.receive(new MessageReceiver(undefined, undefined)).then(
      (message) => {
        if (this.destroyed) return;
        this.#idleTimer?.refresh();
        this.bytesRead += message?.length ?? 0;
        if (message?.length === 0) this.#pull();
        else this.push(message);
      },
      (error: Error) => this.#destroyOnceRead(error),
    );
  }

  async #send(chunks: Buffer[]): Promise<number> {
    const { outbox } = this.#session;
    const total = lengthOf(chunks);
    const most = Math.min(outbox.maxMessageSize, MAX_PART_BYTES);
    const slicer = new Slicer(chunks);
    for (let sent = 0; sent < total; sent += most, slicer.advance()) {
      this.#idleTimer?.refresh();
      await outbox.send(slicer.peek(most));
    }
    return total;
  }

  /** With the connection gone there is no half to keep open. A pool of sockets needs the `'close'`. */
  #endWithReading(): void {
    this.allowHalfOpen = false;
    if (this.readableEnded) this.end();
  }

  /** What has arrived is read first. After the peer's end, only a write has reason to fail. */
  #onFailure(error: Error): void {
    const { inbox } = this.#session;
    if (!inbox.endedCleanly && inbox.waitingMessages === 0) this.#destroyOnceRead(error);
  }

  /** A destroyed stream gives up nothing of what it holds. */
  #destroyOnceRead(error: Error): void {
    if (this.readableLength === 0) this.destroy(error);
    else this.#failure = error;
  }
}
