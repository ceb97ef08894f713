// Makes the tarball, with prebuilds for Linux x64 and arm64 on glibc and musl, and checks it. Run it on Linux x64 with
// micromamba and CMake 3.19 on PATH. The compilers come from conda-forge and are kept in the user's cache folder.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { compileAddon, PRELOAD_FILE } from '../dist/cli/build.js';

// What Node 20 itself needs.
const GLIBC_MINOR = 28;
const GCC = 14;
const ZIG = '0.15';
const targets = [
  // Without evex512, Zig refuses AVX-512 even in the functions that ask for it.
  { arch: 'x64', processor: 'x86_64', conda: 'linux-64', zigCpu: 'baseline+evex512' },
  { arch: 'arm64', processor: 'aarch64', conda: 'linux-aarch64', zigCpu: 'baseline' },
];

const cache = join(process.env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'soft-rdma');
const gcc = join(cache, `gcc${GCC}-glibc2.${GLIBC_MINOR}`);
const zig = join(cache, `zig${ZIG}`);
const tool = ({ processor }, name) => join(gcc, 'bin', `${processor}-conda-linux-gnu-${name}`);
const prebuild = ({ arch }, libc) => join('prebuilds', `linux-${arch}`, `soft-rdma.${libc}.node`);
const preload = ({ arch }) => join('prebuilds', `linux-${arch}`, PRELOAD_FILE);
const run = (command, ...words) => execFileSync(command, words, { stdio: 'inherit' });
const output = (command, ...words) => execFileSync(command, words, { encoding: 'utf8' });

function install(prefix, programs, packages) {
  if (programs.every(existsSync)) return;
  run(
    'micromamba',
    'create',
    '--yes',
    '--prefix',
    prefix,
    '--override-channels',
    '-c',
    'conda-forge',
    ...packages,
  );
}

function compile(target, libc, compiler, linkerFlags) {
  compileAddon(prebuild(target, libc), {
    CMAKE_SYSTEM_NAME: 'Linux',
    CMAKE_SYSTEM_PROCESSOR: target.processor,
    CMAKE_CXX_COMPILER: compiler.join(';'),
    CMAKE_CXX_FLAGS: `-ffile-prefix-map=${process.cwd()}=. -ffile-prefix-map=${cache}=.`,
    CMAKE_MODULE_LINKER_FLAGS: linkerFlags,
    SOFT_RDMA_SANITIZE: '',
  });
}

function compileForGlibc(target) {
  compile(target, 'glibc', [tool(target, 'g++')], '-static-libstdc++ -static-libgcc -s');
  for (const file of [prebuild(target, 'glibc'), preload(target)])
    run('cmake', `-DBINARY=${file}`, '-P', 'scripts/remove-rpath.cmake');
}

function compileForMusl(target) {
  const machine = [`--target=${target.processor}-linux-musl`, `-mcpu=${target.zigCpu}`];
  compile(target, 'musl', [join(zig, 'bin/zig'), 'c++', ...machine], '-s');
}

function checkBinary(target, file) {
  const elf = output(tool(target, 'readelf'), '--dynamic', '--version-info', file);
  const floor = Math.max(...Array.from(elf.matchAll(/GLIBC_2\.(\d+)/g), (match) => Number(match[1])));
  const needs = `${basename(file)} for linux-${target.arch} needs ${floor > 0 ? `glibc 2.${floor}` : 'musl'}`;
  assert.ok(file.endsWith('musl.node') ? floor < 0 : floor > 0 && floor <= GLIBC_MINOR, needs);
  assert.doesNotMatch(elf, /RPATH|RUNPATH|c\+\+|libgcc/);
  if (file.endsWith('.node')) assert.match(elf, /NODELETE/);
  console.log(needs);
}

// Looks at what was packed, not at what was built, in case npm rebuilt anything on the way.
function checkTarball(tarball) {
  const folder = mkdtempSync(join(tmpdir(), 'soft-rdma-release-'));
  try {
    run('tar', '-xzf', tarball, '-C', folder, '--strip-components=1');
    for (const target of targets)
      for (const file of [prebuild(target, 'glibc'), prebuild(target, 'musl'), preload(target)])
        checkBinary(target, join(folder, file));
  } finally {
    rmSync(folder, { recursive: true });
  }
  run('publint', 'run', '--strict', tarball);
  run('attw', '--profile', 'esm-only', tarball);
}

install(
  gcc,
  targets.map((target) => tool(target, 'g++')),
  targets.flatMap(({ conda }) => [`gxx_${conda}=${GCC}`, `sysroot_${conda}=2.${GLIBC_MINOR}`]),
);
install(zig, [join(zig, 'bin/zig')], [`zig=${ZIG}`]);
rmSync('prebuilds', { recursive: true, force: true });
for (const target of targets) {
  compileForGlibc(target);
  compileForMusl(target);
}
const tarball = output('npm', 'pack', '--ignore-scripts', '--silent').trim();
checkTarball(tarball);
console.log(`Made ${tarball}`);
