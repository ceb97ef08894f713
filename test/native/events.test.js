import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { promisify } from 'node:util';
import { Worker } from 'node:worker_threads';
import { expect, test } from 'vitest';
import { native } from '../../dist/base/native.js';
import { owned, uniqueName } from './net-support.js';

const load = `const { native } = await import('${new URL('../../dist/base/native.js', import.meta.url).href}');`;
const program = (body) => `(async () => { ${load} ${body} })()`;
const run = async (source) => (await promisify(execFile)(process.execPath, ['-e', source])).stdout.trim();
const makeReadable = `
  const [left, right] = native.channelPair();
  native.watch(right);
  native.channelSend(left, Buffer.from('x'), -1);`;

function readable() {
  const fds = new Int32Array(8);
  return [...fds.subarray(0, native.readable(fds))];
}

test('a descriptor is reported for as long as it is readable', async () => {
  const [left, right] = native.channelPair().map(owned);
  expect([native.watch(left), native.watch(right), native.watch(right)]).toEqual([0, 0, 0]);
  expect(readable()).toEqual([]);
  native.channelSend(left, Buffer.from('x'), -1);
  for (let round = 0; round < 3; round++) {
    await new Promise((resolve) => native.onReadable(resolve));
    expect(readable()).toEqual([right]);
  }
  native.channelReceive(right, Buffer.alloc(1), new Int32Array(1));
  expect(readable()).toEqual([]);
});

test('closing stops the watch even while a copy of the descriptor lives', () => {
  const [carrier] = native.channelPair().map(owned);
  const [left, right] = native.channelPair();
  native.watch(right);
  native.channelSend(carrier, Buffer.from('x'), right);
  native.close(left);
  expect(readable()).toEqual([right]);
  native.close(right);
  expect(readable()).toEqual([]);
});

test('watching keeps nothing alive', async () => {
  expect(await run(program(`native.onReadable(() => {}); ${makeReadable} console.log('end');`))).toBe('end');
});

test('keepAlive holds the process before anything is watched, until it is turned off', async () => {
  const source = `
    native.keepAlive(true);
    setTimeout(() => { console.log('held'); native.keepAlive(false); }, 100).unref();`;
  expect(await run(program(source))).toBe('held');
});

test('microtasks run after the callback, and what it throws is an uncaught exception', async () => {
  const source = `
    const seen = [];
    process.on('uncaughtException', (error) => { console.log(...seen, error.message); native.close(right); native.keepAlive(false); });
    ${makeReadable}
    native.keepAlive(true);
    native.onReadable(() => {
      queueMicrotask(() => seen.push('microtask'));
      native.onReadable(() => { throw new Error(seen.length + ' thrown'); });
    });`;
  expect(await run(program(source))).toBe('microtask 1 thrown');
});

test('the end of a Worker is end of file for its peers', async () => {
  const name = uniqueName();
  const listener = owned(native.channelListen(name));
  const source = `
    native.watch(native.channelConnect(${JSON.stringify(name)}));
    native.keepAlive(true);
    require('node:worker_threads').parentPort.postMessage('connected');`;
  const worker = new Worker(program(source), { eval: true });
  await once(worker, 'message');
  const peer = owned(native.channelAccept(listener));
  expect(native.channelHungUp(peer)).toBe(false);
  await worker.terminate();
  expect(native.channelReceive(peer, Buffer.alloc(1), new Int32Array(1))).toBe(0);
});

test('Workers end cleanly at any moment under a parent that never loaded the addon', async () => {
  const callbacks = [
    '',
    'for (;;) native.udpReceive(socket.fd);',
    'for (;;) { native.channelPair().forEach(native.close); native.close(openUdp().fd); }',
    'process.exit();',
    'throw new Error("expected");',
    'native.keepAlive(false);',
  ];
  const workers = callbacks.map((callback) =>
    program(`
      require('node:worker_threads').parentPort.postMessage('loaded');
      const openUdp = () => native.udpOpen(Uint8Array.of(...Array(10).fill(0), 255, 255, 127, 0, 0, 1), 0, null, true);
      const socket = openUdp();
      native.onReadable(() => { ${callback} });
      ${makeReadable}
      native.keepAlive(true);`),
  );
  const parent = `(async () => {
    const descriptors = () => require('node:fs').readdirSync('/proc/self/fd').length;
    const round = (source, delay) => new Promise((resolve) => {
      const worker = new (require('node:worker_threads').Worker)(source, { eval: true });
      worker.on('message', () => delay ? setTimeout(() => worker.terminate(), delay) : worker.terminate());
      worker.on('error', (error) => { if (error.message !== 'expected') throw error; }).on('exit', resolve);
    });
    const workers = ${JSON.stringify(workers)};
    await round(workers[0], 0);
    const before = descriptors();
    for (const delay of [0, 1, 20]) for (const source of workers) await round(source, delay);
    console.log('leaked', descriptors() - before);
  })()`;
  expect(await run(parent)).toBe('leaked 0');
}, 60_000);
