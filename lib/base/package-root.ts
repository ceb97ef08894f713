import { createRequire } from 'node:module';
import { dirname } from 'node:path';

/** The build puts it in. */
declare const PACKAGE_VERSION: string;
export const VERSION = PACKAGE_VERSION;

const MANIFEST = 'soft-rdma/package.json';
const ADVICE =
  'keep it in node_modules beside the bundle, and mark it external (esbuild: --external:soft-rdma).';

/** By name, which works from inside the package, and also from a bundle that has taken this code out of it. */
function findPackage(): string {
  // A CommonJS bundle has an empty `import.meta`.
  const load = createRequire(import.meta.url || __filename);
  let manifest: string;
  try {
    manifest = load.resolve(MANIFEST);
  } catch (cause) {
    throw new Error(`soft-rdma has a native addon, which no bundle can hold: ${ADVICE}`, { cause });
  }
  const { version }: { version: string } = load(manifest);
  if (version === VERSION) return dirname(manifest);
  throw new Error(`This bundle holds soft-rdma ${VERSION}, but ${version} is installed: ${ADVICE}`);
}

/** The folder that holds package.json, the prebuilt binaries and the native sources. */
export const packageRoot: string = findPackage();
