// Each lane is one round of traffic on one route, with reconnects, that ends in a stop and a kill where there is a peer to kill.
// A `Flow` throws when a completion, a message or an atomic is lost, doubled or out of order.
import assert from 'node:assert/strict';
import { randomBytes, randomInt } from 'node:crypto';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, VerbsError, WcStatus } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { resume, stop } from '../host/inspect.js';
import { startFlow, startPeer } from '../host/peer.js';
import { Side } from '../host/side.js';
import { runPrograms } from './programs.js';
import { loseDatagrams } from './routines.js';

const LOOPBACK = { address: '127.0.0.1', udp_port: 0 };
const LOSS = 0.005;
const RECONNECTS = 3;
/** Well below the time after which a silent peer is given up. */
const LONGEST_STOP_MS = 500;
const MESSAGE_BYTES = 2 ** 16;

export const tally = { completions: {}, messages: 0, reconnects: 0, stops: 0, kills: 0 };

function count({ route, sends, receives }) {
  tally.completions[route] = (tally.completions[route] ?? 0) + sends + receives;
}

export function lossySide() {
  const side = new Side(LOOPBACK);
  loseDatagrams(side, LOSS);
  return side;
}

export async function lossyPeer(kind) {
  const peer = startPeer(kind, { device: LOOPBACK, routines: new URL('routines.js', import.meta.url) });
  await peer.loseDatagrams(LOSS);
  return peer;
}

/** Another lane may have stopped a peer of the hub's domain in mid-copy, and then the call has to be repeated (LB-4). */
async function closeRegion(mr) {
  while (!mr.closed) {
    try {
      mr.close();
    } catch (error) {
      assert.match(error.message, /stopped in mid-copy/);
      await sleep(10);
    }
  }
}

/** Starts a flow. `advance` waits for more of its completions, and `end` checks and closes both its ends. */
export async function openFlow(hub, peer, route) {
  // On UDP a peer is given up after 4 s of silence.
  const [ours, theirs] = await startFlow(
    hub,
    peer,
    { route, ...(route === 'udp' && { timeout: 17 }) },
    MESSAGE_BYTES,
  );
  return {
    number: ours,
    async advance(completions) {
      assert.deepEqual((await hub.awaitFlow(ours, completions)).failure, undefined);
      assert.deepEqual((await peer.awaitFlow(theirs, 0)).failure, undefined);
    },
    async end() {
      const [summary] = await Promise.all([hub.endFlow(ours, closeRegion), peer.endFlow(theirs)]);
      count(summary);
    },
  };
}

async function reconnect(hub, peer, route) {
  for (let round = 0; round < RECONNECTS; round++) {
    const flow = await openFlow(hub, peer, route);
    await flow.advance(randomInt(1, 1000));
    await flow.end();
    tally.reconnects++;
  }
}

async function stopAWhile(peer) {
  await stop(peer);
  await sleep(randomInt(LONGEST_STOP_MS));
  resume(peer);
  tally.stops++;
}

function withKill(kind, route) {
  return async ({ hub }) => {
    const peer = await lossyPeer(kind);
    await reconnect(hub, peer, route);
    const flow = await openFlow(hub, peer, route);
    if (kind === 'process') await stopAWhile(peer);
    await flow.advance(randomInt(1, 300));
    await peer.kill();
    assert.equal((await hub.awaitFlow(flow.number)).failure.status, WcStatus.RETRY_EXC_ERR);
    count(await hub.endFlow(flow.number, closeRegion));
    tally.kills++;
  };
}

async function expectEchoes(conn) {
  const messages = Array.from({ length: 50 }, () =>
    randomBytes(Math.floor((4 * MESSAGE_BYTES) ** Math.random())),
  );
  const sent = Promise.all(messages.map((message) => conn.send(message)));
  for (const message of messages)
    assert(message.equals(await conn.recv()), 'a message was lost, doubled or changed');
  await sent;
  tally.messages += messages.length;
}

function connections(route) {
  return async ({ hub, folder }) => {
    const peer = await lossyPeer('process');
    const place = await peer.startEcho(route, join(folder, 'echo.sock'));
    const options = {
      ...place,
      keepAlive: 500,
      peerTimeout: 4000,
      ...(route === 'udp' && { device: hub.device }),
    };
    for (let round = 0; round < RECONNECTS; round++) {
      const conn = await connect(options);
      await expectEchoes(conn);
      await conn.close();
      tally.reconnects++;
    }
    const conn = await connect(options);
    await Promise.all([expectEchoes(conn), stopAWhile(peer)]);
    await expectEchoes(conn);
    await peer.kill();
    await assert.rejects(conn.recv(), VerbsError);
    tally.kills++;
  };
}

export const LANES = {
  async self({ hub }) {
    const side = new Side();
    await reconnect(hub, side, 'self');
    side.close();
  },
  async sim() {
    const network = new Network({ loss: 0.03, duplicate: 0.01, reorder: 0.02, corrupt: 0.01 });
    const [a, b] = [0, 1].map(() => new Side(undefined, network.open_device()));
    await network.run(() => reconnect(a, b, 'sim'), { limitUs: Infinity });
    network.close();
  },
  thread: withKill('worker', 'host'),
  process: withKill('process', 'host'),
  udp: withKill('process', 'udp'),
  'connections by path': connections('path'),
  'connections on TCP': connections('tcp'),
  'connections on UDP': connections('udp'),
  programs: runPrograms,
};
