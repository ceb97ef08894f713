// On virtual time a transfer's length is exact, so these hold on any machine.
import { Mtu, WcStatus, WrOpcode } from 'soft-rdma';
import { expect, test } from 'vitest';
import { Op } from '../wire/codec.js';
import { pair } from './pair.js';

const MESSAGES = 16;

async function transfer(opcode, loss) {
  const { net, a, b } = pair({ loss, mtu: Mtu.MTU_1024 });
  const wr = { opcode, sg_list: [a.mr.sge()], remote_addr: b.mr.addr, rkey: b.mr.rkey };
  a.qp.post_send(Array.from({ length: MESSAGES }, () => wr));
  await net.run(async () => {
    for (let done = 0; done < MESSAGES; done++) expect((await a.cq.next()).status).toBe(WcStatus.SUCCESS);
  });
  return { us: net.nowUs, ...a.device.counters() };
}

test.each([
  ['RDMA_WRITE', 0.05],
  ['RDMA_WRITE', 0.2],
  ['RDMA_READ', 0.05],
  ['RDMA_READ', 0.2],
])(
  'LB-1: by %s at a loss of %d, resends follow the round trip and not the ACK timeout',
  async (name, loss) => {
    const { us, timeouts, early_resends } = await transfer(WrOpcode[name], loss);
    expect(timeouts).toBe(0);
    // The first resend may come before any round trip has been measured, and then waits 100 ms.
    expect(us).toBeLessThan(110_000 + 2000 * early_resends);
  },
);

test('ACKs go twice while packets keep getting lost, and once when that has stopped', async () => {
  const { net, a, b } = pair({ mtu: Mtu.MTU_1024 });
  const acksFor = (bytes) => {
    const before = b.device.counters().port_xmit_packets;
    a.write(bytes);
    net.advance(1e6);
    return b.device.counters().port_xmit_packets - before;
  };
  expect(acksFor(8)).toBe(1);
  const lossy = net.drop(({ opcode, resend }) => opcode === Op.WRITE_FIRST && !resend);
  for (let gaps = 0; gaps < 3; gaps++) acksFor(2048);
  lossy.close();
  expect(acksFor(8)).toBe(2);
  for (let quiet = 0; quiet < 200; quiet++) acksFor(8);
  expect(acksFor(8)).toBe(1);
});

test('losses that are windows apart do not hold the window at its smallest', async () => {
  const { net, a } = pair({ mtu: Mtu.MTU_1024 });
  let packets = 0;
  net.drop(({ from, resend }) => from === a.device && !resend && ++packets % 100 === 0);
  for (let count = 0; count < 100; count++) a.write(1 << 16);
  await net.run(async () => {
    for (let done = 0; done < 100; done++) await a.cq.next();
  });
  const roundTrips = net.nowUs / 20;
  expect(packets / roundTrips).toBeGreaterThan(22);
});
