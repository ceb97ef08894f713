import { defineConfig } from 'vitest/config';

// Apart from `npm test`, since these install packages and so need the registry.
export default defineConfig({
  test: { include: ['test/package/*.test.js'], testTimeout: 900_000, hookTimeout: 900_000 },
});
