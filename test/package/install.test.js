import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { ROOT } from '../docs/samples.js';
import { install, run, runExamples, scratchFolder } from './project.js';

describe('the tarball, installed with no scripts and no compiler on PATH', () => {
  const [folder, bin] = [scratchFolder(), scratchFolder()];
  const env = { PATH: bin };

  beforeAll(() => {
    for (const name of ['node', 'npm', 'sh']) symlinkSync(run(ROOT, 'which', [name]), join(bin, name));
    const tarball = run(ROOT, 'npm', ['pack', '--ignore-scripts', '--silent', '--pack-destination', folder]);
    install(folder, ['--ignore-scripts', `./${tarball}`], env);
  });

  test("runs the README's examples", () => runExamples(folder, { env }));

  test('has the command', () => {
    expect(run(folder, 'node_modules/.bin/soft-rdma', ['info'], env)).toMatch(/max_qp/);
  });

  test('has the benchmark', () => {
    const words = ['node_modules/soft-rdma/bench/run.js', 'copy', '--quick', '--only', 'in-cache'];
    expect(run(folder, 'node', words)).toMatch(/64 KiB WRITEs, in cache.*GB\/s/);
  });

  test('has types that refuse a WRITE without an rkey', () => {
    const source = `import { WrOpcode, type Qp } from 'soft-rdma';
      import { Network } from 'soft-rdma/sim';
      declare const qp: Qp;
      new Network({ seed: 1 }).open_device().create_cq<string>(1).poll_cq()[0].wr_id.toUpperCase();
      qp.post_send({ opcode: WrOpcode.RDMA_WRITE, remote_addr: 1n, rkey: 1 });
      // @ts-expect-error
      qp.post_send({ opcode: WrOpcode.RDMA_WRITE, remote_addr: 1n });`;
    writeFileSync(join(folder, 'use.mts'), source);
    const types = ['--typeRoots', join(ROOT, 'node_modules/@types'), '--types', 'node'];
    const words = ['--noEmit', '--strict', '--module', 'nodenext', ...types, 'use.mts'];
    expect(run(folder, join(ROOT, 'node_modules/.bin/tsc'), words)).toBe('');
  });

  test('compiles its own binary with `soft-rdma build`', async () => {
    run(folder, 'rm', ['-r', 'node_modules/soft-rdma/prebuilds']);
    run(folder, 'node_modules/.bin/soft-rdma', ['build']);
    expect(run(folder, 'node_modules/.bin/soft-rdma', ['run', 'ls', '/sys/class/infiniband'])).toBe('rxe0');
    await runExamples(folder);
  });
});

describe('a git URL', () => {
  const folder = scratchFolder();

  test("installs, and runs the README's examples", async () => {
    install(folder, [`git+file://${ROOT}#${run(ROOT, 'git', ['rev-parse', 'HEAD'])}`]);
    await runExamples(folder);
  });
});
