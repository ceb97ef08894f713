// A process in a network namespace of its own stands in for a container.
import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { succeed } from '../cli/program.js';
import { exchange, recvJson, sendJson } from '../connection/behaviours.js';
import { connected, PLACES, runScript, socketPath, startPeer } from '../connection/support.js';

const UNSHARE = ['unshare', '-n'];

test('a path joins two network namespaces, with the same shared memory', async () => {
  const { address } = await startPeer('process', PLACES.path(), UNSHARE);
  const open = (privateData) => connected({ ...address, privateData });
  const [owner, ...crowd] = await Promise.all(['expose', ...Array(30).fill('echo')].map(open));
  for (const conn of crowd) expect(await exchange(conn, [1, 100_000], 0, 0)).toEqual([]);
  await sendJson(owner, { size: 64, shared: true });
  const mapped = owner.map(await recvJson(owner)).fill(7);
  await owner.send('look');
  expect(await owner.recv()).toEqual(mapped);
  expect(owner.route).toBe('host');
});

test.each(['tcp', 'roce'])(
  'by %s, a name with addresses of both families reaches a listener on IPv4',
  async (transport) => {
    const hosts = socketPath();
    writeFileSync(hosts, '::1 localhost\n127.0.0.1 localhost\n');
    const setUp = `ip link set lo up && mount --bind ${hosts} /etc/hosts && exec "$@"`;
    const script = `
    await listen({ host: '127.0.0.1', port: 7471, transport: '${transport}' });
    console.log((await connect({ host: 'localhost', port: 7471, transport: '${transport}' })).remoteAddress);
    process.exit();`;
    const [{ output }] = await succeed(runScript(script, [], [...UNSHARE, '-m', 'sh', '-c', setUp, 'sh']));
    expect(output).toBe('127.0.0.1\n');
  },
);

test.each(['tcp', 'roce'])(
  'by %s, a wildcard listens on every address, and a call to it reaches this host',
  async (transport) => {
    const setUp = 'ip link set lo up && ip address add 192.0.2.7/32 dev lo && exec "$@"';
    const script = `
    const listener = await listen({ host: '0.0.0.0', port: 7471, transport: '${transport}' });
    for (const host of ['127.0.0.1', '192.0.2.7', listener.address().host]) {
      const conn = await connect({ host, port: 7471, transport: '${transport}' });
      console.log((await listener.accept()).remoteAddress);
      await conn.close();
    }
    await listener.close();`;
    const [{ output }] = await succeed(runScript(script, [], [...UNSHARE, 'sh', '-c', setUp, 'sh']));
    expect(output).toBe('127.0.0.1\n192.0.2.7\n127.0.0.1\n');
  },
);
