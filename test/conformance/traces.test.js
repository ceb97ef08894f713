import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { QpState, WcStatus, WrOpcode } from 'soft-rdma';
import { expect, onTestFinished } from 'vitest';
import { everywhere, once } from '../support/index.js';

/** Collects this thread's messages on a channel until the test ends. */
function trace(point, listener) {
  const messages = [];
  const record = (message) => (messages.push(structuredClone(message)), listener?.(message));
  subscribe(`soft-rdma:${point}`, record);
  onTestFinished(() => unsubscribe(`soft-rdma:${point}`, record));
  return { of: (wr_id) => messages.filter((message) => (message.wc ?? message).wr_id === wr_id), messages };
}

everywhere('a request is traced once as it is posted, completed and polled', async ({ pair, quiet }) => {
  const { a, b } = pair();
  const { qp_num } = a;
  const [post, complete, poll] = ['post', 'complete', 'poll'].map((point) => trace(point));
  a.receive('in', a.mem.sge(0, 500));
  a.post('RDMA_READ', { wr_id: 'out', length: 100 });
  b.post('SEND', { length: 30 });
  await Promise.all([a.sendCq.ready(), a.recvCq.ready()]);
  await quiet();
  expect(post.of('out')).toEqual([
    { qp_num, queue: 'send', wr_id: 'out', opcode: WrOpcode.RDMA_READ, length: 100 },
  ]);
  expect(post.of('in')).toMatchObject([{ qp_num, queue: 'recv', length: 500 }]);
  expect(complete.of('out')).toMatchObject([
    { qp_num, queue: 'send', status: WcStatus.SUCCESS, byte_len: 100 },
  ]);
  expect(complete.of('in')).toMatchObject([
    { qp_num, queue: 'recv', status: WcStatus.SUCCESS, byte_len: 30 },
  ]);
  expect(poll.messages).toEqual([]);

  const [wc] = a.sendCq.poll_cq();
  await a.received();
  await quiet();
  expect(poll.of('out')).toEqual([{ wc }]);
  expect(poll.of('in')).toHaveLength(1);
});

everywhere(
  'a failure is traced with its reason, and so is the state that it leads to',
  async ({ pair, quiet }) => {
    const { a } = pair();
    const [complete, state] = [trace('complete'), trace('state')];
    const { reason } = await a.perform('SEND', { sg_list: [{ addr: 0, length: 1, lkey: 0 }] });
    await quiet();
    expect(complete.of('SEND')).toMatchObject([{ status: WcStatus.LOC_PROT_ERR, reason }]);
    expect(state.messages).toEqual([
      { qp_num: a.qp_num, from: QpState.RTS, to: QpState.ERR, reason: expect.stringContaining(reason) },
    ]);
  },
);

once('each step of connect is traced, and so is a post to an SRQ', async ({ pair, near, quiet }) => {
  const srq = near.pd.create_srq({ max_wr: 1, max_sge: 1 });
  const { a } = pair({ a: { srq, state: 'RESET' } });
  await quiet();
  const [post, state] = [trace('post'), trace('state')];
  a.connect();
  srq.post_srq_recv({ wr_id: 1, sg_list: [a.mem.sge(0, 10)] });
  await quiet();
  expect(state.messages.map(({ from, to }) => `${QpState[from]} ${QpState[to]}`)).toEqual([
    'RESET INIT',
    'INIT RTR',
    'RTR RTS',
  ]);
  expect(post.messages).toMatchObject([{ queue: 'srq', wr_id: 1, length: 10 }]);
});

once('a refused request is not traced', async ({ pair, quiet }) => {
  const { a } = pair({ state: 'INIT' });
  const post = trace('post');
  expect(() => a.post('SEND')).toRefuse('EINVAL');
  await quiet();
  expect(post.messages).toEqual([]);
});

once('a subscriber may call verbs, even to close the device', async ({ pair, until }) => {
  const { a } = pair();
  trace('complete', () => a.device.close());
  a.qp.post_send([a.wr('RDMA_WRITE'), a.wr('RDMA_WRITE')]);
  expect(await until(() => a.qp.closed)).toBe(true);
});
