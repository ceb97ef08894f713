// Installs the packed tarball where `nobody` can use it, and compiles the tests' own programs.
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const here = (name) => fileURLToPath(new URL(name, import.meta.url));

export default function setup({ provide }) {
  if (process.getuid() !== 0)
    throw new Error('These tests need root, to make namespaces and to become nobody.');
  const project = mkdtempSync(join(tmpdir(), 'soft-rdma-programs-'));
  const run = (command, ...words) => execFileSync(command, words, { cwd: project, encoding: 'utf8' }).trim();
  chmodSync(project, 0o755);
  writeFileSync(join(project, 'package.json'), '{}');
  const tarball = run('npm', 'pack', '--ignore-scripts', '--silent', here('../..'));
  run('npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', '--ignore-scripts', `./${tarball}`);

  mkdirSync(join(project, 'bin'));
  cpSync(process.execPath, join(project, 'bin/node'));
  for (const name of ['shell.sh', 'pinger.mjs']) cpSync(here(name), join(project, name));
  run('cc', '-O1', '-Wall', '-pthread', here('scenarios.c'), '-o', 'bin/scenario', '-libverbs', '-lrdmacm');
  run('cc', '-O1', '-Wall', here('without-process-vm.c'), '-o', 'bin/without-process-vm');
  run('cc', '-O1', '-static', here('without-process-vm.c'), '-o', 'bin/static-program');
  run('mpicc', '-O1', '-Wall', here('allreduce.c'), '-o', 'bin/allreduce');
  // Debian packs the larger files.
  cpSync('/usr/share/doc/rdma-core/tests', join(project, 'rdma-core/tests'), { recursive: true });
  run('gunzip', '-r', 'rdma-core');
  if (process.env.NEWER_RDMA_CORE === undefined)
    run(
      'micromamba',
      'create',
      '-qy',
      '-p',
      join(project, 'conda'),
      '--override-channels',
      '-c',
      'conda-forge',
      'rdma-core',
    );

  provide('project', project);
  provide('newer', process.env.NEWER_RDMA_CORE ?? join(project, 'conda'));
  return () => rmSync(project, { recursive: true });
}
