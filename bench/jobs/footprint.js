// The two ends of the footprint section. Each runs in a process of its own, and measures itself when asked.
import { readdirSync, readFileSync } from 'node:fs';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { connect, connectQp, listen, open_device, QpType, SendFlags, WrOpcode } from 'soft-rdma';
import { KiB, MiB } from '../harness/workload.js';

const HELLO = 0x326d7273;
const BEGIN = 4;
const REQUESTS_PER_PORT = 100;

/** Proportional set size without mapped files: a page that both ends share counts half for each. */
export async function usage() {
  globalThis.gc();
  await sleep(50);
  const lines = readFileSync('/proc/self/smaps_rollup', 'utf8').matchAll(/^Pss_(?:Anon|Shmem):\s*(\d+)/gm);
  const bytes = [...lines].reduce((sum, [, size]) => sum + size * KiB, 0);
  return { bytes, descriptors: readdirSync('/proc/self/fd').length };
}

/** The share of one core that this process uses while it is left alone. */
export async function idleCpu(seconds) {
  const before = process.cpuUsage();
  await sleep(1000 * seconds);
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1e6 / seconds;
}

/** It echoes, or dawdles over each message if the caller gave private data. */
async function serve(conn) {
  const slow = conn.privateData.length > 0;
  for await (const message of conn) await (slow ? sleep(1) : conn.send(message));
}

export async function open(place) {
  const listener = await listen(place);
  void (async () => {
    // Impostors end in errors, and so do the callers when their process stops.
    for await (const conn of listener) serve(conn).catch(() => {});
  })();
  return listener.address();
}

async function echoed(address) {
  const conn = await connect(address);
  await conn.send('hello');
  await conn.recv();
  return conn;
}

export async function hold(address, count) {
  for (let done = 0; done < count; done++) await echoed(address);
}

export async function cycle(address, count) {
  for (let done = 0; done < count; done++) await (await echoed(address)).close();
}

/** Starts two producers that never rest. */
export async function outrun(address) {
  for (const size of [64, MiB]) {
    const conn = await connect({ ...address, privateData: 'slow' });
    const message = Buffer.alloc(size, 1);
    void (async () => {
      for (;;) await conn.send(message);
    })();
  }
}

function bareQps(host) {
  const device = open_device({ address: host, udp_port: 0 });
  const [pd, cq] = [device.alloc_pd(), device.create_cq(1024)];
  const cap = { max_send_wr: 2, max_recv_wr: 1, max_inline_data: 20 };
  return { device, createQp: () => pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq, cap }) };
}

/** Begins handshakes from one UDP port after another, and vanishes from each. */
export async function flood(address, count) {
  for (let done = 0; done < count; done += REQUESTS_PER_PORT) {
    const { device, createQp } = bareQps(address.host);
    const stop = new AbortController();
    const options = () => ({ ...address, signal: AbortSignal.any([stop.signal]) });
    const calls = Array.from({ length: REQUESTS_PER_PORT }, () => connectQp(createQp(), options()));
    await setImmediate();
    device.close();
    stop.abort();
    await Promise.allSettled(calls);
  }
}

function postFrame(qp, kind, length) {
  const frame = Buffer.alloc(20);
  frame.writeUInt32LE(length, frame.writeUInt32LE(kind));
  qp.post_send({ opcode: WrOpcode.SEND, send_flags: SendFlags.INLINE, sg_list: [frame] });
}

/** Announces messages that never come: by turns the largest that is allowed, and 4 GiB. */
export async function forge(address, count) {
  const { createQp } = bareQps(address.host);
  for (let done = 0; done < count; done++) {
    const { qp } = await connectQp(createQp(), address);
    postFrame(qp, HELLO, MiB);
    postFrame(qp, BEGIN, done % 2 === 0 ? 256 * MiB : 2 ** 32 - 1);
  }
}
