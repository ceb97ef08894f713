// A log that a leader replicates to a follower, tested under loss and a partition on the simulator.
// Without `device`, the same two functions run on a real network.
//
//     node examples/replication.js [seed]
import assert from 'node:assert/strict';
import { connect, listen, VerbsError } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';

const SECOND_US = 1e6;

/** Tells each leader how long the log is, and again after each entry. */
async function follow(listener, log) {
  async function serve(conn) {
    await conn.send(String(log.length));
    for await (const message of conn) {
      const { index, entry } = JSON.parse(message);
      // What an earlier connection had already received may come twice.
      if (index === log.length) log.push(entry);
      await conn.send(String(log.length));
    }
  }
  for await (const conn of listener) {
    serve(conn).catch((error) => conn.destroy(error));
  }
}

/** Resolves once the follower holds all of `log`. After a failure it connects again, and resumes. */
async function replicate(options, log, onFailure) {
  for (;;) {
    try {
      const conn = await connect(options);
      for (let index; (index = JSON.parse(await conn.recv()) ?? 0) < log.length;) {
        await conn.send(JSON.stringify({ index, entry: log[index] }));
      }
      return await conn.close();
    } catch (error) {
      if (!(error instanceof VerbsError)) throw error;
      await onFailure(error);
    }
  }
}

const net = new Network({
  seed: Number(process.argv[2] ?? 1),
  loss: 0.05,
  duplicate: 0.01,
  reorder: 0.02,
  delayUs: 500,
});
const [leader, follower] = [net.open_device(), net.open_device()];
const log = Array.from({ length: 200 }, (_, index) => `set x ${index}`);
const replica = [];
const say = (text) => console.log(`${(net.nowUs / SECOND_US).toFixed(2).padStart(6)} s  ${text}`);

await net.run(async () => {
  const listener = await listen({ device: follower, port: 7471 });
  void follow(listener, replica);
  const replicated = replicate({ ...listener.address(), device: leader }, log, (error) => {
    say(`${error.code}, with ${replica.length} entries replicated`);
    return net.sleep(SECOND_US);
  });

  while (replica.length < log.length / 2) await net.sleep(1000);
  const cut = net.partition(leader, follower);
  say('partitioned');
  await net.sleep(60 * SECOND_US);
  cut.close();
  say('healed');

  await replicated;
  assert.deepEqual(replica, log);
  say(`all ${replica.length} entries are replicated, once and in order`);
});
net.close();
