import { setTimeout as sleep } from 'node:timers/promises';
import { QpState, WcStatus, WrOpcode } from 'soft-rdma';
import { describe, expect, test } from 'vitest';
import { testPeer, testSide } from './fixtures.js';
import { resume, stop, until } from './inspect.js';
import { connectSides } from './peer.js';
import { firstOf, scaled } from './scale.js';
import { ALL_RIGHTS } from './side.js';

const { REM_ACCESS_ERR, REM_INV_REQ_ERR, RETRY_EXC_ERR } = WcStatus;

/** Each way to take memory from a peer, and how the peer's next write then ends. */
const REVOCATIONS = [
  ['MR-6: mr.close()', ({ mr }) => mr.close(), REM_ACCESS_ERR],
  ['DS-3: qp.close()', ({ qp }) => qp.close(), RETRY_EXC_ERR],
  ['L-4: a move to ERR', ({ qp }) => qp.modify_qp({ qp_state: QpState.ERR }), RETRY_EXC_ERR],
  ['L-4: a move to RESET', ({ qp }) => qp.modify_qp({ qp_state: QpState.RESET }), RETRY_EXC_ERR],
  ['L-4: clearing qp_access_flags', ({ qp }) => qp.modify_qp({ qp_access_flags: 0 }), REM_INV_REQ_ERR],
];

/** Resolves once the writer is at work on a new region over `buffer`, through a new queue pair. */
async function underWriter(side, writer, buffer) {
  const mr = side.pd.reg_mr(buffer.fill(0), ALL_RIGHTS);
  const [ours, theirs] = await connectSides(side, writer, { timeout: 1, retry_cnt: 0 });
  const ended = writer.writeFlatOut(theirs, mr.remote());
  await until(() => buffer.at(-1) !== 0);
  return { mr, qp: side.qps.get(ours), ended };
}

function isBusy(action) {
  try {
    action();
    return false;
  } catch (error) {
    if (error.code !== 'EBUSY') throw error;
    return true;
  }
}

describe.each(
  firstOf(2, [
    ['a process', 'process', 'alloc', {}],
    ['a process without membarrier', 'process', 'alloc', { refuseBarrier: true }],
    ['a Worker', 'worker', 'alloc', {}],
    ['a process that sends packets', 'process', 'ordinary', {}],
  ]),
)('under %s writing flat out', (_, kind, memory, options) => {
  test('MR-6, DS-3, L-4: no byte changes once it is revoked', async () => {
    const [side, writer] = [testSide(), testPeer(kind, options)];
    const buffers = [64, 2 ** 20].map((bytes) => side.register(bytes, memory).buffer);
    for (let round = 0; round < scaled(2, 400); round++) {
      const buffer = buffers[round % 2];
      for (const [name, revoke, status] of REVOCATIONS) {
        const target = await underWriter(side, writer, buffer);
        // A writer that has lost its CPU looks like a stopped one.
        while (isBusy(() => revoke(target)));
        buffer.fill(0, buffer.length - 64).fill(0);
        expect(await target.ended, name).toBe(status);
        expect(buffer.indexOf(0xff), name).toBe(-1);
      }
    }
  });
});

describe('LB-4: with a peer stopped in mid-copy', () => {
  async function stopInMidCopy() {
    const [side, writer] = [testSide(), testPeer('process')];
    const { buffer } = side.register(2 ** 24);
    for (;;) {
      const target = await underWriter(side, writer, buffer);
      await stop(writer);
      if (isBusy(() => target.mr.close())) return { side, writer, buffer, ...target };
      resume(writer);
      await target.ended;
    }
  }

  test('each revocation is EBUSY, changes nothing, and can be tried again', async () => {
    const target = await stopInMidCopy();
    const { writer, buffer, mr, qp } = target;
    for (const [name, revoke] of REVOCATIONS.slice(1, scaled(3, Infinity))) {
      const start = performance.now();
      expect(() => revoke(target), name).toThrow(
        expect.objectContaining({ code: 'EBUSY', message: expect.stringMatching(/stopped in mid-copy/) }),
      );
      expect(performance.now() - start).toBeGreaterThanOrEqual(1000);
    }
    expect([mr.closed, qp.closed, qp.query_qp().qp_state]).toEqual([false, false, QpState.RTS]);
    resume(writer);
    for (let writes = 0; writes < 3; writes++) {
      buffer[0] = 0;
      await until(() => buffer[0] !== 0);
    }
    while (isBusy(() => mr.close()));
    expect(await target.ended).toBe(REM_ACCESS_ERR);
  });

  test('receives are flushed only once the peer is out, which its death proves', async () => {
    const { side, writer, mr, qp } = await stopInMidCopy();
    qp.post_recv({ wr_id: 'receive', sg_list: [mr.sge()] });
    qp.post_send({ wr_id: 'send', opcode: WrOpcode.LOCAL_INV, invalidate_rkey: mr.rkey });
    await sleep(30);
    expect(side.cq.poll_cq()).toMatchObject([{ wr_id: 'send', status: WcStatus.MW_BIND_ERR }]);
    await writer.kill();
    mr.close();
    expect(await side.cq.next()).toMatchObject({ wr_id: 'receive', status: WcStatus.WR_FLUSH_ERR });
  });
});
