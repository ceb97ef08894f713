// Adds the tests' own programs, rdma-core's tests and a newer rdma-core to the project.
import { cpSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import installProject, { here } from './project.js';

function addPrograms(project, run) {
  cpSync(here('pinger.mjs'), join(project, 'pinger.mjs'));
  run('cc', '-O1', '-Wall', '-pthread', here('scenarios.c'), '-o', 'bin/scenario', '-libverbs', '-lrdmacm');
  run('cc', '-O1', '-static', here('without-process-vm.c'), '-o', 'bin/static-program');
  run('mpicc', '-O1', '-Wall', here('allreduce.c'), '-o', 'bin/allreduce');
  // Debian packs the larger files.
  cpSync('/usr/share/doc/rdma-core/tests', join(project, 'rdma-core/tests'), { recursive: true });
  run('gunzip', '-r', 'rdma-core');
  const [conda, installed] = [join(project, 'conda'), process.env.NEWER_RDMA_CORE];
  if (installed) symlinkSync(installed, conda);
  else
    run('micromamba', 'create', '-qy', '-p', conda, '--override-channels', '-c', 'conda-forge', 'rdma-core');
}

export default (vitest) => installProject(vitest, addPrograms);
