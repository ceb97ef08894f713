// Tries the tarball that `npm run release` has just made. It needs root, Linux 6.7, micromamba, mmdebstrap,
// qemu-user, iproute2, ibverbs-utils and ibverbs-providers.
import { spawnSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { ROOT } from '../docs/samples.js';
import { install, run, runExamples, scratchFolder } from './project.js';

const NOBODY = 65_534;
const MiB = 2 ** 20;
const [folder, tools] = [scratchFolder(), scratchFolder()];
const CACHE = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'soft-rdma');
const INSTALLED = join(folder, 'node_modules/soft-rdma');
const PACKAGES = { amd64: 'musl', arm64: 'musl,nodejs,ibverbs-utils,ibverbs-providers' };

/** Debian's packages for that architecture, unpacked once. */
function debian(arch) {
  const root = join(CACHE, `trixie-${arch}`);
  if (existsSync(join(root, 'lib'))) return root;
  rmSync(root, { recursive: true, force: true });
  mkdirSync(CACHE, { recursive: true });
  run(tools, 'mmdebstrap', [
    '--quiet',
    '--variant=extract',
    `--arch=${arch}`,
    `--include=${PACKAGES[arch]}`,
    'trixie',
    root,
  ]);
  symlinkSync('usr/lib', join(root, 'lib'));
  return root;
}

const onArm64 = () => [join(ROOT, 'test/package/on-arm64.sh'), debian('arm64')];

/** `bin` holds rdma-core's tools, and `launcher` gives them a network of their own. */
function runsPrograms(launcher, node, bin) {
  const script = `ip link set lo up; ${bin}/ibv_devinfo
    ${bin}/ibv_rc_pingpong -g 0 -n 100 -c &
    until ss -Hltn | grep -q :18515; do kill -0 $!; sleep 0.1; done
    ${bin}/ibv_rc_pingpong -g 0 -n 100 -c 127.0.0.1; wait $!`;
  const command = [...launcher, node, join(INSTALLED, 'dist/cli/main.js'), 'run', '--', 'sh', '-ec', script];
  const output = run(folder, 'timeout', ['300', ...command]);
  expect(output).toMatch(/hca_id:\s+rxe0[^]*PORT_ACTIVE/);
  expect(output.match(/^100 iters/gm)).toHaveLength(2);
  expect(output).not.toContain('invalid data');
}

beforeAll(() => {
  copyFileSync(join(ROOT, `soft-rdma-${manifest.version}.tgz`), join(folder, 'release.tgz'));
  install(folder, ['--ignore-scripts', './release.tgz']);
});

test.for([20, 22, 24, 26])(
  "Node %i runs the README's examples as an unprivileged user, and programs",
  async (major) => {
    const prefix = join(tools, `node${major}`);
    const packages = ['--override-channels', '-c', 'conda-forge', `nodejs=${major}`];
    run(tools, 'micromamba', ['create', '--quiet', '--yes', '--prefix', prefix, ...packages]);
    await runExamples(folder, { node: [join(prefix, 'bin/node')], uid: NOBODY, gid: NOBODY });
    runsPrograms(['unshare', '--net'], join(prefix, 'bin/node'), '/usr/bin');
  },
);

describe('arm64', () => {
  const bin = () => join(debian('arm64'), 'usr/bin');

  test("runs the README's examples", () =>
    runExamples(folder, { node: [...onArm64(), join(bin(), 'node')] }));

  test('runs programs', () => runsPrograms(onArm64(), join(bin(), 'node'), bin()));
});

// Neither Debian nor conda-forge has a Node for musl.
describe('musl', () => {
  test.for([
    { arch: 'x64', name: 'amd64', processor: 'x86_64' },
    { arch: 'arm64', name: 'arm64', processor: 'aarch64' },
  ])("its loader finds all symbols of the $arch addon but Node's own", ({ arch, name, processor }) => {
    const loader = join(debian(name), `usr/lib/${processor}-linux-musl/libc.so`);
    const addon = join(INSTALLED, `prebuilds/linux-${arch}/soft-rdma.musl.node`);
    const { stderr } = spawnSync(`qemu-${processor}`, [loader, '--list', addon], { encoding: 'utf8' });
    const complaints = stderr.trim().split('\n');
    expect(complaints.length).toBeGreaterThan(10);
    expect(complaints.filter((line) => !/: (napi|uv)_\w+: symbol not found$/.test(line))).toEqual([]);
  });

  test("the x64 addon is chosen, and runs the README's examples with glibc in musl's place", async () => {
    const libraries = join(tools, 'stand-in');
    mkdirSync(libraries);
    symlinkSync('/lib/x86_64-linux-gnu/libc.so.6', join(libraries, 'libc.so'));
    const env = { ...process.env, LIBC: 'musl', LD_LIBRARY_PATH: libraries };
    const maps = "require('soft-rdma'), fs.readFileSync('/proc/self/maps', 'utf8')";
    expect(run(folder, 'node', ['-p', maps], env)).toContain('soft-rdma.musl.node');
    await runExamples(folder, { env });
  });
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
