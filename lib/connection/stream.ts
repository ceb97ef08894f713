import { Duplex } from 'node:stream';
import { Marker } from './messages/operations.js';
import { Frame } from './messages/protocol.js';
import { MessageReceiver } from './messages/receivers.js';
import type { Session } from './session.js';

type Callback = (error?: Error | null) => void;

/** A connection as a stream of bytes, with the methods of `net.Socket` that `node:http` and `node:tls` call. */
export class ConnectionStream extends Duplex {
  /** As on the connection. */
  readonly remoteAddress: string;
  readonly #session: Session;
  #idleTimer: NodeJS.Timeout | undefined;

  /** @internal */
  constructor(session: Session) {
    super({ allowHalfOpen: true });
    this.#session = session;
    this.remoteAddress = session.remoteAddress;
    session.closed.promise.then(
      () => this.#endWithReading(),
      (error: Error) => {
        // After the peer's end all can still be read, and only a write has reason to fail.
        if (!session.inbox.endedCleanly) this.destroy(error);
      },
    );
  }

  /** With the connection gone there is no half to keep open. A pool of sockets needs the `'close'`. */
  #endWithReading(): void {
    this.allowHalfOpen = false;
    if (this.readableEnded) this.end();
  }

  /** Emits `'timeout'` once nothing has been read or written for `ms`. 0 turns that off. */
  setTimeout(ms: number, listener?: () => void): this {
    clearTimeout(this.#idleTimer);
    this.#idleTimer = ms > 0 ? setTimeout(() => this.emit('timeout'), ms).unref() : undefined;
    if (listener) this[ms > 0 ? 'once' : 'off']('timeout', listener);
    return this;
  }

  /** Has no effect: a lone write always leaves at once. */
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

  /** @internal */
  override _read(): void {
    this.#pull();
  }

  #pull(): void {
    this.#session.receive(new MessageReceiver(undefined, undefined)).then(
      (message) => {
        if (this.destroyed) return;
        this.#idleTimer?.refresh();
        if (message?.length === 0) this.#pull();
        else this.push(message);
      },
      (error: Error) => this.destroy(error),
    );
  }

  /** @internal */
  override _writev(chunks: { chunk: Buffer }[], callback: Callback): void {
    this.#idleTimer?.refresh();
    this.#send(chunks).then(() => callback(), callback);
  }

  /** @internal */
  override _final(callback: Callback): void {
    const session = this.#session;
    // A closing connection ends this direction by itself.
    const ended = session.closing ? session.closed.promise : session.outbox.enqueue(new Marker(Frame.END));
    ended.catch(() => session.closed.promise).then(() => callback(), callback);
  }

  /** @internal */
  override _destroy(error: Error | null, callback: Callback): void {
    const session = this.#session;
    clearTimeout(this.#idleTimer);
    session.inbox.discard();
    // Leaving a `for await` loop destroys a stream with an AbortError that has no cause. Nothing is wrong then.
    if (error && (error.name !== 'AbortError' || error.cause !== undefined)) session.fail(error);
    else session.close();
    callback(error);
  }

  async #send(chunks: { chunk: Buffer }[]): Promise<void> {
    const { outbox } = this.#session;
    for (const { chunk } of chunks) {
      for (let sent = 0; sent < chunk.length; sent += outbox.maxMessageSize) {
        await outbox.send(chunk.subarray(sent, sent + outbox.maxMessageSize));
      }
    }
  }
}
