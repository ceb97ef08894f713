import { expect } from 'vitest';
import { IMPATIENT, everywhere, named, onOneHost, onRoutes, outcomes } from '../support/index.js';

onRoutes(({ peer }) => peer)(
  'LB-2 a peer on this host that is busy is not given up',
  async ({ pair, far }) => {
    const { a } = pair({ attr: { ...IMPATIENT, retry_cnt: 0 } });
    await a.perform('RDMA_WRITE');
    const busy = far.place.block(50);
    expect(await a.status('RDMA_READ')).toBe('SUCCESS');
    await busy;
  },
);

onOneHost('LB-2 E-15 a peer on this host that closes its device ends the wait at once', async ({ pair }) => {
  const { a, b } = pair({ attr: { timeout: 31 } });
  await a.stall();
  b.device.close();
  expect(outcomes(await a.sent())).toEqual(['stalled RETRY_EXC_ERR']);
});

onOneHost(
  'LB-2 E-15 a peer that closes its device before its QP is ready ends the wait too',
  async ({ pair }) => {
    const { a, b } = pair({ attr: { timeout: 0 }, b: { state: 'INIT' } });
    a.post('SEND');
    await b.host.counted('drop_wrong_state');
    b.device.close();
    expect(await a.sent()).toMatchObject([
      { status: 'RETRY_EXC_ERR', reason: expect.stringContaining('closed its device') },
    ]);
  },
);

onRoutes(({ route }) => route !== 'sim')(
  'LB-5 polling alone, with no turn of the event loop, makes progress',
  ({ pair }) => {
    const { a, b } = pair();
    a.post('RDMA_READ', { length: 9000 });
    const giveUp = Date.now() + 30_000;
    const completions = [];
    while (completions.length === 0 && Date.now() < giveUp)
      completions.push(...b.recvCq.poll_cq(), ...a.sendCq.poll_cq());
    expect(outcomes(completions.map(named))).toEqual(['RDMA_READ SUCCESS']);
  },
);

everywhere('LB-5 the event loop alone, with no verbs call, serves a peer', async ({ pair }) => {
  const { a, b } = pair();
  b.post('RDMA_READ', { length: 9000 });
  expect(outcomes(await b.sent())).toEqual(['RDMA_READ SUCCESS']);
  expect(b.mem).toHold([0, a.mem.read(0, 9000)]);
});
