import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect } from 'vitest';
import { start, succeed } from '../cli/program.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** The JavaScript blocks of a page. A comment that starts with an arrow says what its line prints. */
export function samplesOf(page) {
  const text = readFileSync(join(ROOT, page), 'utf8');
  return Array.from(text.matchAll(/^```js\n(.*?)^```$/gms), ({ 1: code, index }) => ({
    place: `${page}:${text.slice(0, index).split('\n').length}`,
    code,
    prints: Array.from(code.matchAll(/\/\/ → (.*)/g), (match) => match[1]),
  }));
}

/** Runs a sample as `file` in `folder`. `node` is the command that starts Node. */
export async function runSample({ code, prints }, folder, { file = 'sample.mjs', node, ...options } = {}) {
  const [command, ...words] = node ?? [process.execPath];
  writeFileSync(join(folder, file), code);
  const [{ stdout }] = await succeed(start(command, [...words, file], { cwd: folder, ...options }));
  expect(stdout.split('\n')).toEqual(expect.arrayContaining(prints));
}
