// Usage: npm run fuzz -- [SECONDS [FILE]]
// Runs each test of test/fuzz in a process of its own, all at once. FILE is the start of a file's name there.
// FUZZ_SEED repeats a run.
import { execFile } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { promisify } from 'node:util';

const [seconds = '60', only = ''] = process.argv.slice(2);
if (!(Number(seconds) > 0)) throw new RangeError(`SECONDS is ${seconds}; it must be a number above 0`);
const env = { FUZZ_SEED: String(randomInt(2 ** 31)), ...process.env, FUZZ_SECONDS: seconds };
const vitest = (...args) =>
  promisify(execFile)('node_modules/.bin/vitest', args, { env, maxBuffer: Infinity });

async function fuzz({ file, name }) {
  // `list` joins the names of a test and its groups with " > ", and the filter with a space.
  const pattern = name.replaceAll(' > ', ' ').replaceAll(/[^\w ]/g, '.');
  try {
    const { stdout } = await vitest('run', file, '--testNamePattern', `^${pattern}$`, '--no-color');
    if (!/Tests +\d+ passed/.test(stdout))
      throw Object.assign(new Error(), { stdout, stderr: 'no test ran' });
    console.log(`passed: ${name}`);
  } catch (error) {
    console.log(`FAILED: ${name}\n${error.stdout}${error.stderr}`);
    process.exitCode = 1;
  }
}

const tests = JSON.parse((await vitest('list', `test/fuzz/${only}`, '--json')).stdout);
console.log(`${tests.length} tests for ${seconds} s each, with FUZZ_SEED=${env.FUZZ_SEED}`);
await Promise.all(tests.map(fuzz));
