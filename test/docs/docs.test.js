import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT, runSample, samplesOf } from './samples.js';
import { temporaryFolder } from '../support/folder.js';

const manual = readdirSync(join(ROOT, 'docs')).filter((name) => name.endsWith('.md'));
const pages = ['README.md', ...manual.map((name) => `docs/${name}`)];
const read = (page) => readFileSync(join(ROOT, page), 'utf8');

test.for(pages.flatMap(samplesOf))('the sample at $place runs, and prints what it says', async (sample) => {
  const folder = temporaryFolder();
  mkdirSync(join(folder, 'node_modules'));
  symlinkSync(ROOT, join(folder, 'node_modules', 'soft-rdma'));
  await runSample(sample, folder);
});

function anchorsOf(page) {
  const headings = Array.from(read(page).matchAll(/^#+ (.*)/gm), (match) => match[1].toLowerCase());
  return headings.map((heading) => heading.replaceAll(/[^\w -]/g, '').replaceAll(' ', '-'));
}

test.for(pages)('the links of %s lead somewhere', (page) => {
  const broken = Array.from(read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g))
    .filter(([, path, anchor]) => {
      const target = path === '' ? page : join(dirname(page), path);
      return !existsSync(join(ROOT, target)) || (anchor !== '' && !anchorsOf(target).includes(anchor));
    })
    .map(([link]) => link);
  expect(broken).toEqual([]);
});
