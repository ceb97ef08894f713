import { fileURLToPath } from 'node:url';

/** The folder that holds package.json, the prebuilt binaries and the native sources. */
export const packageRoot: string = fileURLToPath(new URL('../..', import.meta.url));
