import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, rmSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { packageRoot } from '../base/package-root.js';

/** The library that `soft-rdma run` preloads. It lies beside the addon. */
export const PRELOAD_FILE = 'soft-rdma-preload.so';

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

/** Compiles the addon into the file `output`, and for glibc the preloaded library beside it. `variables` go to CMake. */
export function compileAddon(output: string, variables: Record<string, string> = {}): void {
  const headers = ['node-addon-api', 'node-api-headers/include'].map((name) =>
    join(packageRoot, 'dist/third-party', name),
  );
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
    const files = { 'soft-rdma.node': output, [PRELOAD_FILE]: join(dirname(output), PRELOAD_FILE) };
    for (const [built, file] of Object.entries(files)) {
      if (built === PRELOAD_FILE && !existsSync(join(folder, built))) continue;
      // A new file, so that a process that has the old one loaded is not harmed.
      rmSync(file, { force: true });
      cpSync(join(folder, built), file);
    }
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
