import { execFileSync } from 'node:child_process';
import { chmodSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll } from 'vitest';
import { runSample, samplesOf } from '../docs/samples.js';
import { temporaryFolder } from '../support/folder.js';

/** A folder that any user may use, and that goes when the file's tests have ended. */
export function scratchFolder() {
  const folder = temporaryFolder(afterAll);
  chmodSync(folder, 0o777);
  return folder;
}

export function run(folder, command, words, env) {
  return execFileSync(command, words, {
    cwd: folder,
    encoding: 'utf8',
    env: { ...process.env, ...env },
  }).trim();
}

export function install(folder, words, env) {
  writeFileSync(join(folder, 'package.json'), '{}');
  run(folder, 'npm', ['install', '--no-audit', '--no-fund', ...words], env);
}

const FORMS = {
  'import.mjs': (code) => code,
  'require.cjs': (code) =>
    `(async () => {\n${code.replaceAll(/^import (.*) from (.*);/gm, 'const $1 = require($2);')}})();`,
  'worker.mjs': () => `import { Worker } from 'node:worker_threads'; new Worker('./import.mjs');`,
};

/** Runs each of the README's examples by `import`, by `require` and in a Worker. */
export async function runExamples(folder, options) {
  for (const { code, prints } of samplesOf('README.md')) {
    for (const [file, form] of Object.entries(FORMS))
      await runSample({ code: form(code), prints }, folder, { file, ...options });
  }
}
