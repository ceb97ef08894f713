// Puts birpc on a connection. Values travel as postMessage would clone them, but the bytes of a Buffer are sent from
// where they lie, and arrive as a view of the message.
import { DefaultDeserializer, DefaultSerializer } from 'node:v8';
import { createBirpc } from 'birpc';

class Writer extends DefaultSerializer {
  buffers = [];

  _writeHostObject(view) {
    const isBuffer = Buffer.isBuffer(view);
    this.writeUint32(isBuffer ? view.length + 1 : 0);
    if (isBuffer) this.buffers.push(view);
    // oxlint-disable-next-line no-underscore-dangle -- Node's name
    else super._writeHostObject(view);
  }
}

class Reader extends DefaultDeserializer {
  _readHostObject() {
    const length = this.readUint32() - 1;
    // oxlint-disable-next-line no-underscore-dangle -- Node's name
    if (length < 0) return super._readHostObject();
    const buffer = this.rest.subarray(0, length);
    this.rest = this.rest.subarray(length);
    return buffer;
  }
}

// A Writer or a Reader lives until the next full garbage collection, so neither is left holding a message.

/** The pieces of one message: the length of the value, the value, and its Buffers. */
function serialize(value) {
  const writer = new Writer();
  writer.writeHeader();
  writer.writeValue(value);
  const bytes = writer.releaseBuffer();
  return [Uint32Array.of(bytes.length), bytes, ...writer.buffers.splice(0)];
}

/** A result that cannot be cloned fails its call, and not the connection. */
function serializeOrFail(packet) {
  try {
    return serialize(packet);
  } catch (error) {
    if (packet.t !== 's') throw error; // birpc's mark of a reply
    return serialize({ t: 's', i: packet.i, e: error });
  }
}

function deserialize(message) {
  const end = 4 + message.readUInt32LE();
  const reader = new Reader(Buffer.from(message.subarray(4, end)));
  reader.rest = message.subarray(end);
  reader.readHeader();
  const value = reader.readValue();
  reader.rest = undefined;
  return value;
}

/** Lets the peer call `functions`, and returns the peer's. Leave a Buffer alone until its call has settled. */
export function rpcOver(conn, functions = {}) {
  async function receive(onMessage) {
    let failure;
    try {
      for await (const message of conn) onMessage(message).catch((error) => conn.destroy(error));
    } catch (error) {
      failure = error;
    }
    rpc.$close(failure);
  }

  // birpc looks at a reply only after `post` has settled, so `post` must not wait for the send.
  function post(pieces) {
    conn.send(pieces).catch((error) => error.code === 'EPIPE' || conn.destroy(error));
  }

  const rpc = createBirpc(functions, {
    post,
    on: (onMessage) => void receive(onMessage),
    serialize: serializeOrFail,
    deserialize,
    timeout: -1,
    proxify: false,
  });
  return rpc;
}
