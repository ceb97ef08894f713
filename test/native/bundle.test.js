import { spawnSync } from 'node:child_process';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { describe, expect, onTestFinished, test } from 'vitest';
import { ROOT } from '../docs/samples.js';
import { temporaryFolder } from '../support/folder.js';

const APP = `
  import { alloc, connect, listen } from 'soft-rdma';
  async function main() {
    const listener = await listen({ path: 'app.sock' });
    const caller = await connect(listener.address());
    const callee = await listener.accept();
    const [message] = await Promise.all([callee.recv(), caller.send(alloc('1MiB'))]);
    console.log(String(message.length));
    await Promise.all([caller.close(), callee.close(), listener.close()]);
  }
  main();`;

describe.each([
  ['esm', 'app.mjs'],
  ['cjs', 'app.cjs'],
])('an esbuild bundle as %s', (format, file) => {
  /** `install` makes the package's folder in node_modules. */
  function run(install, options) {
    const folder = temporaryFolder(onTestFinished);
    const stdin = { contents: APP, resolveDir: ROOT };
    const outfile = join(folder, 'out', file);
    buildSync({
      stdin,
      outfile,
      format,
      bundle: true,
      platform: 'node',
      logLevel: 'error',
      ...options,
    });
    mkdirSync(join(folder, 'node_modules'));
    install(join(folder, 'node_modules/soft-rdma'));
    return spawnSync(process.execPath, [outfile], { cwd: folder, encoding: 'utf8' });
  }

  test.each([[[]], [['soft-rdma']]])('runs beside node_modules, with %j external', (external) => {
    expect(run((place) => symlinkSync(ROOT, place), { external, minify: true })).toMatchObject({
      status: 0,
      stdout: '1048576\n',
    });
  });

  test('says what to mark external when it is alone', () => {
    expect(run(() => {}).stderr).toMatch(/^Error: soft-rdma has a native addon.*--external:soft-rdma/m);
  });

  test('loads no addon of another version', () => {
    const { stderr } = run((place) => {
      mkdirSync(place);
      writeFileSync(join(place, 'package.json'), '{ "version": "0.0.1" }');
    });
    expect(stderr).toMatch(/^Error: This bundle holds soft-rdma .*, but 0\.0\.1 is installed/m);
  });
});
