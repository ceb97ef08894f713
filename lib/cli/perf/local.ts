// Both ends of a test on this host. The benchmarks use this too.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { PassThrough, type Readable, type Writable } from 'node:stream';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { packageRoot } from '../../base/package-root.js';
import { type DeviceOptions, open_device } from '../../index.js';
import { Driver } from '../driver.js';
import { PeerLeft } from '../errors.js';
import { Exchange } from '../exchange.js';
import { Session } from './session.js';
import type { Test } from './test.js';
import { Client, serve } from './with-itself.js';

/** Where the server runs: in this thread, a Worker, a child process, or a child process reached by RoCEv2. */
export const PLACES = ['self', 'thread', 'process', 'udp'] as const;
export type Place = (typeof PLACES)[number];

export interface Job {
  test: Test;
  device: DeviceOptions;
}

interface Server {
  input: Readable;
  output: Writable;
  ended: Promise<unknown>;
}

const SERVER_SCRIPT = join(packageRoot, 'dist/cli/perf/local-server.js');

/** Serves one client. Its leaving early is for the client to explain. */
export async function runServer(job: Job, input: Readable, output: Writable, driver?: Driver): Promise<void> {
  using exchange = new Exchange(false, input, output);
  using device = open_device(job.device);
  try {
    await serve(await Session.open(device, exchange, job.test, driver));
  } catch (error) {
    if (!(error instanceof PeerLeft)) throw error;
  }
}

function startServer(over: Place, job: Job, driver: Driver): Server {
  if (over === 'self') {
    const [input, output] = [new PassThrough(), new PassThrough()];
    return { input, output, ended: runServer(job, output, input, driver) };
  }
  const argv = [JSON.stringify(job)];
  if (over === 'thread') {
    const worker = new Worker(SERVER_SCRIPT, { argv, execArgv: [], stdin: true, stdout: true });
    return { input: worker.stdout, output: worker.stdin!, ended: once(worker, 'exit') };
  }
  const child = spawn(process.execPath, [SERVER_SCRIPT, ...argv], { stdio: ['pipe', 'pipe', 'inherit'] });
  return { input: child.stdout, output: child.stdin, ended: once(child, 'exit') };
}

/** Starts a server for the test, lets `use` measure what it likes, and waits for the server to end. */
export async function withLocalServer<T>(
  over: Place,
  test: Test,
  use: (client: Client) => Promise<T>,
  options: Pick<DeviceOptions, 'copy' | 'capture'> = {},
): Promise<T> {
  const shared = { copy: options.copy, ...(over === 'udp' && { address: '127.0.0.1', udp_port: 0 }) };
  using device = open_device({ ...shared, capture: options.capture });
  const driver = new Driver();
  const server = startServer(over, { test, device: shared }, driver);
  const runClient = async (): Promise<T> => {
    using exchange = new Exchange(true, server.input, server.output);
    const client = new Client(await Session.open(device, exchange, test, driver));
    const result = await use(client);
    await client.finish();
    return result;
  };
  const [client, ended] = await Promise.allSettled([runClient(), server.ended]);
  // When a server in this thread fails, the client sees only that it left.
  if (client.status === 'rejected' && !(client.reason instanceof PeerLeft)) throw client.reason;
  if (ended.status === 'rejected') throw ended.reason;
  if (client.status === 'rejected') throw client.reason;
  return client.value;
}
