import { Deferred } from '../../base/deferred.js';
import { invalid } from '../../base/errors.js';
import { isGone } from '../../core/memory/memory.js';
import { lengthOf, type Payload } from '../arguments.js';
import type { Completable } from './wire.js';

export const enum Step {
  /** Nothing can be done until the peer answers. */
  BLOCKED,
  /** Nothing can be done until the link has taken what was posted. */
  UNSENT,
  MORE,
  /** The last request is posted, and its completion settles the operation. */
  POSTED,
  DONE,
}

/** One call on a connection, from its place in the queue to its completion. */
export abstract class Operation<T = void> extends Deferred<T> implements Completable {
  /** Part of it has gone to the peer, so it can no longer be called off, or fail alone. */
  begun = false;
  /** It has been called off, and only keeps its place in the queue. */
  withdrawn = false;

  /** The send queue has room for one request. */
  abstract step(): Step;
  abstract complete(): void;

  fail(error: unknown): void {
    this.reject(error);
  }
}

/** The caller's bytes must not shrink while they wait. */
export function checkIntact(payload: Payload, length: number): void {
  const gone = length > 0 && (Array.isArray(payload) ? payload.some(isGone) : isGone(payload));
  if (gone || lengthOf(payload) !== length) throw invalid('the buffer was detached or resized while in use');
}
