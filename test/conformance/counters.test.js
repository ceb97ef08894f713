import { Mtu } from 'soft-rdma';
import { expect } from 'vitest';
import { everywhere, onNetworks, onRoutes, onSim, range } from '../support/index.js';

const [BTH, RETH, AETH, ICRC] = [12, 16, 4, 4];
const SMALL_MTU = { attr: { path_mtu: Mtu.MTU_256 } };
const direct = onRoutes(({ route, memory }) => route === 'self' || (route === 'host' && memory === 'alloc'));

everywhere('CT-1 counters start at 0 and only grow, across RESET and close', async ({ pair, near, far }) => {
  const snapshot = () => [near, far].map(({ device }) => ({ ...device.counters(), working_set_bytes: 0 }));
  let before = snapshot();
  expect(new Set(before.flatMap(Object.values))).toEqual(new Set([0]));
  const { a, b } = pair();
  for (const step of [
    () => a.perform('RDMA_WRITE'),
    () => a.stall(),
    () => a.moveTo('RESET'),
    () => b.qp.close(),
  ]) {
    await step();
    const after = snapshot();
    expect(
      after.flatMap((counters, n) => Object.keys(counters).filter((key) => counters[key] < before[n][key])),
    ).toEqual([]);
    before = after;
  }
  expect(before[0].rnr_naks_received).toBeGreaterThan(0);
});

onSim('CT-1 packets are counted, and their data in 4-byte words', async ({ pair }) => {
  const { a, b } = pair(SMALL_MTU);
  await a.perform('RDMA_WRITE', { length: 601 });
  const request = (3 * (BTH + ICRC) + RETH + 604) / 4;
  const ack = (BTH + AETH + ICRC) / 4;
  const traffic = (xmit, xmitData, rcv, rcvData) => ({
    port_xmit_packets: xmit,
    unicast_xmit_packets: xmit,
    port_xmit_data: xmitData,
    port_rcv_packets: rcv,
    unicast_rcv_packets: rcv,
    port_rcv_data: rcvData,
    multicast_xmit_packets: 0,
    multicast_rcv_packets: 0,
    loopback_messages: 0,
  });
  expect(a.device.counters()).toMatchObject(traffic(3, request, 1, ack));
  expect(b.device.counters()).toMatchObject(traffic(1, ack, 3, request));
});

onNetworks('CT-1 multicast is counted apart from unicast', async ({ pair, near, net, openFar }) => {
  const { udp_port } = near.path();
  const { a, b } = pair({ type: 'UD', b: { host: openFar(net ? {} : { udp_port }) } });
  const dgid = '239.9.8.6';
  b.qp.attach_mcast(dgid);
  range(3).forEach(() => b.receive());
  range(2).forEach(() => a.post('SEND'));
  a.post('SEND', { ah: a.pd.create_ah({ dgid, udp_port }), remote_qpn: 0xffffff });
  await b.received(3);
  expect(a.device.counters()).toMatchObject({
    port_xmit_packets: 3,
    unicast_xmit_packets: 2,
    multicast_xmit_packets: 1,
  });
  expect(b.device.counters()).toMatchObject({
    port_rcv_packets: 3,
    unicast_rcv_packets: 2,
    multicast_rcv_packets: 1,
  });
});

direct('CT-1 requests that need no packets count as loopback messages', async ({ pair, until }) => {
  const { a, b } = pair();
  // Between threads the first requests may go by packets, while the peer's memory is being mapped.
  await until(() => (a.post('RDMA_WRITE'), a.sendCq.poll_cq(), a.device.counters().loopback_messages));
  await a.leftovers();
  const { loopback_messages, port_xmit_packets } = a.device.counters();
  b.receive();
  for (const opcode of ['SEND', 'RDMA_WRITE', 'RDMA_READ', 'ATOMIC_FETCH_AND_ADD']) await a.perform(opcode);
  expect(a.device.counters()).toMatchObject({ loopback_messages: loopback_messages + 4, port_xmit_packets });
});

everywhere('CT-1 NAKs are counted at both ends', async ({ pair, near, far }) => {
  await pair({ attr: { rnr_retry: 2, min_rnr_timer: 1, timeout: 0 } }).a.perform('SEND');
  await pair().a.perform('RDMA_WRITE', { rkey: 0 });
  expect(near.device.counters()).toMatchObject({
    rnr_naks_received: 3,
    rnr_retry_exceeded: 1,
    other_naks_received: 1,
  });
  expect(far.device.counters()).toMatchObject({ rnr_naks_sent: 3, other_naks_sent: 1 });
});

onSim(
  'CT-1 a lost request shows as a sequence NAK, silent drops and resent packets',
  async ({ pair, net }) => {
    const { a, b } = pair(SMALL_MTU);
    net.drop(({ from, psn, resend }) => from === a.device && psn === a.endpoint.psn && !resend);
    expect(await a.status('RDMA_WRITE', { length: 1024 })).toBe('SUCCESS');
    expect(a.device.counters()).toMatchObject({ sequence_naks_received: 1, resent_packets: 4, timeouts: 0 });
    expect(b.device.counters()).toMatchObject({ sequence_naks_sent: 1, out_of_sequence_requests: 3 });
    expect(b.host.drops()).toEqual({ drop_sequence: 2 });
  },
);

onSim('CT-1 a lost READ response shows as an implied NAK and a duplicate request', async ({ pair, net }) => {
  const { a, b } = pair(SMALL_MTU);
  net.drop(({ from, psn, resend }) => from === b.device && psn === a.endpoint.psn && !resend);
  expect(await a.status('RDMA_READ', { length: 1024 })).toBe('SUCCESS');
  expect([a.device.counters().implied_naks, b.device.counters().duplicate_requests]).toEqual([1, 1]);
});

onSim('CT-1 each corrupted packet raises one drop counter', async ({ pair, net, quiet }) => {
  const { a, b } = pair({ type: 'UD' });
  net.configure({ corrupt: 1 });
  range(100).forEach(() => (b.receive(), a.post('SEND')));
  await quiet();
  // The ICRC leaves out a few header bits, so a flip may do no harm.
  const delivered = b.recvCq.poll_cq(100).length;
  expect(Object.values(b.host.drops()).reduce((sum, count) => sum + count)).toBe(100 - delivered);
  expect(b.host.drops().drop_bad_icrc).toBeGreaterThan(80);
});
