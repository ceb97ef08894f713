// One kind of traffic through `listen` and `connect`, awaited as a plain program would. The listener is a child.
import { Access, alloc, connect, listen } from 'soft-rdma';
import { startProcess } from '../harness/actors.js';
import { rateOf } from '../harness/timing.js';
import { checkPattern, fillPattern, withSocketPath } from '../harness/workload.js';

const RIGHTS = Access.REMOTE_READ | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC;
const EMPTY = Buffer.alloc(0);

let landed;

/** An empty message asks for an answer, which shows that all before it have arrived. */
async function serve(conn, { op, size, latency }) {
  const memory = alloc(op === 'send' ? 8 : size);
  if (op === 'read') fillPattern(memory);
  if (op === 'write') landed = memory;
  await conn.send(JSON.stringify(conn.expose(memory, RIGHTS).remote()));
  for await (const message of conn) {
    if (message.length > 0) landed = message;
    if (latency || message.length === 0) await conn.send(message);
  }
}

export async function open(spec, path) {
  const listener = await listen(spec.route === 'udp' ? { host: '127.0.0.1', port: 0, udpPort: 0 } : { path });
  void (async () => {
    for await (const conn of listener) void (spec.op === 'connect' ? conn.recv() : serve(conn, spec));
  })();
  return listener.address();
}

export function check() {
  if (landed) checkPattern(landed);
}

function runner(conn, remote, { op, latency }, bytes) {
  const options = { into: bytes };
  return {
    async send(count) {
      for (let i = 0; i < count; i++) {
        await conn.send(bytes);
        if (latency) await conn.recv();
      }
      if (latency) return;
      await conn.send(EMPTY);
      await conn.recv();
    },
    async write(count) {
      for (let i = 0; i < count; i++) await conn.write(remote, bytes);
    },
    async read(count) {
      for (let i = 0; i < count; i++) await conn.read(remote, options);
    },
    async fetchAdd(count) {
      for (let i = 0; i < count; i++) await conn.fetchAdd(remote, 1n);
    },
  }[op];
}

async function trafficRate(address, spec) {
  const { op, size, latency, timing } = spec;
  const conn = await connect(address);
  const remote = JSON.parse(await conn.recv());
  const bytes = op === 'read' ? Buffer.alloc(size) : fillPattern(Buffer.alloc(size));
  const rate = await rateOf(runner(conn, remote, spec, bytes), timing);
  checkPattern(bytes);
  await conn.close();
  return latency && op === 'send' ? 2 * rate : rate;
}

function connectRate(address, { timing }) {
  const cycles = async (count) => {
    for (let i = 0; i < count; i++) await (await connect(address)).close();
  };
  return rateOf(cycles, timing);
}

async function measureAt(path, spec) {
  const peer = startProcess('connection', spec.cpus[1]);
  try {
    const address = await peer.call('open', spec, path);
    const rate = await (spec.op === 'connect' ? connectRate : trafficRate)(address, spec);
    await peer.call('check');
    return { rate };
  } finally {
    await peer.stop();
  }
}

export const measure = (spec) => withSocketPath((path) => measureAt(path, spec));
