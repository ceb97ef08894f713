// Installs the packed tarball where `nobody` can use it, with what the sandbox's scripts need.
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const here = (name) => fileURLToPath(new URL(name, import.meta.url));

/** A global set-up for vitest. `addMore` gets the project's folder, and a function that runs a command there. */
export default function installProject({ provide }, addMore) {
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
  cpSync(here('shell.sh'), join(project, 'shell.sh'));
  run('cc', '-O1', '-Wall', '-shared', '-fPIC', here('listening.c'), '-o', 'listening.so');
  run('cc', '-O1', '-Wall', here('without-process-vm.c'), '-o', 'bin/without-process-vm');
  addMore?.(project, run);

  provide('project', project);
  return () => rmSync(project, { recursive: true });
}
