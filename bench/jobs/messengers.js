// The ways to move messages on one host, each through its plain API. A side is `{ send, close }`, and calls
// `onBytes` with whatever it receives. `send` returns a promise when the sender has to wait.
import { once } from 'node:events';
import net from 'node:net';
import { connect, listen } from 'soft-rdma';

function connectionSide(conn, onBytes) {
  void (async () => {
    for await (const message of conn) onBytes(message);
  })();
  return { send: (bytes) => conn.send(bytes), close: () => conn.close() };
}

const softRdma = {
  async listen(path, onBytes) {
    const listener = await listen({ path });
    return { address: { path }, side: listener.accept().then((conn) => connectionSide(conn, onBytes)) };
  },
  connect: async (address, onBytes) => connectionSide(await connect(address), onBytes),
};

function portSide(port, onBytes) {
  port.on('message', (bytes) => onBytes(Buffer.from(bytes.buffer)));
  return { send: (bytes) => port.postMessage(bytes, []), close: () => port.close() };
}

const postMessage = {
  listen: async (_, onBytes, port) => ({ address: {}, side: portSide(port, onBytes) }),
  connect: async (_, onBytes, port) => portSide(port, onBytes),
};

/** A socket is spared the work of framing: its receiver reads chunks as they come, and never joins them. */
function socketSide(socket, onBytes) {
  socket.setNoDelay().on('data', onBytes);
  return {
    send: (bytes) => (socket.write(bytes) ? undefined : once(socket, 'drain')),
    close: () => socket.end(),
  };
}

function sockets(place) {
  return {
    async listen(path, onBytes) {
      const server = net.createServer().listen(place(path));
      await once(server, 'listening');
      const side = once(server, 'connection').then(([socket]) => socketSide(socket, onBytes));
      return { address: { ...place(path), port: server.address().port }, side };
    },
    async connect(address, onBytes) {
      const socket = net.connect(address);
      await once(socket, 'connect');
      return socketSide(socket, onBytes);
    },
  };
}

/** A socket for each direction. */
async function zeromqSide(attach, [sendUrl, receiveUrl], onBytes) {
  const { Pull, Push } = await import('zeromq');
  const [out, into] = [new Push({ linger: 0 }), new Pull({ linger: 0 })];
  await out[attach](sendUrl);
  await into[attach](receiveUrl);
  void (async () => {
    for await (const [message] of into) onBytes(message);
  })();
  return { send: (bytes) => out.send(bytes), close: () => [out, into].forEach((socket) => socket.close()) };
}

const zeromq = {
  async listen(path, onBytes) {
    const urls = [`ipc://${path}`, `ipc://${path}.back`];
    return { address: { urls }, side: await zeromqSide('bind', urls, onBytes) };
  },
  connect: ({ urls }, onBytes) => zeromqSide('connect', urls.toReversed(), onBytes),
};

/** `peer` says what the other side runs in. */
export const MESSENGERS = {
  'soft-rdma': { ours: true, peer: 'process', ...softRdma },
  'soft-rdma, to a Worker': { ours: true, peer: 'thread', ...softRdma },
  postMessage: { peer: 'thread', ...postMessage },
  'Unix socket': { peer: 'process', ...sockets((path) => ({ path })) },
  TCP: { peer: 'process', ...sockets(() => ({ host: '127.0.0.1', port: 0 })) },
  zeromq: { peer: 'process', needs: 'zeromq', ...zeromq },
};
