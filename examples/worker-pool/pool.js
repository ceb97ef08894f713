// A pool of Workers that run the exports of a module. Each task goes to the Worker that has the fewest.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { Worker, workerData } from 'node:worker_threads';
import { connect, listen } from 'soft-rdma';
import { rpcOver } from './rpc.js';

export async function startPool(moduleUrl, size) {
  // A name that starts with NUL leaves no file.
  const listener = await listen({ path: `\0pool-${randomUUID()}` });
  let members = [];
  let crash;
  let lastId = 0;
  try {
    while (members.length < size) {
      const pool = { address: listener.address(), module: String(moduleUrl) };
      const worker = new Worker(new URL(import.meta.url), { workerData: { pool } });
      const conn = await Promise.race([listener.accept(), once(worker, 'exit').then(failedToStart)]);
      members.push({ conn, rpc: rpcOver(conn), tasks: 0 });
      worker.on('error', (error) => console.error('a Worker has died:', (crash = error)));
      conn.closed.catch(() => (members = members.filter((member) => member.conn !== conn)));
    }
  } finally {
    await listener.close();
  }

  /** The task gets `input` and, if one is given here, a signal that follows it. */
  async function run(name, input, { signal } = {}) {
    signal?.throwIfAborted();
    if (members.length === 0) throw new Error('all the Workers have died', { cause: crash });
    const member = members.reduce((best, other) => (other.tasks < best.tasks ? other : best));
    const id = signal ? ++lastId : 0;
    return new Promise((resolve, reject) => {
      function cancel() {
        reject(signal.reason);
        member.rpc.$callEvent('cancel', id).catch(() => {});
      }
      function finish() {
        member.tasks--;
        signal?.removeEventListener('abort', cancel);
      }
      member.tasks++;
      signal?.addEventListener('abort', cancel);
      // birpc's Map of calls keeps old results until a full garbage collection, so each is taken out of a box.
      member.rpc
        .$call('run', name, input, id)
        .finally(finish)
        .then((box) => resolve(box.pop()), reject);
    });
  }

  return { run, close: () => Promise.allSettled(members.map(({ conn }) => conn.close())) };
}

function failedToStart([code]) {
  throw new Error(`a Worker ended with code ${code} before it had connected`);
}

async function work({ address, module }) {
  const tasks = await import(module);
  const running = new Map();

  async function runUntilCancelled(name, input, id) {
    running.set(id, new AbortController());
    try {
      return await tasks[name](input, running.get(id).signal);
    } finally {
      running.delete(id);
    }
  }

  rpcOver(await connect(address), {
    run: async (name, input, id) => [
      await (id === 0 ? tasks[name](input) : runUntilCancelled(name, input, id)),
    ],
    cancel: (id) => running.get(id)?.abort(),
  });
}

if (workerData?.pool) await work(workerData.pool);
