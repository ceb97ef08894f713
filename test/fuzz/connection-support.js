import { connect, VerbsError } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { expect } from 'vitest';

/** Like the connection tests' `simulate`, but the network goes at once, since a long run makes many. */
export async function onNetwork(body) {
  const net = new Network({ seed: 1 });
  try {
    await net.run(() => body({ net, near: net.open_device(), far: net.open_device() }));
  } finally {
    net.close();
  }
}

/** Whatever a peer does, a call can only succeed or reject with a `VerbsError`. */
export function orVerbsError(promise) {
  return promise.catch((error) => {
    if (!(error instanceof VerbsError)) throw error;
  });
}

export async function echoAll(listener) {
  const echo = async (conn) => {
    for await (const message of conn) await conn.send(message);
  };
  for await (const conn of listener) void orVerbsError(echo(conn));
}

export async function echoOnce(options) {
  const conn = await connect(options);
  await conn.send('hello');
  const answer = await conn.recv();
  await conn.close();
  return String(answer);
}

export async function expectService(options) {
  expect(await echoOnce(options)).toBe('hello');
}
