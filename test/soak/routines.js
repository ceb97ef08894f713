// What the soak's peers can do besides flows.
import { listen } from 'soft-rdma';

/** Has the device lose this share of the batches of datagrams that reach it. */
export function loseDatagrams({ device }, chance) {
  const [link] = device.port.networks;
  const receive = link.receive.bind(link);
  link.receive = (...batch) => Math.random() < chance || receive(...batch);
}

async function echo(conn) {
  for await (const message of conn) await conn.send(message);
}

async function serve(listener) {
  for await (const conn of listener) void echo(conn);
}

/** Echoes messages at a socket file, on TCP or on the side's device. Returns where to connect. */
export async function startEcho({ device }, route, path) {
  const listener = await listen(
    { path: { path }, tcp: { host: '127.0.0.1', port: 0 }, udp: { device, port: 0 } }[route],
  );
  void serve(listener);
  return listener.address();
}
