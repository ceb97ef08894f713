import { expect, test } from 'vitest';
import { succeed } from '../cli/program.js';
import { exchange } from './behaviours.js';
import { connected, listening, PLACES, runScript, startPeer } from './support.js';

const SIZES = [10, 3 << 20, 70_000, 0];

/** Has requests of its own in flight while the other side blocks, and then makes sure that all is well. */
async function outlast(conn) {
  await conn.send('go');
  expect(String(await conn.recv())).toBe('blocking');
  expect(await exchange(conn, SIZES, 0, 0)).toEqual([]);
  await conn.close();
}

async function listenerBlocks(place) {
  const { address } = await startPeer('process', place());
  const conn = await connected({ ...address, privateData: 'block' });
  await outlast(conn);
}

async function callerBlocks(place) {
  const listener = await listening(place());
  const caller = runScript(`
    const conn = await connect(${JSON.stringify(listener.address())});
    await conn.recv();
    await conn.send('blocking');
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10_000);
    for await (const message of conn) await conn.send(message);`);
  await Promise.all([listener.accept().then(outlast), succeed(caller)]);
}

async function blocksInHandshake(place) {
  const { address } = await startPeer('process', place());
  const [{ output }] = await succeed(
    runScript(`
      const connecting = connect({ ...${JSON.stringify(address)}, privateData: 'echo' });
      await new Promise(setImmediate);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10_000);
      const conn = await connecting;
      await conn.send('made it');
      console.log(String(await conn.recv()));
      await conn.close();`),
  );
  expect(output).toBe('made it\n');
}

// All at once, so that the ten seconds are spent only once.
test('with default settings a connection survives either side blocking its event loop for 10 s', async () => {
  const cases = [listenerBlocks, callerBlocks, blocksInHandshake];
  await Promise.all(Object.values(PLACES).flatMap((place) => cases.map((run) => run(place))));
});
