import { Mtu } from 'soft-rdma';
import { expect } from 'vitest';
import { everywhere, onRoutes, onSim, outcomes, range } from '../support/index.js';

const ackTimeoutUs = (code) => 4.096 * 2 ** code;
// prettier-ignore
const RNR_DELAYS_US = [
  655360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920,
  2560, 3840, 5120, 7680, 10240, 15360, 20480, 30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
];
const ROUND_TRIP_US = 20;

/** The status of a request, and the time that it took. */
async function timed({ nowUs }, side, opcode) {
  const start = nowUs();
  const status = await side.status(opcode);
  return { status, tookUs: nowUs() - start };
}

/** Records the PSN of each packet that a device sends on the simulator. */
function psnsFrom(net, { device, endpoint }) {
  const psns = [];
  net.drop(({ from, psn }) => from === device && void psns.push((psn - endpoint.psn) & 0xffffff));
  return psns;
}

for (const retry_cnt of [0, 2, 7]) {
  everywhere(
    `RT-1 RT-2 LB-1 L-11 retry_cnt ${retry_cnt} gives up after ${retry_cnt + 1} timeouts`,
    async (world) => {
      const { a } = world.pair({ attr: { timeout: 9, retry_cnt }, b: { state: 'INIT' } });
      const { status, tookUs } = await timed(world, a, 'SEND');
      expect(status).toBe('RETRY_EXC_ERR');
      expect(tookUs).toBeGreaterThanOrEqual((retry_cnt + 1) * ackTimeoutUs(9) - 1e-3);
      expect(a.device.counters()).toMatchObject({ timeouts: retry_cnt + 1, retry_exceeded: 1 });
    },
  );
}

onSim('RT-1 the ACK timeout is 4.096 µs × 2^timeout', async (world) => {
  for (const timeout of [1, 8, 14, 18, 31]) {
    const { a } = world.pair({ attr: { timeout, retry_cnt: 0 }, b: { state: 'INIT' } });
    expect((await timed(world, a, 'SEND')).tookUs).toBeCloseTo(ackTimeoutUs(timeout), -1);
  }
});

everywhere('RT-1 timeout 0 means never', async ({ pair, sleep, net }) => {
  const { a } = pair({ attr: { timeout: 0, retry_cnt: 0 }, b: { state: 'INIT' } });
  a.post('SEND');
  await sleep(net ? 60e6 : 10_000);
  expect(await a.leftovers()).toEqual([]);
  expect([a.state, a.device.counters().timeouts]).toEqual(['RTS', 0]);
});

onSim('RT-1 progress restarts the timer', async (world) => {
  world.net.configure({ delayUs: 300 });
  const { a } = world.pair({ attr: { timeout: 8, retry_cnt: 0, max_rd_atomic: 1 } });
  a.qp.post_send(range(10).map((wr_id) => a.wr('RDMA_READ', { wr_id })));
  expect(outcomes(await a.sent(10))).toEqual(range(10).map((n) => `${n} SUCCESS`));
  expect(world.nowUs()).toBeGreaterThan(5 * ackTimeoutUs(8));
});

everywhere('RT-2 L-11 a peer that reaches RTR in time gets the message', async ({ pair }) => {
  const { a, b } = pair({ attr: { timeout: 20 }, b: { state: 'INIT' } });
  b.receive();
  a.post('SEND');
  await b.host.counted('drop_wrong_state');
  b.connect();
  expect(outcomes(await a.sent())).toEqual(['SEND SUCCESS']);
  expect(outcomes(await b.received())).toEqual(['recv SUCCESS']);
  expect(b.mem).toHold([0, a.mem.read(0, 64)]);
});

onSim('RT-2 progress restores the retry count', async ({ pair, net }) => {
  const { a, b } = pair({ attr: { timeout: 10, retry_cnt: 2 } });
  for (let round = 0; round < 5; round++) {
    const before = a.device.counters().timeouts;
    const cut = net.partition(a.device, b.device);
    a.post('RDMA_WRITE');
    await a.host.counted('timeouts', before + 1);
    cut.close();
    expect(outcomes(await a.sent())).toEqual(['RDMA_WRITE SUCCESS']);
  }
});

onSim('RT-2 a sequence NAK uses a retry', async ({ pair, net }) => {
  for (const [retry_cnt, status] of [
    [0, 'RETRY_EXC_ERR'],
    [1, 'SUCCESS'],
  ]) {
    const { a } = pair({ attr: { timeout: 0, retry_cnt, path_mtu: Mtu.MTU_256 } });
    net.drop(({ from, psn, resend }) => from === a.device && psn === a.endpoint.psn && !resend);
    expect(await a.status('RDMA_WRITE', { length: 1024 })).toBe(status);
  }
});

for (const opcode of ['SEND', 'RDMA_WRITE_WITH_IMM']) {
  everywhere(`RT-3 a ${opcode} waits for a receive, and later requests wait behind it`, async ({ pair }) => {
    const { a, b } = pair();
    a.qp.post_send([a.wr(opcode, { length: 9000 }), a.wr('RDMA_WRITE', { at: 12000 })]);
    await a.host.counted('rnr_naks_received');
    expect(await a.leftovers()).toEqual([]);
    expect(b.mem.read(12000)).toEqual(b.mem.original(12000));
    b.receive();
    expect(outcomes(await a.sent(2))).toEqual([`${opcode} SUCCESS`, 'RDMA_WRITE SUCCESS']);
    expect(await b.received()).toMatchObject([{ status: 'SUCCESS', byte_len: 9000 }]);
    expect(b.mem).toHold([0, a.mem.read(0, 9000)], [12000, a.mem.read(0, 64)]);
  });
}

onSim('RT-3 a WRITE_WITH_IMM is resent from its last packet', async ({ pair, net }) => {
  const { a } = pair({ attr: { rnr_retry: 2, path_mtu: Mtu.MTU_256 } });
  const psns = psnsFrom(net, a);
  expect(await a.status('RDMA_WRITE_WITH_IMM', { length: 700 })).toBe('RNR_RETRY_EXC_ERR');
  expect(psns).toEqual([0, 1, 2, 2, 2]);
});

for (const rnr_retry of [0, 1, 6]) {
  everywhere(`RT-3 RT-4 rnr_retry ${rnr_retry} waits that often for the responder's delay`, async (world) => {
    const { a, b } = world.pair({
      a: { attr: { rnr_retry, retry_cnt: 0, timeout: 0, min_rnr_timer: 1 } },
      b: { attr: { min_rnr_timer: 16 } },
    });
    const { status, tookUs } = await timed(world, a, 'SEND');
    expect(status).toBe('RNR_RETRY_EXC_ERR');
    expect(tookUs).toBeGreaterThanOrEqual(rnr_retry * RNR_DELAYS_US[16]);
    expect(a.device.counters()).toMatchObject({
      rnr_naks_received: rnr_retry + 1,
      rnr_retry_exceeded: 1,
      timeouts: 0,
    });
    expect(b.state).toBe('RTS');
  });
}

everywhere('RT-4 rnr_retry 7 means for ever, and holds up no other QP', async ({ pair }) => {
  const { a, b } = pair({ attr: { retry_cnt: 0, timeout: 0, min_rnr_timer: 1 } });
  await a.stall();
  await a.host.counted('rnr_naks_received', 20);
  expect(await pair().a.status('RDMA_READ')).toBe('SUCCESS');
  b.receive();
  expect(outcomes(await a.sent())).toEqual(['stalled SUCCESS']);
});

everywhere('RT-4 closing a QP ends its RNR wait', async ({ pair }) => {
  const { a, b } = pair({ attr: { min_rnr_timer: 1 } });
  await a.stall();
  a.qp.close();
  const { rnr_naks_received } = a.device.counters();
  expect([...(await a.leftovers()), ...(await b.leftovers())]).toEqual([]);
  expect(a.device.counters()).toMatchObject({ rnr_naks_received });
});

onRoutes(({ route }) => route === 'sim' || route === 'self')(
  'RT-4 progress restores the RNR count',
  async ({ pair }) => {
    const { a, b } = pair({ attr: { rnr_retry: 1, min_rnr_timer: 0 } });
    for (let round = 0; round < 3; round++) {
      await a.stall();
      b.receive();
      expect(outcomes(await a.sent())).toEqual(['stalled SUCCESS']);
    }
  },
);

onSim('RT-5 L-14 each RNR code stands for its delay, to the microsecond', async (world) => {
  for (const [min_rnr_timer, delayUs] of RNR_DELAYS_US.entries()) {
    const { a } = world.pair({ attr: { rnr_retry: 1, min_rnr_timer } });
    expect((await timed(world, a, 'SEND')).tookUs, `code ${min_rnr_timer}`).toBeCloseTo(
      delayUs + 2 * ROUND_TRIP_US,
      0,
    );
  }
});

onSim('LB-1 a loss is repaired from the measured round trip, without using a retry', async (world) => {
  const { a } = world.pair({ attr: { timeout: 22, retry_cnt: 0 } });
  await a.perform('RDMA_WRITE');
  world.net.drop(({ from, resend }) => from === a.device && !resend);
  const { status, tookUs } = await timed(world, a, 'RDMA_WRITE');
  expect(status).toBe('SUCCESS');
  expect(tookUs).toBeLessThan(ackTimeoutUs(22));
  expect(a.device.counters()).toMatchObject({ timeouts: 0, early_resends: 1 });
});

onSim('AT-3 an atomic whose answers are lost runs once', async ({ pair, net }) => {
  const { a, b } = pair();
  b.mem.store(0, 10n);
  let losses = 3;
  net.drop(({ from }) => from === b.device && losses-- > 0);
  expect(await a.status('ATOMIC_FETCH_AND_ADD')).toBe('SUCCESS');
  expect([a.mem.load(), b.mem.load(), b.device.counters().duplicate_requests]).toEqual([10n, 11n, 3]);
});
