import { expect, test } from 'vitest';
import { start, succeed } from '../cli/program.js';
import { testPeer } from './fixtures.js';
import { untilIdle } from './inspect.js';
import { connectSides } from './peer.js';

const device = { address: '127.0.0.1', udp_port: 0 };

test.each(['host', 'udp'])('a device that waits after traffic on the %s route uses no CPU', async (route) => {
  const peers = [testPeer('process', { device }), testPeer('process', { device })];
  const numbers = await connectSides(...peers, { route });
  await Promise.all(peers.map((peer, index) => peer.pingPong(numbers[index], 30, 'ordinary', index === 0)));
  const waits = peers.map((peer) => peer.completions(1));
  await expect(Promise.race([...waits, Promise.all(peers.map(untilIdle)).then(() => 'idle')])).resolves.toBe(
    'idle',
  );
});

// The timer keeps nothing alive, so it fires only if something else does.
test.each([
  ['nothing', '', '', false],
  [
    'a listener that came after removeAllListeners()',
    "cq.req_notify_cq(); cq.removeAllListeners(); cq.on('notify', wake).req_notify_cq()",
    "cq.off('notify', wake)",
    true,
  ],
  ['a send that gets no answer', 'qp.post_send({ opcode: 2 })', '', false],
  ['an event listener', "device.on('event', wake)", '', false],
  ['an armed CQ without a listener', 'cq.req_notify_cq()', '', false],
  ['a listener on a CQ that is not armed', "cq.on('notify', wake)", '', false],
  ['next(), until it is aborted', 'cq.next({ signal }).catch(wake)', 'controller.abort()', true],
  ['ready(), until the device closes', 'cq.ready().catch(wake)', 'device.close()', true],
  ['next(), until its completion', 'qp.post_recv({}); cq.next()', 'qp.modify_qp({ qp_state: 6 })', true],
  [
    'a listener, until it is told',
    "qp.post_recv({}); cq.on('notify', wake).req_notify_cq()",
    'qp.modify_qp({ qp_state: 6 })',
    true,
  ],
  [
    'a listener, until it is removed',
    "cq.req_notify_cq(); cq.on('notify', wake)",
    "cq.off('notify', wake)",
    true,
  ],
])('CQ-7: whether the process stays alive for %s', async (_, wait, release, staysAlive) => {
  const source = `
    import { Side } from ${JSON.stringify(new URL('side.js', import.meta.url))};
    const side = new Side(${JSON.stringify(device)});
    const { device, cq } = side;
    const [qp, mute] = [side.createQp(), side.createQp()];
    const controller = new AbortController();
    const { signal } = controller;
    const wake = () => {};
    qp.connect(mute.endpoint(), { route: 'udp', timeout: 31 });
    ${wait};
    setTimeout(() => { console.log('alive'); ${release}; }, ${staysAlive ? 100 : 20_000}).unref();`;
  const [{ output }] = await succeed(start(process.execPath, ['--input-type=module', '-e', source]));
  expect(output.trim()).toBe(staysAlive ? 'alive' : '');
});
