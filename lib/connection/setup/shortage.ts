import { VerbsError } from '../../base/errors.js';

const SHORTAGES = ['EMFILE', 'ENFILE', 'ENOMEM'];
const QUIET_MS = 10_000;

let warnedMs = -Infinity;

export function isShortage(error: unknown): error is VerbsError {
  return error instanceof VerbsError && SHORTAGES.includes(error.code);
}

/** Tells the listening process why it turns callers away. To reject `accept` would end the loop that serves them. */
export function warnOfShortage({ code, message }: VerbsError): void {
  if (performance.now() - warnedMs < QUIET_MS) return;
  warnedMs = performance.now();
  process.emitWarning(`a soft-rdma listener is turning callers away: ${message}`, { code });
}
