// A long transfer by kernel TCP. The receiver connects, since only then can Node read straight into its memory.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { MiB, patternPieces } from '../harness/workload.js';
import { landingArea } from './transfer-landing.js';

export { check } from './transfer-landing.js';

let host, connection;

export function open(address) {
  host = address;
}

export async function offer() {
  const server = createServer().listen(0, host);
  await once(server, 'listening');
  connection = once(server, 'connection');
  return { host, port: server.address().port };
}

export async function accept(theirs, bytes) {
  const area = landingArea(bytes);
  let arrived = 0;
  const onread = {
    buffer: () => (arrived < bytes ? area.subarray(arrived) : Buffer.alloc(1)),
    callback(count) {
      if ((arrived += count) === bytes) socket.write('done');
    },
  };
  const socket = connect({ ...theirs, onread }).on('error', () => {}); // the sender is ended without notice
  await once(socket, 'connect');
}

export async function send(bytes) {
  const [socket] = await connection;
  const { source, offsetOf } = patternPieces(MiB);
  const done = once(socket, 'data');
  const start = performance.now();
  for (let index = 0; index < bytes / MiB; index++) {
    const offset = offsetOf(index);
    if (!socket.write(source.subarray(offset, offset + MiB))) await once(socket, 'drain');
  }
  await done;
  return { seconds: (performance.now() - start) / 1000 };
}
