// Starts peers. It does not load soft-rdma, so that a parent without the addon can use it.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { Worker } from 'node:worker_threads';

const AGENT = fileURLToPath(new URL('agent.js', import.meta.url));

/** A `prefix` that runs the peer under a limit such as `-n 64`. */
export const ulimit = (limit) => ['sh', '-c', `ulimit ${limit} && exec "$@"`, 'sh'];

function startProcess(settings, prefix) {
  const [command, ...words] = [...prefix, process.execPath, '--expose-gc', AGENT, settings];
  const child = spawn(command, words, { stdio: [0, 1, 2, 'ipc'], serialization: 'advanced' });
  // A message to a dead peer is lost, and its call is rejected by the exit.
  return { port: child, send: (message) => child.send(message, () => {}), end: () => child.kill('SIGKILL') };
}

function startWorker(settings) {
  const worker = new Worker(AGENT, { argv: [settings], execArgv: [] });
  return { port: worker, send: (message) => worker.postMessage(message, []), end: () => worker.terminate() };
}

/**
 * A `Side` in a child process or a Worker. Its methods can be called from here, and so can the exports of the module
 * `routines`, which get the side as their first argument. Each call returns a promise.
 */
export function startPeer(kind, { prefix = [], routines, ...settings } = {}) {
  const start = kind === 'process' ? startProcess : startWorker;
  const { port, send, end } = start(JSON.stringify({ ...settings, routines: routines?.href }), prefix);
  const calls = new Map();
  let lastId = 0;
  let killed = false;
  let gone;
  const exited = once(port, 'exit').then(
    ([code, signal]) => signal ?? code,
    (error) => error,
  );
  void exited.then((how) => {
    gone = new Error(`the peer has ended with ${how?.stack ?? how}`);
    if (!killed) for (const { reject } of calls.values()) reject(gone);
  });
  port.on('message', ({ id, value, error }) => {
    const { resolve, reject } = calls.get(id);
    calls.delete(id);
    if (error) reject(Object.assign(new Error(), error));
    else resolve(value);
  });
  const call = (name, args) =>
    new Promise((resolve, reject) => {
      if (gone) throw gone;
      calls.set(++lastId, { resolve, reject });
      send({ id: lastId, name, args });
    });
  const handle = {
    pid: port.pid,
    /** Resolves to the signal or the exit code. */
    exited,
    /** SIGKILL or `Worker.terminate`. Calls that are pending never settle. */
    kill() {
      killed = true;
      void end();
      return exited;
    },
  };
  return new Proxy(handle, {
    get: (own, name) => (name in own || name === 'then' ? own[name] : (...args) => call(name, args)),
  });
}

/** Connects a new queue pair on each of two sides, here or elsewhere, and returns their numbers. */
export async function connectSides(a, b, attr, init) {
  const [first, second] = await Promise.all([a.addQp(init), b.addQp(init)]);
  await a.connect(first.qp_num, second, attr);
  await b.connect(second.qp_num, first, attr);
  return [first.qp_num, second.qp_num];
}

/** Starts a `Flow` between two sides, and returns its number on each. */
export async function startFlow(a, b, attr, bytes) {
  const [first, second] = await Promise.all([a.addFlow(bytes), b.addFlow(bytes)]);
  const numbers = [first.endpoint.qp_num, second.endpoint.qp_num];
  await Promise.all([a.connectFlow(numbers[0], second, attr), b.connectFlow(numbers[1], first, attr)]);
  await Promise.all([a.startFlow(numbers[0]), b.startFlow(numbers[1])]);
  return numbers;
}
