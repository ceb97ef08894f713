// On one host, a large message is a loan of shared memory that comes back by garbage collection.
import { Access } from 'soft-rdma';
import { expect, test } from 'vitest';
import { succeed } from '../cli/program.js';
import { runScript, socketPath } from './support.js';

test('the memory of a large message is used again only once nothing can reach it', async () => {
  const [result] = await succeed(
    runScript(
      `const listener = await listen({ path: ${JSON.stringify(socketPath())} });
      const [caller, callee] = await Promise.all([connect(listener.address()), listener.accept()]);
      const kept = [];
      const sharedKiB = () => /RssShmem:\\s*(\\d+)/.exec(fs.readFileSync('/proc/self/status', 'utf8'))[1];
      for (let round = 0; round < 200; round++) {
        await caller.send(Buffer.alloc(1 << 20, round));
        const message = await callee.recv();
        if (round % 20 === 0) kept.push(new DataView(message.buffer, 1000, 1));
        if (round % 10 === 0) await new Promise((resolve) => setImmediate(resolve, gc()));
      }
      console.log(JSON.stringify([kept.map((view) => view.getUint8(0)), sharedKiB() / 1024]));
      process.exit();`,
      ['--expose-gc'],
    ),
  );
  const [kept, sharedMiB] = JSON.parse(result.output);
  expect(kept).toEqual([0, 20, 40, 60, 80, 100, 120, 140, 160, 180]);
  expect(sharedMiB).toBeLessThan(64);
});

test('connections take turns with that memory, and an idle one gives it all back', async () => {
  const [result] = await succeed(
    runScript(
      `const listener = await listen({ path: ${JSON.stringify(socketPath())} });
      const pairs = [];
      while (pairs.length < 3) pairs.push(await Promise.all([connect(listener.address()), listener.accept()]));
      const collect = (ms) => new Promise((resolve) => setTimeout(resolve, ms, gc()));
      let wrong = 0;
      for (let round = 0; round < 60; round++) {
        const [caller, callee] = pairs[Math.floor(round / 7) % 3];
        await caller.send(Buffer.alloc(1 << 20, round));
        if (!(await callee.recv()).equals(Buffer.alloc(1 << 20, round))) wrong++;
        if (round % 10 === 0) await collect(0);
      }
      while (/RssShmem:\\s*(\\d+)/.exec(fs.readFileSync('/proc/self/status', 'utf8'))[1] > 1024) await collect(300);
      console.log(wrong);
      process.exit();`,
      ['--expose-gc'],
    ),
  );
  expect(result.output).toBe('0\n');
});

test('a message that the peer has mapped never holds another', async () => {
  const [result] = await succeed(
    runScript(
      `const listener = await listen({ path: ${JSON.stringify(socketPath())} });
      const { Worker } = await import('node:worker_threads');
      const worker = new Worker(\`(async () => {
        const conn = await (await import('soft-rdma')).connect(\${JSON.stringify(listener.address())});
        await conn.send(Buffer.alloc(1 << 20, 1));
        const mapped = conn.map(JSON.parse(await conn.recv()));
        for (let round = 0; round < 10; round++) await conn.send(Buffer.alloc(1 << 20, 2)), await conn.recv();
        await conn.send(String(mapped.includes(2)));
      })()\`, { eval: true, execArgv: [] });
      const conn = await listener.accept();
      let table = conn.expose(await conn.recv(), ${Access.REMOTE_READ | Access.REMOTE_WRITE});
      await conn.send(JSON.stringify(table.remote()));
      for (let round = 0; round < 10; round++) {
        await conn.recv();
        table = void table?.close();
        await new Promise((resolve) => setImmediate(resolve, gc()));
        await conn.send('');
      }
      console.log(String(await conn.recv()));
      process.exit();`,
      ['--expose-gc'],
    ),
  );
  expect(result.output).toBe('false\n');
});
