import { expect } from 'vitest';
import { IMPATIENT, everywhere, outcomes, range } from '../support/index.js';

everywhere('EV-1 events name their objects and come in order', async ({ pair, far }) => {
  const srq = far.pd.create_srq({ max_wr: 4, max_sge: 1 });
  const { a, b } = pair({ b: { srq, state: 'RTR' } });
  srq.post_srq_recv([{}, {}]);
  srq.modify_srq({ srq_limit: 2 });
  a.qp.post_send([a.wr('RDMA_WRITE'), a.wr('SEND', { length: 0 }), a.wr('RDMA_READ', { rkey: 0 })]);
  await b.event('QP_LAST_WQE_REACHED');
  const owner = (element) => (element === b.qp && 'qp') || (element === srq && 'srq');
  expect(far.events.map(({ name, element }) => `${name} ${owner(element)}`)).toEqual([
    'COMM_EST qp',
    'SRQ_LIMIT_REACHED srq',
    'QP_ACCESS_ERR qp',
    'QP_LAST_WQE_REACHED qp',
  ]);
  expect(a.host.events).toEqual([]);
});

for (const type of ['RC', 'UC']) {
  everywhere(
    `EV-2 L-11 ${type} in RTR fires COMM_EST at its first request, and again after RESET`,
    async ({ pair, until, quiet }) => {
      const { a, b } = pair({ type, state: 'RESET' });
      for (const round of [1, 2]) {
        b.climbTo('RTR');
        a.climbTo('RTS');
        b.receive();
        a.qp.post_send([a.wr('RDMA_WRITE', { at: 100 * round }), a.wr('SEND', { length: 0 })]);
        await Promise.all([a.sent(2), b.received(), until(() => b.events.length >= round)]);
        await quiet();
        expect(b.events).toEqual(Array(round).fill('COMM_EST'));
        expect(b.mem.read(100 * round, 64)).toEqual(a.mem.read(0, 64));
        for (const side of [a, b]) side.moveTo('RESET');
      }
    },
  );
}

everywhere('EV-2 there is no COMM_EST in RTS, or on UD', async ({ pair, far, quiet }) => {
  for (const { a, b } of [pair({ state: 'RTS' }), pair({ type: 'UD', b: { state: 'RTR' } })]) {
    b.receive();
    a.post('SEND');
    await b.received();
  }
  await quiet();
  expect(far.events).toEqual([]);
});

for (const [how, end] of [
  ['moved to ERR', (b) => b.moveTo('ERR')],
  ['closed', (b) => b.qp.close()],
]) {
  everywhere(
    `EV-3 a QP that is ${how} raises no event, and its peer learns of it only by trying`,
    async ({ pair }) => {
      const { a, b } = pair({ attr: IMPATIENT });
      range(2).forEach((n) => a.receive(n));
      end(b);
      expect(await a.leftovers()).toEqual([]);
      expect(a.state).toBe('RTS');
      expect(await a.status('SEND')).toBe('RETRY_EXC_ERR');
      expect(outcomes(await a.leftovers())).toEqual(['0 WR_FLUSH_ERR', '1 WR_FLUSH_ERR']);
      expect([a.host.events, b.host.events]).toEqual([[], []]);
    },
  );
}
