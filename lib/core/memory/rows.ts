/** Rows reach no further into a memory, so that their offsets are small integers to V8. */
export const REACH_BYTES = 2 ** 30;

/** The words of a row. Offsets are in one memory on each side. The native core reads the first three. */
export const enum Row {
  /** At the responder. */
  TARGET,
  /** At the requester, or in the ring. */
  LOCAL,
  BYTES,
  FLAGS,
  IMMEDIATE,
  /** The four halves of an atomic's operands. */
  OPERANDS = IMMEDIATE,
  WORDS = 8,
  SHIFT = 3,
  MOST = 32,
}

/** Requests or messages that differ only in these words. Each step of their way is one tight loop over them. */
export class Rows {
  readonly words = new Int32Array(Row.MOST << Row.SHIFT);
  readonly ids = Array.from<unknown>({ length: Row.MOST });
  count = 0;
}
