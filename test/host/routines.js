// Work for a side to do, here or in a peer.
import assert from 'node:assert/strict';
import { closeSync, mkdirSync, openSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Access, alloc, SendFlags, WcStatus, WrOpcode } from 'soft-rdma';
import { awaitFile, block, collectGarbage, descriptorsOf, segmentsOf } from './inspect.js';
import { startFlow, startPeer } from './peer.js';
import { ALL_RIGHTS, at } from './side.js';

export { collectGarbage };

export async function succeed(side, qp, wr) {
  qp.post_send(wr);
  const wc = await side.cq.next();
  assert.equal(wc.status, WcStatus.SUCCESS, wc.reason);
}

/** Returns the old values. */
export async function addOnes(side, number, remote, count) {
  const batch = 50;
  const results = side.register(8 * count);
  for (let done = 0; done < count; done += batch) {
    const list = Array.from({ length: batch }, (_, index) => ({
      opcode: WrOpcode.ATOMIC_FETCH_AND_ADD,
      send_flags: index === batch - 1 ? SendFlags.SIGNALED : 0,
      sg_list: [results.sge(8 * (done + index), 8)],
      compare_add: 1,
      ...at(remote),
    }));
    await succeed(side, side.qps.get(number), list);
  }
  return Uint32Array.from(new BigUint64Array(results.buffer.buffer), Number);
}

/** Fills all the words of `remote` with 1, then 2 and so on, from a source that is cut at these offsets. */
export async function writeGenerations(side, number, remote, generations, cuts) {
  const source = side.register(remote.length);
  const words = new Uint32Array(source.buffer.buffer);
  const sg_list = [0, ...cuts].map((start, index) =>
    source.sge(start, (cuts[index] ?? remote.length) - start),
  );
  for (let generation = 1; generation <= generations; generation++) {
    words.fill(generation);
    await succeed(side, side.qps.get(number), { opcode: WrOpcode.RDMA_WRITE, sg_list, ...at(remote) });
  }
}

/** Writes 0xff all over `remote` until a write fails, and returns that one's status. */
export async function writeFlatOut(side, number, remote) {
  if (!(side.ones?.length >= remote.length)) side.ones = side.pd.reg_mr(Buffer.alloc(remote.length, 0xff));
  const wr = { opcode: WrOpcode.RDMA_WRITE, sg_list: [side.ones.sge(0, remote.length)], ...at(remote) };
  for (;;) {
    side.qps.get(number).post_send(wr);
    const { status } = await side.cq.next();
    if (status !== WcStatus.SUCCESS) return status;
  }
}

const SPOILERS = {
  spoilRing(link) {
    link.writer.add(0x7f, 16);
    link.transmit();
  },
  spoilSocket: (link) => link.announcer.channel.send(new Uint8Array(10_000)),
};

/** Has the owner give the link up. Then, with no look at its socket, writes once the owner has raised `flag`. */
export async function writeAfterSpoiling(side, number, remote, flag, spoil) {
  const qp = side.qps.get(number);
  const ones = side.pd.reg_mr(Buffer.alloc(remote.length, 0xff));
  const write = { opcode: WrOpcode.RDMA_WRITE, sg_list: [ones.sge()], ...at(remote) };
  await succeed(side, qp, write);
  const raised = qp.mapRemote(flag);
  SPOILERS[spoil](...side.device.port.host.links());
  while (raised[0] === 0) block(2);
  qp.post_send(write);
  return (await side.cq.next()).status;
}

/** Connects, runs out of descriptors until the link has failed, and then closes the region. */
export async function connectStarved(side, number, endpoint, { rkey }, folder) {
  side.connect(number, endpoint, { timeout: 0 });
  side.postSend(number, { opcode: WrOpcode.SEND });
  const held = [];
  assert.throws(() => {
    for (;;) held.push(openSync('/dev/null'));
  }, /EMFILE/);
  mkdirSync(join(folder, 'starved'));
  assert.equal((await side.cq.next()).status, WcStatus.RETRY_EXC_ERR);
  for (const fd of held) closeSync(fd);
  side.regions.get(rkey).close();
  mkdirSync(join(folder, 'closed'));
}

/** Posts a write at each depth from the end of the stack until one gets through. Returns how many threw. */
export async function writeAtEndOfStack(side, number, remote) {
  const qp = side.qps.get(number);
  const write = { opcode: WrOpcode.RDMA_WRITE, sg_list: [side.register(remote.length).sge()], ...at(remote) };
  await succeed(side, qp, write);
  const { words } = [...side.device.port.host.links()][0].imports;
  const VISIT = 32;
  const before = words[VISIT];
  let thrown = 0;
  (function descend() {
    try {
      descend();
    } catch (error) {
      // The first try that has begun a visit is the one that ran out of stack inside it.
      if (words[VISIT] !== before) return;
      thrown++;
      qp.post_send({ ...write, send_flags: 0 });
      throw error;
    }
  })();
  return thrown;
}

/** Posts these sends, and then stays away from the device until the file is there. */
export function sendAndBlock(side, number, count, file) {
  for (let imm_data = 0; imm_data < count; imm_data++)
    side.postSend(number, { opcode: WrOpcode.SEND_WITH_IMM, imm_data });
  awaitFile(file);
}

/** Stays away from the device until the file `go` is there. Then it sends, and makes the file `done`. */
export function sendWhenTold(side, number, folder, go, done, newRegionBytes = 0) {
  awaitFile(join(folder, go));
  side.postSend(number, { opcode: WrOpcode.SEND });
  if (newRegionBytes > 0) side.addRegion(newRegionBytes);
  mkdirSync(join(folder, done));
}

const WAYS_TO_WAIT = [
  (cq) => cq.next(),
  (cq) => cq.ready().then(() => cq.poll_cq(1)[0]),
  (cq) =>
    new Promise((resolve) => {
      // An event may come after its completion was polled (CQ-4).
      const look = () => {
        cq.req_notify_cq();
        const [wc] = cq.poll_cq(1);
        if (wc === undefined) cq.once('notify', look);
        else resolve(wc);
      };
      look();
    }),
];

function timesSlept() {
  return Number(
    readFileSync('/proc/thread-self/status', 'utf8').match(/^voluntary_ctxt_switches:\t(\d+)/m)[1],
  );
}

/**
 * One end of a ping-pong, with nothing but the peer to wake it. It dawdles before each answer, so that the answer
 * meets the peer at any point of going to sleep. Returns how often this thread slept.
 */
export async function pingPong(side, number, rounds, memory, serves) {
  const qp = side.qps.get(number);
  const receive = { sg_list: [side.register(8, memory).sge()] };
  const send = { ...receive, opcode: WrOpcode.SEND_WITH_IMM, send_flags: 0 };
  const slept = timesSlept();
  const answer = (round) => {
    for (const end = performance.now() + 0.15 * Math.random() ** 2; performance.now() < end;);
    qp.post_send({ ...send, imm_data: round, send_flags: round % 32 === 31 ? SendFlags.SIGNALED : 0 });
  };
  qp.post_recv([receive, receive]);
  for (let round = 0; round < rounds; round++) {
    if (serves) answer(round);
    let wc;
    do {
      wc = await WAYS_TO_WAIT[round % 3](side.cq);
      assert.equal(wc.status, WcStatus.SUCCESS, wc.reason);
    } while (wc.wc_flags === 0);
    assert.equal(wc.imm_data, round);
    qp.post_recv(receive);
    if (!serves) answer(round);
  }
  return timesSlept() - slept;
}

/** Starts a peer and ends it under traffic, while another flow shares the CQ. Returns how the doomed flow ended. */
export async function outlivePeer(side, kind) {
  const [victim, bystander] = [startPeer(kind), (side.bystander ??= startPeer('process'))];
  await victim.counters(); // traffic would slow its start
  const [steadyFlow, theirs] = await startFlow(side, bystander, { timeout: 0 }, 4096);
  // With no ACK timeout, only the death itself can end the wait.
  const [number] = await startFlow(side, victim, { timeout: 0 });
  await side.awaitFlow(number, Math.floor(300 * Math.random() ** 2));
  await sleep(5 * Math.random());
  const ended = victim.kill();
  await side.awaitFlow(number);
  const { failure } = await side.endFlow(number);
  const steady = await side.awaitFlow(steadyFlow, 40);
  await Promise.all([side.endFlow(steadyFlow), bystander.endFlow(theirs)]);
  return { failure, ended: await ended, steady };
}

export async function holdings() {
  await collectGarbage();
  return { descriptors: descriptorsOf(process), segments: segmentsOf(process).length };
}

/** Registers each of many small allocations, and returns the first and the last. */
export function addSmallRegions(side, count) {
  const regions = Array.from({ length: count }, (_, index) =>
    side.pd.reg_mr(alloc(64 + (index % 4000)), ALL_RIGHTS),
  );
  return [regions[0], regions.at(-1)].map((mr) => (side.regions.set(mr.rkey, mr), mr.remote()));
}

/** Writes numbered pieces of 1 MiB over every `stride`th MiB of `remote`, and reads them back. Returns how many match. */
export async function writeAndReadBack(side, number, remote, stride) {
  const qp = side.qps.get(number);
  const [piece, copy] = [side.register(2 ** 20), side.register(2 ** 20)];
  const offsets = [];
  for (let offset = remote.length - piece.length; offset >= 0; offset -= stride * piece.length)
    offsets.push(offset);
  for (const offset of offsets) {
    piece.buffer.fill(`${offset} `);
    await succeed(side, qp, { opcode: WrOpcode.RDMA_WRITE, sg_list: [piece.sge()], ...at(remote, offset) });
  }
  let matches = 0;
  for (const offset of offsets) {
    await succeed(side, qp, { opcode: WrOpcode.RDMA_READ, sg_list: [copy.sge()], ...at(remote, offset) });
    if (copy.buffer.equals(piece.buffer.fill(`${offset} `))) matches++;
  }
  return matches;
}

export function addFilledRegion(side, bytes, value) {
  const remote = side.addRegion(bytes);
  side.regions.get(remote.rkey).buffer.fill(value);
  return remote;
}

/** A region for receives, and one for remote access to a part of it. */
export function addRegionWithin(side, bytes, start, end) {
  const outer = side.register(bytes, 'alloc', Access.LOCAL_WRITE);
  const inner = side.pd.reg_mr(outer.buffer.subarray(start, end), Access.LOCAL_WRITE | Access.REMOTE_WRITE);
  return [outer.remote(), inner.remote()];
}
