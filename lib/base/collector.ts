import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

type Collector = (options?: { type: 'minor' }) => void;

let collector: Collector | undefined;

function collectorOfNewContext(): Collector | undefined {
  // oxlint-disable-next-line typescript/no-unsafe-return -- V8 defines it, or nothing does
  return runInNewContext('globalThis.gc');
}

/** Node has no call for it. The flag affects only contexts that are made while it is set. */
function findCollector(): Collector | undefined {
  const exposed = collectorOfNewContext();
  if (exposed) return exposed;
  setFlagsFromString('--expose-gc');
  try {
    return collectorOfNewContext();
  } finally {
    setFlagsFromString('--no-expose-gc');
  }
}

export function collectGarbage(kind: 'minor' | 'full'): void {
  collector ??= findCollector();
  // Node 20 takes any options to mean a minor one.
  if (kind === 'full') collector?.();
  else collector?.({ type: kind });
}
