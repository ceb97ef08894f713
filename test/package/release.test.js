// Tries the tarball that `npm run release` has just made. It needs root, micromamba, mmdebstrap and qemu-user.
import { copyFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { ROOT } from '../docs/samples.js';
import { install, run, runExamples, scratchFolder } from './project.js';

const NOBODY = 65_534;
const MiB = 2 ** 20;
const [folder, tools] = [scratchFolder(), scratchFolder()];

beforeAll(() => {
  copyFileSync(join(ROOT, `soft-rdma-${manifest.version}.tgz`), join(folder, 'release.tgz'));
  install(folder, ['--ignore-scripts', './release.tgz']);
});

test.for([20, 22, 24, 26])("Node %i runs the README's examples as an unprivileged user", async (major) => {
  const prefix = join(tools, `node${major}`);
  const packages = ['--override-channels', '-c', 'conda-forge', `nodejs=${major}`];
  run(tools, 'micromamba', ['create', '--quiet', '--yes', '--prefix', prefix, ...packages]);
  await runExamples(folder, { node: [join(prefix, 'bin/node')], uid: NOBODY, gid: NOBODY });
});

test("arm64 runs the README's examples", async () => {
  const root = join(tools, 'arm64');
  run(tools, 'mmdebstrap', [
    '--quiet',
    '--variant=extract',
    '--arch=arm64',
    '--include=nodejs',
    'trixie',
    root,
  ]);
  symlinkSync('usr/lib', join(root, 'lib'));
  await runExamples(folder, { node: ['qemu-aarch64', '-L', root, join(root, 'usr/bin/node')] });
});

describe.for([
  { cpu: 'Nehalem', isa: 'sse2', cacheBytes: 16 * MiB },
  { cpu: 'Haswell', isa: 'avx2', cacheBytes: 16 * MiB },
  { cpu: 'Opteron_G3', isa: 'sse2', cacheBytes: 16 * MiB },
  { cpu: 'EPYC-Rome', isa: 'avx2', cacheBytes: 16 * MiB },
  { cpu: 'EPYC-Milan', isa: 'avx2', cacheBytes: 32 * MiB },
])('an emulated $cpu', ({ cpu, isa, cacheBytes }) => {
  const node = (cwd, ...words) =>
    run(cwd, 'qemu-x86_64', ['-cpu', cpu, process.execPath, ...words], { PREBUILDS_ONLY: '1' });

  test('has its cache size read, and a kernel that it can run chosen', () => {
    const query = "JSON.stringify(require('soft-rdma').open_device().query_device())";
    expect(JSON.parse(node(folder, '-p', query))).toMatchObject({ llc_bytes: cacheBytes, copy_isa: isa });
  });

  // Threads, since a child process would leave the emulator.
  test('passes the copy and ICRC tests', () => {
    const words = ['run', '--pool=threads', '--testTimeout=600000', 'native/copy.test', 'native/icrc.test'];
    expect(node(ROOT, 'node_modules/vitest/vitest.mjs', ...words)).toMatch(/2 passed/);
  });
});
