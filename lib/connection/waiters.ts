import Denque from 'denque';
import { Deferred } from '../base/deferred.js';

/** Callers that wait in line, each until it is served or its signal aborts. */
export class Waiters<Waiter extends Deferred<any>> extends Denque<Waiter> {
  join(waiter: Waiter, signal: AbortSignal | undefined): Waiter['promise'] {
    this.push(waiter);
    if (signal === undefined) return waiter.promise;
    const leave = (): void => {
      let place = 0;
      while (place < this.length && this.peekAt(place) !== waiter) place++;
      if (place === this.length) return;
      this.removeOne(place);
      waiter.reject(signal.reason);
    };
    signal.addEventListener('abort', leave);
    return waiter.promise.finally(() => signal.removeEventListener('abort', leave));
  }

  /** Empties the line. */
  takeAll(): Waiter[] {
    const all = this.toArray();
    this.clear();
    return all;
  }
}
