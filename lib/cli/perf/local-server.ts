// The server of a local test, as a Worker or a child process. Its exchange is the standard input and output.
import { report } from '../errors.js';
import { type Job, runServer } from './local.js';

const job: Job = JSON.parse(process.argv[2]);
runServer(job, process.stdin, process.stdout).catch((error: unknown) =>
  report(error, 'soft-rdma perf (server)'),
);
