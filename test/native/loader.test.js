import { spawnSync } from 'node:child_process';
import { copyFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { describe, expect, test } from 'vitest';
import { temporaryFolder } from '../support/folder.js';

const loaderUrl = JSON.stringify(new URL('../../dist/base/native.js', import.meta.url));

function runModule(source, env, flags = []) {
  const options = { encoding: 'utf8', env: { ...process.env, ...env } };
  return spawnSync(process.execPath, [...flags, '--input-type=module', '-e', source], options);
}

test('another platform gets one clear sentence', () => {
  const { stderr } = runModule(
    `Object.defineProperty(process, 'platform', { value: 'darwin' }); await import(${loaderUrl});`,
  );
  expect(stderr).toContain('Error: soft-rdma runs only on Linux, and this is darwin.');
});

test.each(['Bun', 'Deno', 'Electron'])('%s is refused by name', (name) => {
  const { stderr } = runModule(
    `process.versions.${name.toLowerCase()} = '1.0.0'; await import(${loaderUrl});`,
  );
  expect(stderr).toContain(`Error: soft-rdma runs only on Node.js, and not on ${name}`);
});

test('under the permission model, each error names the flag that is missing', () => {
  const model = ['--permission', '--experimental-permission'].find((flag) =>
    process.allowedNodeEnvironmentFlags.has(flag),
  );
  const base = [model, `--allow-fs-read=${fileURLToPath(new URL('../..', import.meta.url))}`];
  const needed = ['--allow-fs-read=/etc/alpine-release', '--allow-addons'];
  const load = (flags) => runModule(`await import(${loaderUrl});`, {}, [...base, ...flags]);
  for (const flag of needed) {
    const { stderr } = load(needed.filter((other) => other !== flag));
    expect(stderr).toMatch(new RegExp(`^Error: .*soft-rdma.* needs ${flag}`, 'm'));
  }
  expect(load(needed).status).toBe(0);
});

test('a system that no binary fits is told how to build one', () => {
  const { stderr } = runModule(`await import(${loaderUrl});`, {
    npm_config_arch: 'mips',
    PREBUILDS_ONLY: '1',
  });
  expect(stderr).toMatch(/Error: No soft-rdma binary fits .* `npx soft-rdma build`/);
});

test('a parent that never loads the addon outlives the Workers that do', () => {
  const worker = `import(${loaderUrl}).then(({ native }) => {
    require('node:worker_threads').parentPort.postMessage('loaded');
    for (;;) native.unpin(native.pin(new Uint8Array(native.alloc(64, false)), false, new Float64Array(3)));
  });`;
  const { status, stderr } = runModule(`
    import { once } from 'node:events';
    import { Worker } from 'node:worker_threads';
    for (let i = 0; i < 10; i++) {
      const worker = new Worker(${JSON.stringify(worker)}, { eval: true, execArgv: [] });
      await once(worker, 'message');
      await worker.terminate();
    }`);
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
});

describe('on musl', () => {
  const onMusl = 'process.report.getReport = () => ({ header: {} });';

  test("a prebuild for glibc that does not load gives way to musl's", () => {
    const root = temporaryFolder();
    const folder = join(root, `prebuilds/linux-${process.arch}`);
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, 'soft-rdma.glibc.node'), 'not for this system');
    const addon = createRequire(import.meta.url)('node-gyp-build').path(
      fileURLToPath(new URL('../..', import.meta.url)),
    );
    copyFileSync(addon, join(folder, 'soft-rdma.musl.node'));
    const env = { SOFT_RDMA_PREBUILD: root, LIBC: 'glibc' };
    expect(runModule(`${onMusl} await import(${loaderUrl});`, env)).toMatchObject({ status: 0, stderr: '' });
  });

  test('`run` says that it needs glibc', () => {
    const main = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
    const words = ['--import', `data:text/javascript,${onMusl}`, main, 'run', 'true'];
    const { status, stderr } = spawnSync(process.execPath, words, { encoding: 'utf8' });
    expect(stderr).toContain('`run` needs glibc, and this system has musl');
    expect(status).toBe(1);
  });
});
