// Makes the tarball, with prebuilds for Linux x64 and arm64, and checks it. Run it on Linux x64 with
// micromamba and CMake on PATH. The compilers come from conda-forge and are kept in the user's cache folder.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { compileAddon, PRELOAD_FILE } from '../dist/cli/build.js';

// What Node 20 itself needs.
const GLIBC_MINOR = 28;
const GCC = 14;
const targets = [
  { arch: 'x64', processor: 'x86_64', conda: 'linux-64' },
  { arch: 'arm64', processor: 'aarch64', conda: 'linux-aarch64' },
];

const cache = process.env.XDG_CACHE_HOME || join(homedir(), '.cache');
const toolchain = join(cache, 'soft-rdma', `gcc${GCC}-glibc2.${GLIBC_MINOR}`);
const tool = ({ processor }, name) => join(toolchain, 'bin', `${processor}-conda-linux-gnu-${name}`);
const prebuild = ({ arch }) => join('prebuilds', `linux-${arch}`, 'soft-rdma.glibc.node');
const preload = ({ arch }) => join('prebuilds', `linux-${arch}`, PRELOAD_FILE);
const run = (command, ...words) => execFileSync(command, words, { stdio: 'inherit' });
const output = (command, ...words) => execFileSync(command, words, { encoding: 'utf8' });

function installToolchain() {
  if (targets.every((target) => existsSync(tool(target, 'g++')))) return;
  const packages = targets.flatMap(({ conda }) => [
    `gxx_${conda}=${GCC}`,
    `sysroot_${conda}=2.${GLIBC_MINOR}`,
  ]);
  run(
    'micromamba',
    'create',
    '--yes',
    '--prefix',
    toolchain,
    '--override-channels',
    '-c',
    'conda-forge',
    ...packages,
  );
}

function compile(target) {
  compileAddon(prebuild(target), {
    CMAKE_SYSTEM_NAME: 'Linux',
    CMAKE_SYSTEM_PROCESSOR: target.processor,
    CMAKE_CXX_COMPILER: tool(target, 'g++'),
    CMAKE_CXX_FLAGS: `-ffile-prefix-map=${process.cwd()}=. -ffile-prefix-map=${toolchain}=.`,
    CMAKE_MODULE_LINKER_FLAGS: '-static-libstdc++ -static-libgcc -s',
    SOFT_RDMA_SANITIZE: '',
  });
  for (const file of [prebuild(target), preload(target)])
    run('cmake', `-DBINARY=${file}`, '-P', 'scripts/remove-rpath.cmake');
}

function checkBinary(target, file) {
  const elf = output(tool(target, 'readelf'), '--dynamic', '--version-info', file);
  const floor = Math.max(...Array.from(elf.matchAll(/GLIBC_2\.(\d+)/g), (match) => Number(match[1])));
  assert.ok(floor > 0 && floor <= GLIBC_MINOR, `${target.arch} needs glibc 2.${floor}`);
  assert.doesNotMatch(elf, /RPATH|RUNPATH|libstdc\+\+|libgcc/);
  if (file.endsWith('.node')) assert.match(elf, /NODELETE/);
  console.log(`${basename(file)} for linux-${target.arch} needs glibc 2.${floor}`);
}

// Looks at what was packed, not at what was built, in case npm rebuilt anything on the way.
function checkTarball(tarball) {
  const folder = mkdtempSync(join(tmpdir(), 'soft-rdma-release-'));
  try {
    run('tar', '-xzf', tarball, '-C', folder, '--strip-components=1');
    for (const target of targets)
      for (const file of [prebuild(target), preload(target)]) checkBinary(target, join(folder, file));
  } finally {
    rmSync(folder, { recursive: true });
  }
  run('publint', 'run', '--strict', tarball);
  run('attw', '--profile', 'esm-only', tarball);
}

installToolchain();
rmSync('prebuilds', { recursive: true, force: true });
for (const target of targets) compile(target);
const tarball = output('npm', 'pack', '--ignore-scripts', '--silent').trim();
checkTarball(tarball);
console.log(`Made ${tarball}`);
