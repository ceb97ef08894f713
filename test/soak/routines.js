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

/** Echoes messages at a socket file, or else on the side's device. Returns where to connect. */
export async function startEcho({ device }, path) {
  const listener = await listen(path === undefined ? { device, port: 0 } : { path });
  void serve(listener);
  return path === undefined
    ? { host: device.address, port: listener.address().port, udpPort: device.query_port().udp_port }
    : { path };
}
