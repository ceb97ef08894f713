import { createRequire } from 'node:module';
import { join } from 'node:path';
import type { Native } from './native-types.js';
import { packageRoot } from './package-root.js';

const WAITS_ON_LIBUV = "its addon waits on Node's own event loop, libuv";

/** By their key in `process.versions`. Each would load the addon, and then crash or hang. */
const OTHER_RUNTIMES = {
  bun: `Bun: ${WAITS_ON_LIBUV}`,
  deno: `Deno: ${WAITS_ON_LIBUV}`,
  electron: 'Electron, whose buffers cannot lie in shared memory',
};

function explain(cause: unknown): string {
  const { code, resource }: { code?: string; resource?: string } = Object(cause);
  if (code === 'ERR_DLOPEN_DISABLED')
    return 'soft-rdma has a native addon, so Node needs --allow-addons beside --permission, and no --no-addons.';
  if (code === 'ERR_ACCESS_DENIED')
    return `To find its native addon under --permission, soft-rdma needs --allow-fs-read=${resource} and --allow-addons.`;
  return (
    `No soft-rdma binary fits this system (linux-${process.arch}). ` +
    'Run `npx soft-rdma build` to compile one; it needs CMake and a C++20 compiler.'
  );
}

/** The other C library that Node runs on is musl. This takes some milliseconds. */
export function hasGlibc(): boolean {
  return 'glibcVersionRuntime' in Object(process.report.getReport()).header;
}

function loadBinary(): Native {
  const require = createRequire(join(packageRoot, 'package.json'));
  const file: string = require('node-gyp-build').path(packageRoot);
  try {
    return require(file);
  } catch (error) {
    // node-gyp-build knows musl only on Alpine.
    if (Object(error).code !== 'ERR_DLOPEN_FAILED' || hasGlibc()) throw error;
    return require(file.replace(/glibc\.node$/, 'musl.node'));
  }
}

function load(): Native {
  if (process.platform !== 'linux') {
    throw new Error(`soft-rdma runs only on Linux, and this is ${process.platform}.`);
  }
  for (const [key, runtime] of Object.entries(OTHER_RUNTIMES)) {
    if (key in process.versions) throw new Error(`soft-rdma runs only on Node.js, and not on ${runtime}.`);
  }
  try {
    return loadBinary();
  } catch (cause) {
    throw new Error(explain(cause), { cause });
  }
}

/** This thread's instance of the addon. */
export const native: Native = load();
