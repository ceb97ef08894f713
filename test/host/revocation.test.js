import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Access, alloc, QpState, WcStatus, WrOpcode } from 'soft-rdma';
import { describe, expect, test } from 'vitest';
import { temporaryFolder } from '../support/folder.js';
import { testPeer, testSide } from './fixtures.js';
import { awaitFile, resume, stop, until } from './inspect.js';
import { connectSides, ulimit } from './peer.js';
import { scaled } from './scale.js';
import { ALL_RIGHTS, at, sgeOf } from './side.js';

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

describe.each([
  ['a process', 'process', 'alloc', {}],
  ['a process without membarrier', 'process', 'alloc', { refuseBarrier: true }],
  ['a Worker', 'worker', 'alloc', {}],
  ['a process that sends packets', 'process', 'ordinary', {}],
])('under %s writing flat out', (_, kind, memory, options) => {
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

describe('MR-6: a link that is given up while its peer lives', () => {
  test.each([
    ['nonsense in the ring', 'spoilRing'],
    ['an overlong message on the socket', 'spoilSocket'],
  ])('for %s leaves no key open', async (_, spoil) => {
    const [side, writer] = [testSide(), testPeer('process')];
    const mr = side.register(64);
    const [ours, theirs] = await connectSides(side, writer, { timeout: 0 });
    const flag = side.register(4);
    const status = writer.writeAfterSpoiling(theirs, mr.remote(), flag.remote(), spoil);
    side.postSend(ours, { opcode: WrOpcode.SEND, sg_list: [] });
    expect((await side.cq.next()).status).toBe(RETRY_EXC_ERR);
    mr.close();
    mr.buffer.fill(0);
    flag.buffer[0] = 1;
    expect(await status).toBe(RETRY_EXC_ERR);
    expect(mr.buffer.indexOf(0xff)).toBe(-1);
  });

  test('for want of a descriptor for its greeting leaves no key open', async () => {
    const [side, owner] = [testSide(), testPeer('process', { prefix: ulimit('-n 100') })];
    const remote = await owner.addRegion(64, 'alloc');
    const [ours, theirs] = [side.addQp(), await owner.addQp()];
    // This thread stays away from its event loop, and so greets only once the owner has no descriptor left.
    const folder = temporaryFolder();
    const closed = owner.connectStarved(theirs.qp_num, ours, remote, folder);
    awaitFile(join(folder, 'starved'));
    side.connect(ours.qp_num, theirs);
    awaitFile(join(folder, 'closed'));
    const ones = side.pd.reg_mr(Buffer.alloc(64, 0xff));
    side.postSend(ours.qp_num, { opcode: WrOpcode.RDMA_WRITE, sg_list: [ones.sge()], ...at(remote) });
    expect((await side.cq.next()).status).toBe(RETRY_EXC_ERR);
    await closed;
    expect(await owner.text(remote)).toBe('\0'.repeat(64));
  });
});

test('LB-4: an exception in mid-copy does not leave the owner waiting', async () => {
  const [side, writer] = [testSide(), testPeer('process')];
  const mr = side.register(2 ** 16);
  const [, theirs] = await connectSides(side, writer);
  expect(await writer.writeAtEndOfStack(theirs, mr.remote())).toBeGreaterThan(0);
  expect(isBusy(() => mr.close())).toBe(false);
});

describe('LB-4: with a peer stopped in mid-copy', () => {
  async function stopInMidCopy() {
    const [side, writer] = [testSide(), testPeer('process')];
    const { buffer } = side.register(2 ** 24);
    for (;;) {
      const target = await underWriter(side, writer, buffer);
      await stop(writer);
      const start = performance.now();
      if (isBusy(() => target.mr.close())) {
        expect(performance.now() - start).toBeGreaterThanOrEqual(1000);
        return { side, writer, buffer, ...target };
      }
      resume(writer);
      await target.ended;
    }
  }

  test('each revocation is EBUSY, changes nothing, and can be tried again', async () => {
    const target = await stopInMidCopy();
    const { writer, buffer, mr, qp } = target;
    for (const [name, revoke] of REVOCATIONS) {
      expect(() => revoke(target), name).toThrow(
        expect.objectContaining({ code: 'EBUSY', message: expect.stringMatching(/stopped in mid-copy/) }),
      );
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

  test('one stuck copy is waited for once', async () => {
    const { mr } = await stopInMidCopy();
    // At a second each, these would outlast the test.
    for (let tries = 0; tries < 1000; tries++) expect(isBusy(() => mr.close())).toBe(true);
  });

  test('what the copy cannot reach closes all the same', async () => {
    const { side, qp } = await stopInMidCopy();
    const [source, idle, posted] = [0, Access.LOCAL_WRITE, Access.LOCAL_WRITE].map((access) =>
      side.pd.reg_mr(alloc(64), access),
    );
    qp.post_recv({ sg_list: [posted.sge()] });
    const elsewhere = side.device.alloc_pd();
    const other = elsewhere.create_qp({ qp_type: qp.qp_type, send_cq: side.cq, recv_cq: side.cq });
    other.connect({ ...qp.endpoint(), gid: qp.query_qp().ah_attr.dgid });
    const closables = [source, idle, elsewhere.reg_mr(alloc(64), ALL_RIGHTS), other, posted];
    expect(closables.map((one) => isBusy(() => one.close()))).toEqual([false, false, false, false, true]);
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

test('MR-6: a peer in mid-list does not fill a receive that names a region closed meanwhile', async () => {
  const [side, peer] = [testSide(), testPeer('process')];
  const [ours, theirs] = await connectSides(side, peer, {}, { cap: { max_send_wr: 64 } });
  const [bulk, inbox] = [side.register(2 ** 24), side.register(1024, 'alloc', Access.LOCAL_WRITE)];
  const source = await peer.addFilledRegion(2 ** 18, 7);
  const send = { opcode: WrOpcode.SEND, sg_list: [sgeOf(source, 0, 1024)] };
  const receive = { sg_list: [inbox.sge()] };
  side.postRecv(ours, receive);
  await peer.postSend(theirs, send);
  await side.cq.next();
  const writes = Array.from({ length: 60 }, (_, index) => ({
    opcode: WrOpcode.RDMA_WRITE,
    sg_list: [sgeOf(source, 0, 2 ** 18)],
    ...at(bulk.remote(), index * 2 ** 18),
  }));
  void peer.postSend(theirs, [...writes, send]);
  while (Atomics.load(bulk.buffer, 0) === 0);
  inbox.close();
  inbox.buffer.fill(0);
  side.postRecv(ours, receive);
  expect((await side.cq.next()).status).toBe(WcStatus.LOC_PROT_ERR);
  expect(inbox.buffer[0]).toBe(0);
});
