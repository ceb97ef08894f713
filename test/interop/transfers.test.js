import { Mtu, WcFlags, WcOpcode, WcStatus, WrOpcode } from 'soft-rdma';
import { describe, expect, test } from 'vitest';
import { connectEnds, digestOf, noise } from './ends.js';
import { IPV4, IPV6, losePackets } from './guest.js';

const SIZES = [0, 1, 2, 3, 255, 1023, 1024, 1025, 4096, 4097, 8192, 65_537, 900_001];

const TRANSFERS = {
  SEND: { done: WcOpcode.SEND, received: WcOpcode.RECV },
  SEND_WITH_IMM: { done: WcOpcode.SEND, received: WcOpcode.RECV, immediate: true },
  RDMA_WRITE: { done: WcOpcode.RDMA_WRITE },
  RDMA_WRITE_WITH_IMM: { done: WcOpcode.RDMA_WRITE, received: WcOpcode.RECV_RDMA_WITH_IMM, immediate: true },
  RDMA_READ: { done: WcOpcode.RDMA_READ },
};

/** Fills both memories with noise, lets `run` do its work on them and on copies, and compares every byte. */
async function checkMemories(name, requester, responder, run) {
  const seeds = [`${name} requester`, `${name} responder`];
  await requester.fill(seeds[0]);
  await responder.fill(seeds[1]);
  const [local, remote] = seeds.map(noise);
  await run(local, remote);
  expect(await requester.digest(), `the requester's memory after ${name}`).toBe(digestOf(local));
  expect(await responder.digest(), `the responder's memory after ${name}`).toBe(digestOf(remote));
}

function transfer(name, requester, responder) {
  const { done, received, immediate } = TRANSFERS[name];
  const { addr, rkey } = requester.remote;
  let end = 0;
  const messages = SIZES.map((length, index) => {
    const offset = end + 7;
    end = offset + length;
    return { offset, length, target: offset + 3, imm_data: 0xfedcba00 + index };
  });

  return checkMemories(name, requester, responder, async (local, remote) => {
    if (received)
      await responder.receive(messages.map(({ target, length }) => ({ offset: target, length: length + 2 })));
    await requester.post(
      messages.map(({ target, ...fields }) => ({
        ...fields,
        opcode: WrOpcode[name],
        remote_addr: addr + target,
        rkey,
      })),
    );
    expect(await requester.completions(messages.length)).toMatchObject(
      messages.map((_, wr_id) => ({ wr_id, status: WcStatus.SUCCESS, opcode: done })),
    );
    if (received) {
      expect(await responder.completions(messages.length)).toMatchObject(
        messages.map(({ length, imm_data }, wr_id) => ({
          wr_id,
          status: WcStatus.SUCCESS,
          opcode: received,
          byte_len: length,
          ...(immediate && { imm_data, wc_flags: expect.toSatisfy((flags) => flags & WcFlags.WITH_IMM) }),
        })),
      );
    }
    for (const { offset, target, length } of messages) {
      if (name === 'RDMA_READ') remote.copy(local, offset, target, target + length);
      else local.copy(remote, target, offset, offset + length);
    }
  });
}

/** Additions that wrap, swaps that match and swaps that do not, all on one word: one run twice would show. */
function atomics(requester, responder) {
  const target = 4096;
  const { addr, rkey } = requester.remote;
  return checkMemories('atomics', requester, responder, async (local, remote) => {
    const requests = Array.from({ length: 240 }, (_, index) => {
      const old = remote.readBigUInt64LE(target);
      const operand = local.readBigUInt64LE(8 * index);
      const [opcode, compare_add, next] = [
        [WrOpcode.ATOMIC_FETCH_AND_ADD, operand, BigInt.asUintN(64, old + operand)],
        [WrOpcode.ATOMIC_CMP_AND_SWP, old, operand],
        [WrOpcode.ATOMIC_CMP_AND_SWP, old ^ 1n, old],
      ][index % 3];
      local.writeBigUInt64LE(old, 8 * index);
      remote.writeBigUInt64LE(next, target);
      return {
        opcode,
        offset: 8 * index,
        length: 8,
        remote_addr: addr + target,
        rkey,
        compare_add,
        swap: operand,
      };
    });
    await requester.post(requests);
    expect(await requester.completions(requests.length)).toMatchObject(
      requests.map((_, wr_id) => ({ wr_id, status: WcStatus.SUCCESS })),
    );
  });
}

async function everyOperation({ ours, linux }, requesterName) {
  const [requester, responder] = requesterName === 'Linux' ? [linux, ours] : [ours, linux];
  for (const name of Object.keys(TRANSFERS)) await transfer(name, requester, responder);
  await atomics(requester, responder);
}

describe.each(['soft-rdma', 'Linux'])('SEND, WRITE, READ and atomics requested by %s', (requester) => {
  test.each([IPV4, IPV6])('leave the right bytes over $name', async (family) => {
    await everyOperation(await connectEnds(family, Mtu.MTU_4096), requester);
  });

  test('leave the right bytes with 2% loss', async () => {
    const dropped = losePackets(2);
    await everyOperation(await connectEnds(IPV4, Mtu.MTU_1024), requester);
    expect(dropped().toHost).toBeGreaterThan(0);
    expect(dropped().toGuest).toBeGreaterThan(0);
  });
});
