// The process that is the device of all of one user's runs. `soft-rdma run` starts it when there is none.

import { closeSync } from 'node:fs';
import { VerbsError } from '../../base/errors.js';
import { exit } from '../exit.js';
import { DeviceServer } from '../../uverbs/server.js';

const [name] = process.argv.slice(2);
process.title = 'soft-rdma-device';

try {
  const server = new DeviceServer(name, () => exit());
  const abandon = (reason: string): void => {
    server.abandon(reason);
    exit(1);
  };
  process.on('uncaughtException', (error) =>
    abandon(`the device met a bug; please report it: ${error.stack}`),
  );
  for (const signal of ['SIGTERM', 'SIGINT', 'SIGHUP'])
    process.on(signal, () => abandon(`the device got ${signal}`));
} catch (error) {
  // Another run has started one at the same moment.
  if (!(error instanceof VerbsError) || error.code !== 'EADDRINUSE') throw error;
}
// Its starter waits for the end of this pipe.
closeSync(3);
