// One kind of verbs traffic between two queue pairs. `measure` is the end that leads; the other exports are the
// end that follows, which runs in this thread, a Worker or a child process.
import { setImmediate, setTimeout } from 'node:timers/promises';
import { open_device } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { startProcess, startThread } from '../harness/actors.js';
import { Stopwatch } from '../harness/timing.js';
import { depthFor, listFor } from '../harness/workload.js';
import { Bounce, Sink, Stream } from './loops.js';
import { fetches, takesReceive } from './operations.js';
import { Side } from './side.js';

/** The follower lets its event loop run only after so many empty polls in a row, which is between measurements. */
const IDLE_POLLS = 4096;

/** How long messages get to be taken after their sender has finished, where nothing else tells. */
const STRAGGLER_MS = 10;

/** How far the simulator's clock moves for each poll. */
const SIM_STEP_US = 100;

function withDefaults(given) {
  const { op, size, latency = false } = given;
  const bounces = latency && !fetches(op);
  return {
    qpType: 'RC',
    memory: 'alloc',
    offset: 0,
    skew: 0,
    sges: 1,
    idleQps: 0,
    depth: bounces ? 128 : latency ? 1 : depthFor(size),
    list: latency ? 1 : listFor(size),
    bounces,
    watches: bounces && op === 'RDMA_WRITE',
    ...given,
  };
}

let network;
let follower;

function openDevice({ route }) {
  if (route === 'sim') return (network ??= new Network({ seed: 1 })).open_device();
  return open_device(route === 'udp' ? { address: '127.0.0.1', udp_port: 0 } : {});
}

const inOneThread = ({ route }) => route === 'self' || route === 'sim';

/** SEND_WITH_INV needs a live key for each message, so it is a ping-pong in which each end registers one anew. */
function prepare(side) {
  const preamble = side.spec.op === 'SEND_WITH_INV' ? side.registration(0) : undefined;
  return { preamble, card: { ...side.card(), invalidate_rkey: preamble?.key } };
}

async function keepPolling(loop) {
  for (;;) {
    for (let idle = 0; idle < IDLE_POLLS; idle++) if (loop.step()) idle = 0;
    await setImmediate();
  }
}

async function keepAwaiting(loop) {
  for (;;) {
    loop.take(await loop.cq.next());
    loop.advance();
  }
}

export function open(spec, theirCard, theirIdle) {
  const side = new Side(openDevice(spec), spec, false);
  const { card, preamble } = prepare(side);
  side.connect(theirCard);
  const idle = side.createIdle(spec.idleQps);
  side.connectIdle(theirIdle);
  if (preamble) side.qp.post_send(preamble);
  const loop = spec.bounces ? new Bounce(side, false, preamble) : new Sink(side, takesReceive(spec.op));
  // Where the leader reaches the memory by itself, the follower has nothing to do and sleeps.
  const isDirect = side.qp.route !== 'udp' && spec.memory === 'alloc';
  const isNeeded = spec.bounces || takesReceive(spec.op) || !(isDirect || inOneThread(spec));
  follower = { side, loop, isNeeded };
  return { card, idle };
}

export function follow() {
  const { side, loop, isNeeded } = follower;
  if (side.spec.awaited) void keepAwaiting(loop);
  else if (isNeeded && !inOneThread(side.spec)) void setImmediate().then(() => keepPolling(loop));
}

/** Gives how many messages it has taken. */
export async function settle() {
  const { side, loop } = follower;
  if (side.spec.qpType !== 'RC') await setTimeout(STRAGGLER_MS);
  if (side.spec.awaited) {
    // Its loop may be waiting for a turn, with completions yet to take.
    do await setTimeout(STRAGGLER_MS);
    while (loop.cq.req_notify_cq({ report_missed: true }));
  } else {
    do network?.advance(SIM_STEP_US);
    while (loop.step());
  }
  return loop.receives?.count;
}

export const wipe = () => follower.side.wipe();
export const check = (total) => follower.side.check(total);

function startFollower(spec) {
  if (!inOneThread(spec))
    return (spec.route === 'thread' ? startThread : startProcess)('traffic', spec.cpus[1]);
  const here = { open, follow, settle, wipe, check };
  return { call: (name, ...args) => here[name](...args), stop() {} };
}

/** The function that is timed: `count` messages or round trips. */
function runner(loop, spec) {
  if (spec.awaited) {
    return async (count) => {
      for (loop.start(count); loop.pending > 0; loop.advance()) loop.take(await loop.cq.next());
    };
  }
  const other = inOneThread(spec) && follower.isNeeded ? follower.loop : undefined;
  return (count) => {
    for (loop.start(count); loop.pending > 0; loop.step()) {
      network?.advance(SIM_STEP_US);
      // Until it has caught up, since the leader may fill the whole queue in one step.
      if (other !== undefined) while (other.step());
    }
  };
}

function residentBytes() {
  globalThis.gc();
  return process.memoryUsage.rss();
}

/** Connects both ends. With idle queue pairs, it also gives what each adds to this process's resident memory. */
async function connect(side, card, peer) {
  const { spec } = side;
  const before = spec.idleQps && residentBytes();
  const theirs = await peer.call('open', spec, card, side.createIdle(spec.idleQps));
  side.connect(theirs.card);
  side.connectIdle(theirs.idle.splice(0));
  if (spec.idleQps === 0) return undefined;
  return (residentBytes() - before) / (spec.idleQps * (inOneThread(spec) ? 2 : 1));
}

/** Gives `rate`: messages that arrived in a second. In a ping-pong that is the inverse of the one-way time. */
export async function measure(given) {
  const spec = withDefaults(given);
  const peer = startFollower(spec);
  try {
    const side = new Side(openDevice(spec), spec, true);
    const { card, preamble } = prepare(side);
    const bytesPerQp = await connect(side, card, peer);
    const loop = spec.bounces ? new Bounce(side, true, preamble) : new Stream(side);
    const stopwatch = new Stopwatch(runner(loop, spec), spec.list);
    await peer.call('follow');

    await stopwatch.warm(spec.timing.warmSeconds);
    const before = await peer.call('settle');
    side.wipe();
    await peer.call('wipe');
    const { count, seconds, collections } = await stopwatch.time(spec.timing.seconds);
    const after = await peer.call('settle');

    const arrived = after === undefined ? count : after - before;
    if (spec.qpType === 'RC' && arrived !== count) throw new Error(`${arrived} of ${count} messages arrived`);
    side.check(stopwatch.total);
    await peer.call('check', stopwatch.total);
    return { rate: (arrived * (spec.bounces ? 2 : 1)) / seconds, collections, bytesPerQp };
  } finally {
    await peer.stop();
  }
}
