import { spawn } from 'node:child_process';
import { randomInt, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { Worker } from 'node:worker_threads';
import { connect, listen } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { onTestFinished } from 'vitest';
import { start } from '../cli/program.js';
import { identity, trust } from './certificates.js';
import { serve } from './behaviours.js';
import { networks } from './script.js';

export const PEER = fileURLToPath(new URL('peer.js', import.meta.url));
export const LOSSY = { loss: 0.02, duplicate: 0.01, reorder: 0.01, corrupt: 0.005, delayUs: 50 };

/** Test files run side by side, so each listener gets a loopback address of its own. */
export function loopbackHost() {
  return `127.${randomInt(1, 255)}.${randomInt(256)}.${randomInt(1, 255)}`;
}

export function socketPath() {
  const path = join(tmpdir(), `soft-rdma-${randomUUID()}.sock`);
  onTestFinished(() => rmSync(path, { force: true }));
  return path;
}

export const PLACES = {
  path: () => ({ path: socketPath() }),
  udp: () => ({ host: loopbackHost(), port: 7471, transport: 'roce' }),
  tcp: () => ({ host: loopbackHost(), port: 7471 }),
  // These options suit both sides.
  tls: () => ({ ...PLACES.tcp(), tls: { ...identity(), ...trust(), servername: 'localhost' } }),
};

export async function firstLine(stream) {
  const [line] = await once(createInterface(stream), 'line');
  return line;
}

const withTls = (address, { tls }) => (tls ? { ...address, tls } : address);

/** Starts `peer.js`. It ends with the test. */
export async function startPeer(where, options, launcher = []) {
  const argv = [JSON.stringify(options)];
  const [command, ...args] = [...launcher, process.execPath, PEER, ...argv];
  const peer =
    where === 'thread'
      ? new Worker(PEER, { argv, stdout: true })
      : spawn(command, args, { stdio: ['ignore', 'pipe', 'inherit'] });
  const ended = once(peer, 'exit');
  const kill = () => Promise.all([where === 'thread' ? peer.terminate() : peer.kill('SIGKILL'), ended]);
  onTestFinished(kill);
  return { address: withTls(JSON.parse(await firstLine(peer.stdout)), options), kill, pid: peer.pid };
}

/** Runs a module in a process of its own, with `connect`, `listen` and `fs` at hand. It ends with the test. */
export function runScript(source, flags = [], launcher = []) {
  const script = `import fs from 'node:fs'; import { connect, listen } from 'soft-rdma'; ${source}`;
  const [command, ...args] = [
    ...launcher,
    process.execPath,
    ...flags,
    '--input-type=module',
    '--eval',
    script,
  ];
  return start(command, args);
}

/** A listener that closes with the test. Its address includes its `tls`. */
export async function listening(options) {
  const listener = await listen(options);
  onTestFinished(() => listener.close());
  const address = withTls(listener.address(), options);
  return options.tls ? Object.assign(listener, { address: () => address }) : listener;
}

/** A connection that ends with the test. */
export async function connected(options) {
  const conn = await connect(options);
  onTestFinished(() => conn.destroy());
  return conn;
}

/** Both ends in this thread: the caller's first. */
export async function pair(listenOptions, connectOptions) {
  const listener = await listening(listenOptions);
  const caller = await connected({ ...listener.address(), ...connectOptions });
  const callee = await listener.accept();
  onTestFinished(() => callee.destroy());
  return [caller, callee];
}

/** Runs `body` on virtual time, with the options for the two sides. */
export function simulate(faults, body) {
  const net = new Network({ seed: 1, ...faults });
  const [near, far] = [net.open_device(), net.open_device()];
  onTestFinished(() => net.close());
  for (const device of [near, far]) networks.set(device, net);
  return net.run(() =>
    body({ net, near, far, server: { device: far, port: 7471 }, client: { device: near } }),
  );
}

const dialler = (address, extra) => (name, options) =>
  connected({ ...address, ...extra, privateData: name, ...options });

async function inThisThread(listenOptions, connectOptions, body) {
  const listener = await listening(listenOptions);
  serve(listener);
  return body(dialler(listener.address(), connectOptions));
}

const elsewhere = (where, place) => async (body) => body(dialler((await startPeer(where, place())).address));

/** `run(body)` starts a peer, and gives `body` a function that connects to one of its behaviours. */
export const ROUTES = [
  { name: 'in one thread', route: 'self', run: (body) => inThisThread(PLACES.path(), {}, body) },
  { name: 'between threads', route: 'host', run: elsewhere('thread', PLACES.path) },
  { name: 'between processes', route: 'host', run: elsewhere('process', PLACES.path) },
  { name: 'over TCP', route: 'tcp', run: elsewhere('process', PLACES.tcp) },
  { name: 'over TLS', route: 'tcp', run: elsewhere('process', PLACES.tls) },
  { name: 'over UDP', route: 'udp', run: elsewhere('process', PLACES.udp) },
  {
    name: 'on a lossy simulator',
    route: 'sim',
    run: (body) => simulate(LOSSY, ({ server, client }) => inThisThread(server, client, body)),
  },
];

/** The error that a promise rejects with. */
export function failureOf(promise) {
  return promise.then(
    (value) => Promise.reject(new Error(`it resolved to ${value}`)),
    (error) => error,
  );
}

export async function codeOf(promise) {
  return (await failureOf(promise)).code;
}
