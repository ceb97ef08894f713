// Puts birpc on a connection. Values travel as text, by devalue, but the bytes of a Buffer are sent from where they
// lie, and arrive as a view of the message.
//
// The serializer of node:v8 would keep each message alive through a garbage collection, and so bring about full ones.
import { createBirpc } from 'birpc';
import { parse, stringify } from 'devalue';

const ERRORS = { EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError };

function describeError(error) {
  const { name, message, stack, code, cause } = error;
  return { name, message, stack, code, cause };
}

function reviveError({ name, message, stack, code, cause }) {
  const error = new (Object.hasOwn(ERRORS, name) ? ERRORS[name] : Error)(message, cause && { cause });
  return Object.assign(error, { stack }, name !== error.name && { name }, code && { code });
}

/** The pieces of one message: its Buffers, the text, and the length of the text. */
function serialize(packet) {
  const pieces = [];
  let end = 0;
  const text = stringify(packet, {
    Buffer: (value) => Buffer.isBuffer(value) && pieces.push(value) && [end, (end += value.length)],
    Error: (value) => value instanceof Error && describeError(value),
  });
  const tail = Buffer.from(`${text}size`);
  tail.writeUInt32LE(tail.length, tail.length - 4);
  pieces.push(tail);
  return pieces;
}

/** A result that cannot be serialized fails its call, and not the connection. */
function serializeOrFail(packet) {
  try {
    return serialize(packet);
  } catch (error) {
    if (packet.t !== 's') throw error; // birpc's mark of a reply
    return serialize({ t: 's', i: packet.i, e: error });
  }
}

function deserialize(message) {
  const textEnd = message.length - 4;
  return parse(message.toString('utf8', message.length - message.readUInt32LE(textEnd), textEnd), {
    Buffer: ([start, end]) => message.subarray(start, end),
    Error: reviveError,
  });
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
