// The ways to serve callers with whole messages on one host. `serve` calls `onMessage(bytes, reply)`, and `dial` gives
// `{ send, close }`. `send` and `reply` return a promise when the sender has to wait.
import { once } from 'node:events';
import net from 'node:net';
import { connect, listen } from 'soft-rdma';

async function readConnection(conn, onMessage, options) {
  const reply = (bytes) => conn.send(bytes);
  for await (const message of conn.messages(options)) {
    const backPressure = onMessage(message, reply);
    if (backPressure) await backPressure;
  }
}

/** The other side's process is stopped without a close. */
function ignoreReset(error) {
  if (error.code !== 'ECONNRESET' && error.code !== 'EPIPE') throw error;
}

const softRdma = (options) => ({
  async serve(path, onMessage) {
    const listener = await listen({ path });
    void (async () => {
      for await (const conn of listener) readConnection(conn, onMessage, options).catch(ignoreReset);
    })();
  },
  async dial(path, onMessage) {
    const conn = await connect({ path });
    readConnection(conn, onMessage).catch(ignoreReset);
    return { send: (bytes) => conn.send(bytes), close: () => conn.close() };
  },
});

/** Cloning a view would copy all of its ArrayBuffer, so every payload has one of its own. */
function portSide(port, onMessage) {
  const send = (bytes) => port.postMessage(bytes, []);
  port.on('message', (bytes) => onMessage(Buffer.from(bytes.buffer), send));
  return { send, close: () => port.close() };
}

const postMessage = {
  serve: (_, onMessage, port) => void portSide(port, onMessage),
  dial: (_, onMessage, port) => portSide(port, onMessage),
};

const HEADER_BYTES = 4;
/** Up to this size, one write of a copy is quicker than two pieces. */
const JOINED_BYTES = 4000;

/** A message that lies within one chunk is not copied, and any other once. */
function unframer(onMessage) {
  let header = Buffer.alloc(0);
  let message;
  let filled = 0;
  return (data) => {
    const chunk = header.length > 0 ? Buffer.concat([header, data]) : data;
    let at = 0;
    while (message ? at < chunk.length : at + HEADER_BYTES <= chunk.length) {
      if (!message) {
        const length = chunk.readUInt32LE(at);
        at += HEADER_BYTES;
        if (at + length <= chunk.length) {
          onMessage(chunk.subarray(at, (at += length)));
          continue;
        }
        [message, filled] = [Buffer.allocUnsafe(length), 0];
      }
      const copied = chunk.copy(message, filled, at);
      at += copied;
      if ((filled += copied) < message.length) break;
      onMessage(message);
      message = undefined;
    }
    header = chunk.subarray(at);
  };
}

function socketSide(socket, onMessage) {
  let drained;
  function send(bytes) {
    const joins = bytes.length <= JOINED_BYTES;
    const frame = Buffer.allocUnsafe(HEADER_BYTES + (joins ? bytes.length : 0));
    frame.writeUInt32LE(bytes.length);
    if (joins) {
      frame.set(bytes, HEADER_BYTES);
      socket.write(frame);
    } else {
      socket.cork();
      socket.write(frame);
      socket.write(bytes);
      socket.uncork();
    }
    if (!socket.writableNeedDrain) return undefined;
    return (drained ??= new Promise((resolve) => socket.once('drain', () => resolve((drained = undefined)))));
  }
  socket.on('error', ignoreReset).on(
    'data',
    unframer((message) => onMessage(message, send)),
  );
  return { send, close: () => once(socket.end(), 'close') };
}

const unixSocket = {
  serve: (path, onMessage) =>
    once(net.createServer((socket) => socketSide(socket, onMessage)).listen(path), 'listening'),
  async dial(path, onMessage) {
    const socket = net.connect(path);
    await once(socket, 'connect');
    return socketSide(socket, onMessage);
  },
};

/** A zeromq socket takes one send at a time. */
function inOrder(socket) {
  let pending = 0;
  let last;
  const done = () => void pending--;
  return (message) =>
    (last = (pending++ === 0 ? socket.send(message) : last.then(() => socket.send(message))).then(done));
}

const zeromq = {
  async serve(path, onMessage) {
    const router = new (await import('zeromq')).Router({ linger: 0, sendHighWaterMark: 0 });
    const send = inOrder(router);
    await router.bind(`ipc://${path}`);
    void (async () => {
      for await (const [caller, message] of router)
        await onMessage(message, (bytes) => send([caller, bytes]));
    })();
  },
  async dial(path, onMessage) {
    const dealer = new (await import('zeromq')).Dealer({ linger: 0 });
    dealer.connect(`ipc://${path}`);
    void (async () => {
      for await (const [message] of dealer) onMessage(message);
    })();
    return { send: inOrder(dealer), close: () => dealer.close() };
  },
};

/** `peer` says what the server runs in. */
export const SERVICES = {
  'soft-rdma': { peer: 'process', ...softRdma() },
  'soft-rdma with reuse': { peer: 'process', ...softRdma({ reuse: true }) },
  postMessage: { peer: 'thread', ...postMessage },
  'Unix socket': { peer: 'process', ...unixSocket },
  zeromq: { peer: 'process', needs: 'zeromq', ...zeromq },
};
