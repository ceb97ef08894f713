import { fuzzOptions } from '../fuzz/options.js';

/** Program n comes from seed n. The variables of ../fuzz/options.js choose the first seed and how many follow. */
export function* seeds(quickRuns) {
  const { seed, numRuns, interruptAfterTimeLimit = Infinity } = fuzzOptions(quickRuns);
  const end = Date.now() + interruptAfterTimeLimit;
  for (let run = 0; run < numRuns && Date.now() < end; run++) yield seed + run;
}

/** Runs the program of one seed, and if it fails says how to run it again. */
export async function replayable(seed, name, run) {
  try {
    return await run();
  } catch (error) {
    const replay = `FUZZ_SEED=${seed} FUZZ_RUNS=1 npx vitest run test/property -t '${name}'`;
    throw new Error(`${error.message}\nReplay it with: ${replay}`, { cause: error });
  }
}
