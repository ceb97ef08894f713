import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';

/** A new folder, which goes after the test, or when the hook `until` runs. */
export function temporaryFolder(until = onTestFinished) {
  const folder = mkdtempSync(join(tmpdir(), 'soft-rdma-'));
  until(() => rmSync(folder, { recursive: true }));
  return folder;
}
