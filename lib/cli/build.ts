import { execFileSync } from 'node:child_process';
import { cpSync, mkdtempSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism, tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { packageRoot } from '../base/package-root.js';

const require = createRequire(import.meta.url);

function cmake(...words: string[]): void {
  try {
    execFileSync('cmake', words, { stdio: 'inherit' });
  } catch (cause) {
    throw new Error(
      'The addon did not build. It needs CMake 3.15, make and GCC 11 or Clang 14, or later ones.',
      { cause },
    );
  }
}

/** Compiles the addon into the file `output`. `variables` are given to CMake. */
export function compileAddon(output: string, variables: Record<string, string> = {}): void {
  const headers = [
    dirname(require.resolve('node-addon-api/napi.h')),
    dirname(require.resolve('node-api-headers/include/node_api.h')),
  ];
  const all = { CMAKE_BUILD_TYPE: 'Release', CMAKE_JS_INC: headers.join(';'), ...variables };
  const folder = mkdtempSync(join(tmpdir(), 'soft-rdma-build-'));
  try {
    cmake(
      '-S',
      packageRoot,
      '-B',
      folder,
      ...Object.entries(all).map(([name, value]) => `-D${name}=${value}`),
    );
    cmake('--build', folder, '--parallel', String(availableParallelism()));
    // A new file, so that a process that has the old one loaded is not harmed.
    rmSync(output, { force: true });
    cpSync(join(folder, 'soft-rdma.node'), output);
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** Compiles the addon for this machine. The loader prefers the result to any prebuilt binary. */
export function build(): void {
  const output = join(packageRoot, 'build', 'Release', 'soft-rdma.node');
  compileAddon(output);
  console.log(`Built ${output}`);
}
