import { collectGarbage } from '../base/collector.js';

/**
 * `process.exit` joins V8's compiler threads, and hangs if one of them waits for a collection. A few megabytes of
 * buffers are enough to make one due (https://github.com/nodejs/node/issues/54918), so it is done first.
 */
export function exit(code?: number): never {
  collectGarbage('full');
  process.exit(code ?? process.exitCode);
}
