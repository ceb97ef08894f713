import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { connect } from 'soft-rdma';
import { expect, onTestFinished, test } from 'vitest';

test('under the permission model, a listener takes a caller from another process', async () => {
  const path = `\0soft-rdma-permission-${process.pid}`;
  const source = `
    import { listen } from 'soft-rdma';
    const listener = await listen({ path: ${JSON.stringify(path)} });
    console.log('listening');
    await (await listener.accept()).send('hello');`;
  const flags = [
    ['--permission', '--experimental-permission'].find((flag) =>
      process.allowedNodeEnvironmentFlags.has(flag),
    ),
    `--allow-fs-read=${fileURLToPath(new URL('../..', import.meta.url))}`,
    '--allow-fs-read=/etc/alpine-release',
    '--allow-addons',
    '--no-warnings',
  ];
  const server = spawn(process.execPath, [...flags, '--input-type=module', '-e', source], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  onTestFinished(() => void server.kill());
  await once(server.stdout, 'data');
  const conn = await connect({ path });
  expect(String(await conn.recv())).toBe('hello');
  await conn.close();
});
