import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { start, succeed } from '../cli/program.js';
import { connect, network, pair } from './pair.js';
import { temporaryFolder } from '../support/folder.js';

describe('close', () => {
  test('closes every device, under traffic too, and ends what waits on them', async () => {
    const { net, a, b } = pair();
    a.write(1 << 16);
    const waiting = a.cq.next();
    net[Symbol.dispose]();
    await expect(waiting).rejects.toMatchObject({ code: 'ECANCELED' });
    expect([net.closed, a.device.closed, b.device.closed]).toEqual([true, true, true]);
    net.advance(60e6);
    expect(b.mr.buffer.some(Boolean)).toBe(false);
    expect(() => net.open_device()).toThrow(/network is closed/);
  });

  test('a capture that cannot be opened is an error, and the network goes on', () => {
    const net = network();
    const capture = join(temporaryFolder(), 'missing', 'a.pcap');
    expect(() => net.open_device({ capture })).toThrow(expect.objectContaining({ code: 'ENOENT' }));
    const [a] = connect([net.open_device(), net.open_device()]);
    a.write();
    net.advance(20);
    expect(a.cq.poll_cq()).toMatchObject([{ status: 0 }]);
  });
});

const PRELUDE = `
  import { readdirSync } from 'node:fs';
  import { setImmediate as nextTurn } from 'node:timers/promises';
  import { Access, QpType, SendFlags, WrOpcode } from 'soft-rdma';
  import { Network } from 'soft-rdma/sim';

  function busyDevice(net, options) {
    const device = net.open_device(options), pd = device.alloc_pd(), cq = device.create_cq(8);
    const qp = pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq });
    const mr = pd.reg_mr(Buffer.alloc(1 << 16), Access.LOCAL_WRITE);
    qp.connect(qp.endpoint());
    qp.post_send({ opcode: WrOpcode.SEND, sg_list: [mr.sge()] });
    qp.post_send({ opcode: WrOpcode.SEND, sg_list: [Buffer.alloc(8)], send_flags: SendFlags.INLINE });
    net.advance(100);
    return device;
  }

  async function held() {
    for (let round = 0; round < 6; round++) gc(await nextTurn());
    return { bytes: process.memoryUsage().arrayBuffers, fds: readdirSync('/proc/self/fd').length };
  }`;

async function inChild(body, launcher = []) {
  const [command, ...args] = [
    ...launcher,
    process.execPath,
    '--expose-gc',
    '--input-type=module',
    '-e',
    PRELUDE + body,
  ];
  const [{ stdout }] = await succeed(start(command, args));
  return JSON.parse(stdout);
}

test.each([
  ['networks that are closed', 'const net = new Network(); busyDevice(net, options); net.close();'],
  [
    'networks that are only dropped',
    'const net = new Network(); net.drop(() => false); busyDevice(net, options);',
  ],
  ['closed devices of a network that lives on', 'busyDevice(kept, options).close(); kept.advance(100);'],
])('%s leave no memory or descriptor behind', async (_, use) => {
  const { before, after } = await inChild(`
    const kept = (globalThis.kept = new Network()), options = { capture: '/dev/null' };
    const use = () => { ${use} };
    use();
    const before = await held();
    for (let round = 0; round < 50; round++) use();
    console.log(JSON.stringify({ before, after: await held() }));`);
  // Each round takes over 150 KB.
  expect(after.bytes - before.bytes).toBeLessThan(500_000);
  expect(after.fds - before.fds).toBeLessThan(3);
});

test('a device outlives the last reference to its network', async () => {
  const packets = await inChild(`
    const device = busyDevice(new Network());
    await held();
    console.log(device.counters().port_xmit_packets);
    device.close();`);
  expect(packets).toBeGreaterThan(0);
});

test('a capture that fills up makes close throw, after it has closed every device', async () => {
  const capture = JSON.stringify(join(temporaryFolder(), 'a.pcap'));
  const outcome = await inChild(
    `const net = new Network(), devices = [busyDevice(net, { capture: ${capture} }), busyDevice(net)];
    try { net.close(); } catch ({ code }) { console.log(JSON.stringify([code, ...devices.map((device) => device.closed)])); }`,
    ['prlimit', '--fsize=4096'],
  );
  expect(outcome).toEqual(['EFBIG', true, true]);
});

test('pending sleeps and waits do not keep the process alive', async () => {
  const done = await inChild(`
    const net = new Network();
    void net.sleep(1e9), busyDevice(net).create_cq(1).next();
    console.log(true);`);
  expect(done).toBe(true);
});
