// How long the fuzzers run. By default they make a few runs from a fixed seed, so that `npm test` is quick and repeatable.
//   FUZZ_RUNS=100000   that many runs of each property
//   FUZZ_SECONDS=600   run each property for that long instead
//   FUZZ_SEED=7        another seed; fast-check prints the seed of a failure
const { FUZZ_RUNS, FUZZ_SECONDS, FUZZ_SEED } = process.env;

/** Parameters for `fc.assert`. `quickRuns` is the number of runs when the environment asks for nothing else. */
export function fuzzOptions(quickRuns = 100) {
  const seed = Number(FUZZ_SEED ?? 1);
  if (FUZZ_SECONDS === undefined) return { seed, numRuns: Number(FUZZ_RUNS ?? quickRuns) };
  return { seed, numRuns: Number.MAX_SAFE_INTEGER, interruptAfterTimeLimit: 1000 * Number(FUZZ_SECONDS) };
}

/** Options for `test`: a run whose length the environment sets has no time limit. */
export const fuzzTimeout = (FUZZ_RUNS ?? FUZZ_SECONDS) === undefined ? {} : { timeout: 0 };
