import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { describe, expect, onTestFinished, test } from 'vitest';
import { softRdma, succeed } from './program.js';

const HOST = '127.0.0.1';

async function startServer(line) {
  const server = softRdma(...line.split(' '), '--bind', HOST, '-p', 0);
  const [, port] = await server.says(/TCP port (\d+)\n/);
  return { server, port };
}

async function startPair(serverLine, clientLine) {
  const { server, port } = await startServer(serverLine);
  return [server, softRdma(...clientLine.split(' '), '-p', port, HOST)];
}

async function expectFailure({ ended }, message) {
  const { status, stderr } = await ended;
  expect(stderr.replace(/^Waiting.*\n/, '')).toMatch(new RegExp(`^soft-rdma \\w+: .*${message}.*\n$`));
  expect(status).toBe(1);
}

describe('pingpong with itself', () => {
  test.each([
    ['uc -s 10k -m 4096', 10240],
    ['ud', 1024],
    ['rc -e -r 1 -l 3 -g 1 -d rxe0 -i 1 -s 1', 1],
  ])('%s', async (flags, size) => {
    const line = `pingpong ${flags} -c -n 3`;
    for (const { stdout } of await succeed(...(await startPair(line, line)))) {
      expect(stdout).toMatch(new RegExp(`\n${size * 6} bytes in .*\n3 iters in `));
    }
  });
});

describe('perf with itself', () => {
  test('takes its sizes from the client', async () => {
    const pair = await startPair('perf send --listen --json', 'perf send --json -s 3,200k -n 10');
    const rows = [3, 204_800].map((size) => ({ size, iterations: 10 }));
    for (const { stdout } of await succeed(...pair)) {
      expect(JSON.parse(stdout)).toMatchObject({ route: 'udp', verified: true, rows });
    }
  });

  test('both sides name a difference between their tests', async () => {
    const [server, client] = await startPair('perf read --listen', 'perf write');
    await expectFailure(server, 'the peer runs write-bandwidth-RC and this side runs read-bandwidth-RC');
    await expectFailure(client, 'the peer runs read-bandwidth-RC');
  });

  test.each([0, 1])('a side whose peer is killed says so (%i)', async (victim) => {
    const pair = await startPair('perf write --listen', 'perf write -D 50 -s 8');
    await Promise.all(pair.map(({ says }) => says(/WRITE bandwidth/)));
    pair[victim].child.kill('SIGKILL');
    await expectFailure(pair[1 - victim], 'the peer left');
  });
});

describe.each(['pingpong', 'perf send --listen'])('%s', (line) => {
  test.each([
    ['text', 'GET / HTTP/1.1\r\nHost: localhost\r\nAccept: text/plain\r\n\r\n', 'is malformed'],
    ['half a record', '0000:0000', 'ends after 9 of'],
  ])('refuses a client that sends %s', async (_, text, message) => {
    const { server, port } = await startServer(line);
    const socket = connect(port, HOST).on('error', () => {});
    onTestFinished(() => void socket.destroy());
    socket.end(text);
    await expectFailure(server, message);
  });
});

test('a busy port and a missing server are named', async () => {
  const holder = createServer().listen(0, HOST);
  await once(holder, 'listening');
  const { port } = holder.address();
  await expectFailure(softRdma('pingpong', '--bind', HOST, '-p', port), 'EADDRINUSE');
  await once(holder.close(), 'close');
  await expectFailure(softRdma('pingpong', '-p', port, HOST), 'start the server first');
});
