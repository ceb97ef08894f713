import Denque from 'denque';
import { VerbsError } from '../base/errors.js';
import { abortSignal } from '../verbs/arguments.js';
import type { Device } from '../verbs/device.js';
import { Deferred } from '../base/deferred.js';
import { DeviceUse } from './setup/devices.js';
import { toOptions } from './arguments.js';
import { Waiters } from './waiters.js';

/** Where a listener can be reached, in the form that `connect` takes. */
export type ListenerAddress = PathAddress | NetworkAddress;

/** A place on this host. */
export interface PathAddress {
  /** The socket file. */
  path: string;
}

/** A place on the network. */
export interface NetworkAddress {
  /** An IP address. */
  host: string;
  /** The TCP port, or the RDMA-CM port. */
  port: number;
  /** The RoCEv2 port, for a listener that speaks RoCE. */
  udpPort?: number;
}

/** A place on the network that speaks RoCE. */
export interface RoceAddress extends NetworkAddress {
  /** The RoCEv2 port. */
  udpPort: number;
}

/** The inside of a listener: what has come in and is not yet accepted. */
export class Backlog<T> {
  closed = false;
  private readonly queue = new Denque<T>();
  private readonly acceptors = new Waiters<Deferred<T | undefined>>();
  private readonly uses: DeviceUse[] = [];
  private readonly cleanups: (() => void)[] = [];

  constructor(
    private readonly limit: number,
    private readonly turnAway: (incoming: T) => void,
  ) {}

  get full(): boolean {
    return this.queue.length >= this.limit;
  }

  /** Keeps the device, and the process, until this closes. */
  use(device: Device): Device {
    this.uses.push(new DeviceUse(device, () => this.close()));
    this.keepProcessAlive(true);
    return device;
  }

  keepProcessAlive(on: boolean): void {
    if (!this.closed) for (const use of this.uses) use.keepProcessAlive(on);
  }

  onClose(cleanup: () => void): void {
    this.cleanups.push(cleanup);
  }

  closeOn(signal: AbortSignal | undefined): void {
    const close = (): void => this.close();
    signal?.throwIfAborted();
    signal?.addEventListener('abort', close);
    this.onClose(() => signal?.removeEventListener('abort', close));
  }

  offer(incoming: T): void {
    if (this.closed) this.turnAway(incoming);
    else if (this.acceptors.isEmpty()) this.queue.push(incoming);
    else this.acceptors.shift()!.resolve(incoming);
  }

  /** `undefined` once closed. */
  async take(signal?: AbortSignal): Promise<T | undefined> {
    if (this.closed || !this.queue.isEmpty()) return this.queue.shift();
    return this.acceptors.join(new Deferred(), signal);
  }

  close(): void {
    if (this.closed) return;
    this.closed = true;
    for (const cleanup of this.cleanups) cleanup();
    while (!this.queue.isEmpty()) this.turnAway(this.queue.shift()!);
    for (const acceptor of this.acceptors.takeAll()) acceptor.resolve(undefined);
    for (const use of this.uses) use.end();
  }
}

/** Hands out what peers begin: connections from `listen`, or requests from `listenQp`. */
export class Listener<T, Address extends ListenerAddress = ListenerAddress>
  implements AsyncIterable<T>, Disposable, AsyncDisposable
{
  readonly #backlog: Backlog<T>;
  readonly #address: Address;

  /** @internal */
  constructor(backlog: Backlog<T>, address: Address) {
    this.#backlog = backlog;
    this.#address = address;
  }

  /** Where it listens, with the ports that were picked. `connect` takes this as it is. */
  address(): Address {
    return { ...this.#address };
  }

  /** The next peer. Rejects with `ECANCELED` once the listener is closed. */
  async accept(options?: { signal?: AbortSignal }): Promise<T> {
    const incoming = await this.#backlog.take(abortSignal(toOptions(options, ['signal']).signal));
    if (incoming === undefined) throw new VerbsError('ECANCELED', 'the listener is closed');
    return incoming;
  }

  /** Ends when the listener closes. Leaving the loop does not close it. */
  async *[Symbol.asyncIterator](): AsyncGenerator<T, void> {
    for (let incoming; (incoming = await this.#backlog.take()) !== undefined;) yield incoming;
  }

  /** Stops listening at once, and turns away the peers not yet accepted. Accepted ones live on. */
  async close(): Promise<void> {
    this.#backlog.close();
  }

  /** Lets the listener keep the process alive, as it does at first. */
  ref(): this {
    this.#backlog.keepProcessAlive(true);
    return this;
  }

  /** Lets the process exit while it listens. */
  unref(): this {
    this.#backlog.keepProcessAlive(false);
    return this;
  }

  /** The same as `close`. */
  [Symbol.dispose](): void {
    this.#backlog.close();
  }

  /** The same as `close`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
