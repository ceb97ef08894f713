// Where RoCE has to agree with other devices, and with what real networks do.
import { connect, connectQp, listen, listenQp, Mtu, open_device, WcStatus, WrOpcode } from 'soft-rdma';
import { expect, onTestFinished, test } from 'vitest';
import { bareQp } from './impostor.js';
import { codeOf, connected, failureOf, listening, pair, PLACES, simulate, startPeer } from './support.js';

const Kind = { REQ: 0x10, REJ: 0x12 };

function deviceAt(options) {
  const device = open_device(options);
  onTestFinished(() => device.close());
  return device;
}

/** The bodies of the connection messages of one kind that cross the network from now on. */
function watch(net, kind) {
  const bodies = [];
  net.drop(({ dest_qp, bytes }) => {
    if (dest_qp === 1 && bytes[37] === kind) bodies.push(Buffer.from(bytes.subarray(44)));
    return false;
  });
  return bodies;
}

test('a REQ carries the traffic class, and the listener takes it', () =>
  simulate({}, async ({ net, near, server }) => {
    const requests = watch(net, Kind.REQ);
    const listener = await listenQp(server);
    const { qp } = bareQp(server.device);
    const attr = { ah_attr: { traffic_class: 104, sl: 3 } };
    await Promise.all([
      connectQp(bareQp(near).qp, { ...listener.address(), attr }),
      listener.accept().then((request) => request.accept(qp)),
    ]);
    expect(requests[0][92]).toBe(104);
    expect(qp.query_qp().ah_attr).toMatchObject(attr.ah_attr);
  }));

test("a REJ for a timeout names the REQ's CA GUID", () =>
  simulate({}, async ({ net, near, server }) => {
    const [requests, rejections] = [watch(net, Kind.REQ), watch(net, Kind.REJ)];
    const listener = await listenQp(server);
    expect(await codeOf(connectQp(bareQp(near).qp, { ...listener.address(), timeout: 10 }))).toBe(
      'ETIMEDOUT',
    );
    await net.sleep(1000);
    const [rejection] = rejections;
    expect([rejection[9] >> 1, rejection.readUInt16BE(10)]).toEqual([8, 4]);
    expect(rejection.subarray(12, 20)).toEqual(requests[0].subarray(16, 24));
  }));

test.each([
  [{ pathMtu: 1500 }, {}, 1024],
  [{}, { pathMtu: '2KiB' }, 2048],
  [{ pathMtu: 4096 }, { pathMtu: Mtu.MTU_512 }, 512],
])('pathMtu %j and %j give packets of %i bytes', (ours, theirs, bytes) =>
  simulate({}, async ({ net, server, client }) => {
    const [caller, callee] = await pair({ ...server, ...ours }, { ...client, ...theirs });
    let longest = 0;
    net.drop((packet) => void (longest = Math.max(longest, packet.bytes.length)));
    await Promise.all([caller.send(Buffer.alloc(10_000)), callee.recv()]);
    expect(longest - bytes).toSatisfy((headers) => headers >= 12 && headers <= 36);
  }),
);

test.each([1000, -1000])('a PSN that is off by %i is named', (error) =>
  simulate({}, async ({ near, far }) => {
    const [a, b] = [near, far].map(bareQp);
    const endpoint = a.qp.endpoint();
    const psn = (endpoint.psn + error) & 0xffffff;
    a.qp.connect(b.qp.endpoint(), { timeout: 8 });
    b.qp.connect({ ...endpoint, psn });
    a.qp.post_send({ opcode: WrOpcode.RDMA_WRITE, remote_addr: 0, rkey: 0 });
    expect(await a.cq.next()).toMatchObject({
      status: WcStatus.RETRY_EXC_ERR,
      reason: expect.stringContaining(`expects PSN ${psn}, but we send ${endpoint.psn}`),
    });
  }),
);

test("a restarted device ends its predecessor's connections without a timeout", async () => {
  const place = PLACES.udp();
  const first = await startPeer('process', place);
  const patient = { ...first.address, keepAlive: false, peerTimeout: 3_600_000, privateData: 'idle' };
  const talker = await connected(patient);
  await first.kill();
  await startPeer('process', place);
  talker.send('anyone?').catch(() => {});
  expect(await codeOf(talker.closed)).toBe('ECONNRESET');
});

test('a new connection from a restarted device ends the silent ones of its predecessor', async () => {
  const place = PLACES.udp();
  const first = await startPeer('process', place);
  const patient = { ...first.address, keepAlive: false, peerTimeout: 0, privateData: 'idle' };
  const silent = await connected(patient);
  await first.kill();
  await startPeer('process', place);
  await connected(patient);
  expect(await codeOf(silent.closed)).toBe('ECONNRESET');
});

test("a request from bnxt_re's source port is answered at port 4791", async () => {
  const [listener, host] = [await listening(PLACES.udp()), PLACES.udp().host];
  const sender = deviceAt({ address: host, udp_port: 0x8cd1 });
  const wellKnown = deviceAt({ address: host });
  const stop = new AbortController();
  const call = connect({ ...listener.address(), device: sender, signal: stop.signal }).catch(() => {});
  await expect.poll(() => wellKnown.counters().port_rcv_packets, { timeout: 20_000 }).toBeGreaterThan(0);
  expect(sender.counters().port_rcv_packets).toBe(0);
  stop.abort();
  await call;
});

test('a busy UDP port is explained by the option that chooses it', async () => {
  const place = PLACES.udp();
  deviceAt({ address: place.host });
  expect((await failureOf(listen(place))).message).toMatch(/udpPort 0/);
});
