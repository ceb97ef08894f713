import { createRequire } from 'node:module';
import type { Native } from './native-types.js';
import { packageRoot } from './package-root.js';

const loadBinary: (root: string) => Native = createRequire(import.meta.url)('node-gyp-build');

function load(): Native {
  if (process.platform !== 'linux') {
    throw new Error(`soft-rdma runs only on Linux, and this is ${process.platform}.`);
  }
  try {
    return loadBinary(packageRoot);
  } catch (cause) {
    throw new Error(
      `No soft-rdma binary fits this system (linux-${process.arch}). ` +
        'Run `npx soft-rdma build` to compile one; it needs CMake and a C++20 compiler.',
      { cause },
    );
  }
}

/** This thread's instance of the addon. */
export const native: Native = load();
