import fc from 'fast-check';
import { Access, connect, listen } from 'soft-rdma';
import { test } from 'vitest';
import { ALL_RIGHTS } from '../host/side.js';
import { fuzzOptions, fuzzTimeout } from './options.js';
import { inScene } from './scene.js';
import { allowRefusal, attempt, nth, spoil, spoilers } from './spoil.js';

const choice = fc.noBias(fc.nat());
const steps = fc.array(fc.record({ side: fc.nat(1), method: choice, bytes: choice, spoilers }), {
  minLength: 1,
  maxLength: 30,
  size: 'max',
});

async function play(scene, program) {
  const [first, second] = scene.sides.map((side) => side.device);
  const listener = await listen({ device: first, port: 1 });
  const conns = await Promise.all([
    listener.accept(),
    connect({ device: second, host: first.address, port: 1 }),
  ]);
  const views = scene.memories.map((memory) => memory.bytes);
  const remotes = conns.map((conn, side) => conn.expose(views[1 + 3 * side], ALL_RIGHTS).remote());
  const objects = [...conns, listener, first, ...views];
  const results = [];

  for (const step of program) {
    const [conn, remote] = [conns[step.side], { ...remotes[1 - step.side] }];
    const bytes = nth([...views, Buffer.alloc(8, 1), Buffer.alloc(70_000, 1)], step.bytes);
    const { signal } = new AbortController();
    const [method, ...args] = nth(
      [
        ['send', bytes],
        ['send', [bytes, 'x', bytes], { signal }],
        ['trySend', bytes],
        ['messages', { reuse: true, signal }],
        ['recv', { signal }],
        ['recv', { into: bytes, signal }],
        ['read', remote, { offset: 8, length: 8, into: bytes }],
        ['read', remote, { offset: 8, length: 9000 }],
        ['write', remote, bytes, { offset: 0 }],
        ['fetchAdd', remote, 1n, { offset: 8 }],
        ['compareSwap', remote, 1n, 2, { offset: 8 }],
        ['expose', bytes, Access.REMOTE_READ],
        ['map', remote],
      ],
      step.method,
    );
    const mischief = [1, 2, 4, 5].map((index) => () => scene.memories[index].takeAway());
    mischief.push(
      () => conn.destroy(),
      () => void conn.close().catch(allowRefusal),
    );
    spoil(args, step.spoilers, objects, (what) => attempt(nth(mischief, what)));
    results.push(
      (async () => conn[method](...args))().catch(
        (error) => error instanceof RangeError || allowRefusal(error),
      ),
    );
    void results.at(-1).catch(() => {}); // it is looked at below
    if (step.bytes % 3 === 0) await scene.network.sleep(50);
  }
  await scene.network.sleep(1000);
  for (const conn of conns) conn.destroy();
  await listener.close();
  // A call that never settled would be a deadlock here.
  await Promise.all(results);
}

test('a spoiled call of a connection works or is refused, and always settles', fuzzTimeout, () =>
  fc.assert(
    fc.asyncProperty(steps, (program) =>
      inScene('sim', (scene) => scene.network.run(() => play(scene, program))),
    ),
    fuzzOptions(20),
  ),
);
