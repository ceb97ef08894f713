import { defineConfig } from 'vitest/config';
import base from '../../vitest.config.js';

export default defineConfig({
  test: {
    ...base.test,
    include: ['test/interop/*.test.js'],
    exclude: [],
    globalSetup: 'test/programs/project.js',
    // There is one guest, and one UDP port 4791 on each side of its link.
    fileParallelism: false,
    testTimeout: 180_000,
  },
});
