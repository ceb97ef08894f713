// The ways to move messages across a network. `attach` gives a side's `send`, which returns a promise when the sender
// has to wait, and calls `onMessage` with whatever arrives.
import { once } from 'node:events';
import net from 'node:net';
import nodeTls from 'node:tls';
import { connect, listen } from 'soft-rdma';

const HEADER_BYTES = 4;
/** A shorter message is cheaper to join to its header than to write beside it. */
const JOINED_BYTES = 4096;

/** The benchmark ends its processes in mid-flow. */
const ignoreReset = (error) => {
  if (!['ECONNRESET', 'EPIPE'].includes(error.code)) throw error;
};

function attachStream(stream, onMessage) {
  stream.on('data', onMessage).on('error', ignoreReset);
  return (bytes) => (stream.write(bytes) ? undefined : once(stream, 'drain'));
}

function attachConnection(conn, onMessage) {
  const receive = async () => {
    for await (const message of conn) onMessage(message);
  };
  receive().catch(ignoreReset);
  return (bytes) => conn.send(bytes);
}

/** Gives what takes a stream's chunks. A message is copied once if it spans several, and otherwise not at all. */
function unframe(onMessage) {
  let chunks = [];
  let held = 0;
  let needed = HEADER_BYTES;
  return (chunk) => {
    chunks.push(chunk);
    if ((held += chunk.length) < needed) return;
    const surplus = held - needed;
    let rest = chunk;
    if (chunks.length > 1 && needed > HEADER_BYTES) {
      onMessage(Buffer.concat(chunks, needed).subarray(HEADER_BYTES));
      rest = chunk.subarray(chunk.length - surplus);
    } else if (chunks.length > 1) rest = Buffer.concat(chunks);
    let at = 0;
    for (;;) {
      needed = HEADER_BYTES + (rest.length - at < HEADER_BYTES ? 0 : rest.readUInt32LE(at));
      if (rest.length - at < needed) break;
      onMessage(rest.subarray(at + HEADER_BYTES, (at += needed)));
    }
    held = rest.length - at;
    chunks = held === 0 ? [] : [rest.subarray(at)];
  };
}

/** As with ours, a send is over only once the kernel has all of it. */
function attachFramed(socket, onMessage) {
  let wake;
  const onWritten = () => socket.writableLength === 0 && wake?.();
  socket.setNoDelay().on('data', unframe(onMessage)).on('error', ignoreReset);
  return (bytes) => {
    const joins = bytes.length <= JOINED_BYTES;
    const head = Buffer.allocUnsafe(HEADER_BYTES + (joins ? bytes.length : 0));
    head.writeUInt32LE(bytes.length);
    if (joins) {
      head.set(bytes, HEADER_BYTES);
      socket.write(head, onWritten);
    } else {
      socket.cork();
      socket.write(head);
      socket.write(bytes, onWritten);
      socket.uncork();
    }
    return socket.writableLength === 0 ? undefined : new Promise((resolve) => (wake = resolve));
  };
}

function sockets(attach) {
  return {
    attach,
    async listen({ host, tls }, onPeer) {
      const server = tls ? nodeTls.createServer(tls, onPeer) : net.createServer(onPeer);
      await once(server.listen(0, host), 'listening');
      return { host, port: server.address().port };
    },
    async connect({ tls, ...address }) {
      const socket = tls ? nodeTls.connect({ ...address, ...tls }) : net.connect(address);
      await once(socket, tls ? 'secureConnect' : 'connect');
      return socket;
    },
  };
}

function connections(attach, transport) {
  return {
    attach,
    connect,
    async listen(options, onPeer) {
      const listener = await listen({ ...options, port: 0, transport });
      void listener.accept().then(onPeer);
      return listener.address();
    },
  };
}

export const WAYS = {
  messages: connections(attachConnection, 'tcp'),
  stream: connections((conn, onMessage) => attachStream(conn.stream(), onMessage), 'tcp'),
  'RoCE messages': connections(attachConnection, 'roce'),
  'RoCE stream': connections((conn, onMessage) => attachStream(conn.stream(), onMessage), 'roce'),
  framed: sockets(attachFramed),
  plain: sockets(attachStream),
};
