// Fails when a rule of docs/semantics.md is cited by no test's title, or a title cites a rule that is not there.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';

const root = new URL('..', import.meta.url);
const semantics = readFileSync(new URL('docs/semantics.md', root), 'utf8');
const documented = new Set(semantics.match(/(?<=^- \*\*|^\| )[A-Z]+-\d+/gm));
const family = (id) => id.split('-')[0];
const families = new Set([...documented].map(family));

// Vitest collects the titles, since many are put together from tables.
const titles = execFileSync('npx', ['vitest', 'list'], { cwd: root, encoding: 'utf8', maxBuffer: Infinity });
const cited = new Set(titles.match(/\b[A-Z]+-\d+\b/g).filter((id) => families.has(family(id))));

// A D-n compares implementations, and is no rule.
const rules = [...documented].filter((id) => family(id) !== 'D');
const untested = rules.filter((id) => !cited.has(id));
const unknown = [...cited].filter((id) => !documented.has(id));

if (untested.length > 0) console.error(`No test cites ${untested.join(', ')}.`);
if (unknown.length > 0) console.error(`docs/semantics.md lacks ${unknown.join(', ')}.`);
if (untested.length + unknown.length > 0) process.exitCode = 1;
else console.log(`Each of the ${rules.length} rules has a test.`);
