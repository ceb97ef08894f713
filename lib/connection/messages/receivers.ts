import { Deferred } from '../../base/deferred.js';
import type { Lease } from './parcel.js';

/** A caller that waits for a message. */
export abstract class Receiver<T = any> extends Deferred<T> {
  constructor(
    readonly into: Buffer | undefined,
    readonly signal: AbortSignal | undefined,
    /** With one, it needs the message only until it asks for the next. */
    readonly lease?: Lease,
  ) {
    super();
  }

  /** `null` is the clean end. */
  abstract deliver(message: Buffer | null): void;
}

/** A call of `recv`. */
export class MessageReceiver extends Receiver<Buffer | null> {
  deliver(message: Buffer | null): void {
    this.resolve(message);
  }
}

/** A step of `for await`. To derive it from a `recv` would cost a second promise. */
export class LoopReceiver extends Receiver<IteratorResult<Buffer>> {
  deliver(value: Buffer | null): void {
    this.resolve(value ? { value, done: false } : { value: undefined, done: true });
  }
}
