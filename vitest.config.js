import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.js'],
    exclude: ['test/interop/**', 'test/package/**', 'test/programs/**'],
    maxWorkers: '100%',
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // The tests run the built package as Node loads it, so that Workers and child processes run the same code.
    server: { deps: { external: [/\/dist\//] } },
  },
});
