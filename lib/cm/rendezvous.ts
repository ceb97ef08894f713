import { VerbsError } from '../base/errors.js';
import type { Runtime } from '../core/runtime.js';
import { Alarm } from '../runtime/alarm.js';
import { Deferred } from '../base/deferred.js';

/** What joins a queue pair to its peer, and later tells each side that the other has left. */
export interface Rendezvous {
  readonly remoteAddress: string;
  readonly remotePort?: number | undefined;
  readonly localAddress?: string | undefined;
  readonly localPort?: number | undefined;
  /** Set before `onEnd` if more is known than that the peer died or reset the connection. */
  readonly failure?: Error | undefined;
  /** Resolves once both queue pairs are connected. */
  readonly established: Promise<void>;
  /** The peer has left or died. One that left in good order gives a number of its choice. */
  onEnd: (farewell: number | undefined) => void;
  /** Looks for a quick sign that a silent peer is gone, and calls `onEnd` if there is one. */
  probe(): void;
  /** Tells the peer, or gives up trying. Never rejects. */
  close(farewell?: number): Promise<void>;
}

/** The time limit and the abort signal of one attempt to connect. */
export class Attempt {
  private readonly cut = Deferred.optional<never>();
  private readonly stop: () => void;

  constructor(runtime: Runtime, timeoutMs: number, peer: string, signal?: AbortSignal) {
    const abort = (): void => this.cut.reject(signal?.reason);
    const timer = new Alarm(runtime, () => {
      this.cut.reject(new VerbsError('ETIMEDOUT', `cannot connect to ${peer}: no answer in ${timeoutMs} ms`));
    });
    signal?.addEventListener('abort', abort);
    if (timeoutMs > 0) timer.start(timeoutMs * 1000);
    runtime.hold();
    this.stop = () => {
      signal?.removeEventListener('abort', abort);
      timer.stop();
      runtime.release();
    };
  }

  wait<T>(step: Promise<T>): Promise<T> {
    return Promise.race([step, this.cut.promise]);
  }

  close(): void {
    this.stop();
  }
}
