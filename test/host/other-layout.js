// Preloaded, this makes a process's soft-rdma pass for a release with another shared-memory layout.
import { register } from 'node:module';
import { isMainThread } from 'node:worker_threads';

if (isMainThread) register(import.meta.url);

export async function load(url, context, next) {
  const loaded = await next(url, context);
  if (!url.endsWith('/core/library.js')) return loaded;
  return {
    ...loaded,
    source: String(loaded.source).replace('LAYOUT_VERSION = ', 'LAYOUT_VERSION = 1000 + '),
  };
}
