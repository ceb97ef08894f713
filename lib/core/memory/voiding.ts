// What a check has found is kept until the next change to a key, to what it covers, or to a queue pair.

export interface Voidable {
  void(): void;
}

const kept: Voidable[] = [];

/** Call it once for each time that `holder` becomes valid. */
export function keepUntilChange(holder: Voidable): void {
  kept.push(holder);
}

export function voidPermits(): void {
  while (kept.length > 0) kept.pop()?.void();
}
