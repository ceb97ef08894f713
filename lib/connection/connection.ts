import { Access, type Route } from '../base/constants.js';
import { badArgument, VerbsError } from '../base/errors.js';
import { lacksLocalWrite } from '../core/rules/rebinding.js';
import { abortSignal, accessFlags, flag } from '../verbs/arguments.js';
import type { Device } from '../verbs/device.js';
import type { Mr } from '../verbs/objects.js';
import { readOperand } from '../verbs/requests/send-fields.js';
import type { Bytes, RemoteMemory } from '../verbs/work-requests.js';
import { startOf, toBuffer, toMessage, toOptions, toPayload, toRange } from './arguments.js';
import { loans } from './messages/loans.js';
import { Atomic, OneSided, Transfer } from './messages/one-sided.js';
import type { Operation } from './messages/operation.js';
import type { Lease } from './messages/parcel.js';
import { LoopReceiver, MessageReceiver } from './messages/receivers.js';
import { abortError } from './messages/send.js';
import type { Session } from './session.js';
import { ConnectionStream } from './stream.js';

/** Bytes, a string that goes as UTF-8, or an array of such pieces that arrive as one message. */
export type Message = Bytes | string | readonly (Bytes | string)[];

/** What `send` takes. */
export interface SendOptions {
  /** Withdraws the message unless it has begun to leave. The call then rejects with an `AbortError`. */
  signal?: AbortSignal;
}

/** What `messages` takes. */
export interface MessagesOptions {
  /** A Buffer is good only until the next is asked for, and no memory is allocated for messages. */
  reuse?: boolean;
  /** Ends the loop, which throws the signal's reason. No message is lost by that. */
  signal?: AbortSignal;
}

/** What `close` takes. */
export interface CloseOptions {
  /** Gives up waiting, and destroys the connection with an `AbortError`. */
  signal?: AbortSignal;
}

/** What `recv` takes. */
export interface RecvOptions {
  /** Where the message goes. One that does not fit is a `RangeError`, and stays for the next call. */
  into?: Bytes;
  /** Gives up waiting. No message is lost by that. */
  signal?: AbortSignal;
}

/** What `read` takes. */
export interface ReadOptions {
  /** From the start of the remote memory. Default 0. */
  offset?: number | bigint;
  /** Default: the size of `into`, or without it the rest of the remote memory. */
  length?: number | bigint;
  /** Where the bytes go. Default: a new Buffer. */
  into?: Bytes;
}

/** Where a write or an atomic acts. */
export interface OffsetOptions {
  /** From the start of the remote memory. Default 0. */
  offset?: number | bigint;
}

const RECV_KEYS = ['into', 'signal'] as const;
const MESSAGES_KEYS = ['reuse', 'signal'] as const;
const SIGNAL_KEYS = ['signal'] as const;
const READ_KEYS = ['offset', 'length', 'into'] as const;
const OFFSET_KEYS = ['offset'] as const;

/** For iterators that are dropped without a call of `return`. */
const droppedLoops = new FinalizationRegistry<Lease>((lease) => lease.end());

/** Unlike `abortSignal`, it leaves one that has aborted to the caller. */
function signalOf(signal: unknown): AbortSignal | undefined {
  return signal instanceof AbortSignal ? signal : abortSignal(signal);
}

function toWord(remote: RemoteMemory, options: OffsetOptions | undefined): RemoteMemory {
  const word = toRange(remote, toOptions(options, OFFSET_KEYS).offset, 8);
  if (word.addr % 8 === 0) return word;
  throw new RangeError(`the address ${word.addr} is not that of an aligned 8-byte word`);
}

/** Whole messages in both directions, and one-sided access to memory. Operations start in call order. */
export class Connection implements AsyncIterable<Buffer>, Disposable, AsyncDisposable {
  /** How the bytes travel. */
  readonly route: Route;
  /** The peer's IP address, or the path of the listener. */
  readonly remoteAddress: string;
  /** What the peer passed as `privateData`; empty if it passed none. */
  readonly privateData: Buffer;
  /** The device underneath. Unless it was passed in, other connections share it, and it closes after the last. */
  readonly device: Device;
  /** Resolves after a clean close by either side, and rejects on a failure. Nobody has to await it. */
  readonly closed: Promise<void>;
  readonly #session: Session;
  #stream: ConnectionStream | undefined;
  #oneSided: OneSided | undefined;

  /** @internal */
  constructor(session: Session) {
    this.#session = session;
    this.route = session.route!;
    this.remoteAddress = session.remoteAddress;
    this.privateData = session.privateData!;
    this.device = session.device;
    this.closed = session.closed.promise;
  }

  /** The bytes of the sends that have not resolved. */
  get bufferedAmount(): number {
    return this.#session.outbox.bufferedAmount;
  }

  /**
   * Sends one message. Resolves once it needs nothing more from this process and its bytes may be reused, which waits
   * while the peer is behind.
   */
  send(message: Message, options?: SendOptions): Promise<void> {
    const { outbox } = this.#session;
    try {
      if (options === undefined) return outbox.send(toMessage(message));
      const signal = signalOf(toOptions(options, SIGNAL_KEYS).signal);
      if (signal?.aborted) throw abortError(signal);
      return outbox.send(toMessage(message), signal);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Sends one message whole and now, or returns false and sends nothing. Throws where `send` would reject. */
  trySend(message: Message): boolean {
    return this.#session.outbox.trySend(toMessage(message));
  }

  /** The next message, which is the caller's to keep, or `null` once the peer has ended cleanly. */
  recv(options?: RecvOptions): Promise<Buffer | null> {
    const { inbox } = this.#session;
    try {
      const given = toOptions(options, RECV_KEYS);
      const signal = abortSignal(given.signal);
      const into = given.into === undefined ? undefined : toBuffer('into', given.into);
      const message = into ? undefined : inbox.takeNow();
      return message ? Promise.resolve(message) : inbox.receive(new MessageReceiver(into, signal));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** The messages, until a clean end. Leaving the loop does not close the connection. */
  messages(options?: MessagesOptions): AsyncIterableIterator<Buffer> {
    const { inbox } = this.#session;
    const given = toOptions(options, MESSAGES_KEYS);
    const lease = flag('reuse', given.reuse ?? false) ? inbox.newLease() : undefined;
    const signal = signalOf(given.signal);
    const iterator: AsyncIterableIterator<Buffer> = {
      // An async generator would cost several promises for each message.
      next() {
        if (signal?.aborted) return Promise.reject(signal.reason);
        const value = inbox.takeNow(lease);
        if (value) return Promise.resolve({ value, done: false });
        return inbox.receive(new LoopReceiver(undefined, signal, lease));
      },
      return(value) {
        lease?.end();
        return Promise.resolve({ value, done: true });
      },
      [Symbol.asyncIterator]() {
        return this;
      },
    };
    if (lease) droppedLoops.register(iterator, lease);
    return iterator;
  }

  /** The same as `messages()`. */
  [Symbol.asyncIterator](): AsyncIterableIterator<Buffer> {
    return this.messages();
  }

  /**
   * Ends this side's messages, behind those already sent. The peer's `recv` then gives `null`, and it can still send.
   * Once both sides have ended, the connection closes. Resolves when the peer has been told; nobody has to await it.
   */
  end(): Promise<void> {
    return this.#session.end();
  }

  /**
   * Lets the peer of this connection, and nobody else, at `memory` until the result or the connection is closed.
   * Send it the result's `remote()`. `access` is `Access.REMOTE_READ`, `REMOTE_WRITE` and `REMOTE_ATOMIC` bits.
   */
  expose<Memory extends Bytes>(memory: Memory, access: number): Mr<Memory> {
    const { outbox, wire } = this.#session;
    accessFlags('access', access);
    outbox.checkOpen();
    const mr = wire.pd.reg_mr(memory, lacksLocalWrite(access, access) ? access | Access.LOCAL_WRITE : access);
    // It may be a message of ours, and what the peer maps of that must never hold another.
    if (mr.shared && access & Access.REMOTE_WRITE) loans.onExposure();
    return mr;
  }

  /** Reads memory that the peer has exposed. None of its code is called. A read that races a write can tear. */
  read(remote: RemoteMemory, options?: ReadOptions): Promise<Buffer> {
    return this.#start((shared) => {
      const given = toOptions(options, READ_KEYS);
      const into = given.into === undefined ? undefined : toBuffer('into', given.into);
      const range = toRange(remote, given.offset, given.length ?? into?.length);
      if (into && into.length < range.length) {
        throw new RangeError(`the read has ${range.length} bytes, and into has room for ${into.length}`);
      }
      const target = into ? startOf(into, range.length) : Buffer.allocUnsafe(range.length);
      return new Transfer(shared, 'read', target, range, target);
    });
  }

  /** Writes to memory that the peer has exposed. Resolves once the bytes are there. */
  write(remote: RemoteMemory, bytes: Bytes | string, options?: OffsetOptions): Promise<void> {
    return this.#start((shared) => {
      const source = toPayload('bytes', bytes);
      const range = toRange(remote, toOptions(options, OFFSET_KEYS).offset, source.length);
      return new Transfer(shared, 'write', source, range, undefined);
    });
  }

  /** Adds to an aligned 64-bit word of the peer's, modulo 2^64. Resolves to the old value, unsigned. */
  fetchAdd(remote: RemoteMemory, add: bigint | number, options?: OffsetOptions): Promise<bigint> {
    return this.#start((shared) => {
      readOperand('add', add);
      return new Atomic(shared, toWord(remote, options), add);
    });
  }

  /** Stores `next` in an aligned 64-bit word of the peer's if it holds `expected`. Resolves to the old value. */
  compareSwap(
    remote: RemoteMemory,
    expected: bigint | number,
    next: bigint | number,
    options?: OffsetOptions,
  ): Promise<bigint> {
    return this.#start((shared) => {
      readOperand('expected', expected);
      readOperand('next', next);
      return new Atomic(shared, toWord(remote, options), expected, next);
    });
  }

  /**
   * The very bytes that a peer on this host has exposed, which must be `alloc` memory with read and write rights.
   * Unlike the exposure, a mapping cannot be revoked.
   */
  map(remote: RemoteMemory): Buffer {
    this.#session.outbox.checkOpen();
    return this.#session.wire.qp.mapRemote(toRange(remote));
  }

  /** The connection as a Duplex of bytes; always the same one. The connection closes with it. */
  stream(): ConnectionStream {
    return (this.#stream ??= new ConnectionStream(this.#session));
  }

  /** Delivers what was sent, then ends the connection for both sides. Returns `closed`. */
  close(options?: CloseOptions): Promise<void> {
    let signal: AbortSignal | undefined;
    try {
      signal = signalOf(toOptions(options, SIGNAL_KEYS).signal);
    } catch (error) {
      return Promise.reject(error);
    }
    if (signal) this.#destroyOn(signal);
    this.#session.close();
    return this.closed;
  }

  /** Ends the connection now. All that is pending rejects with `error`, and at the peer with `ECONNRESET`. */
  destroy(error?: Error): void {
    if (error !== undefined && !(error instanceof Error)) throw badArgument('error', error, 'an Error');
    this.#session.fail(error ?? new VerbsError('ECANCELED', 'the connection was destroyed'));
    // As with a socket, the stream emits 'error' only if one was given.
    this.#stream?.destroy(error);
  }

  /** Lets the connection keep the process alive, as it does at first. */
  ref(): this {
    this.#session.keepProcessAlive(true);
    return this;
  }

  /** Lets the process exit while the connection is open. */
  unref(): this {
    this.#session.keepProcessAlive(false);
    return this;
  }

  /** Begins `close`. */
  [Symbol.dispose](): void {
    this.#session.close();
  }

  /** Awaits `close`. A failure from before is not thrown again, where it would hide the error that ended the block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.#session.failed ? Promise.resolve() : this.close();
  }

  #destroyOn(signal: AbortSignal): void {
    const destroy = (): void => {
      this.#session.fail(abortError(signal));
      this.#stream?.destroy();
    };
    if (signal.aborted) {
      destroy();
      return;
    }
    const unlisten = (): void => signal.removeEventListener('abort', destroy);
    signal.addEventListener('abort', destroy);
    this.closed.then(unlisten, unlisten);
  }

  /** Rejects rather than throws, as an async method would, but without its three extra microtasks. */
  #start<T>(make: (shared: OneSided) => Operation<T>): Promise<T> {
    const { outbox, wire } = this.#session;
    try {
      outbox.checkOpen();
      return outbox.enqueue(make((this.#oneSided ??= new OneSided(wire))));
    } catch (error) {
      return Promise.reject(error);
    }
  }
}
