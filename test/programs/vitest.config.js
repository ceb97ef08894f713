import { defineConfig } from 'vitest/config';

// Apart from `npm test`, since these need root, the registry and the packages that .ci/run installs.
export default defineConfig({
  test: {
    include: ['test/programs/*.test.js'],
    globalSetup: 'test/programs/setup.js',
    // The programs spin, but much of their time is start-up and sleep.
    maxConcurrency: 2,
    fileParallelism: false,
    testTimeout: 180_000,
    server: { deps: { external: [/\/dist\//] } },
  },
});
