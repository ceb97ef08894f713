// One kind of verbs traffic between two queue pairs. `begin` and `round`, or `measure`, are the end that leads; the
// other exports are the end that follows, which runs in this thread, a Worker or a child process.
import { setImmediate, setTimeout } from 'node:timers/promises';
import { open_device } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { startProcess, startThread } from '../harness/actors.js';
import { countCollections, Stopwatch } from '../harness/timing.js';
import { depthFor, listFor } from '../harness/workload.js';
import { Sink, Stream } from '../../dist/cli/loops.js';
import { fetches, takesReceive } from './operations.js';
import { Side } from './side.js';
import { useEverything } from './use-everything.js';

/** The follower lets its event loop run only after so many empty polls in a row, which is between measurements. */
const IDLE_POLLS = 4096;

/** How long messages get to be taken after their sender has finished, where nothing else tells. */
const STRAGGLER_MS = 10;

/** How far the simulator's clock moves for each poll. */
const SIM_STEP_US = 100;

const RESUME_SECONDS = 0.02;

/** How many idle peers are started at once. */
const IDLE_BATCH = 8;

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
let leader;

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
  await setImmediate();
  while (follower.polls) {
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

export async function open(spec, theirCard, theirIdle) {
  if (spec.usesEverything && !inOneThread(spec)) await useEverything(spec.cpus[1]);
  const side = new Side(openDevice(spec), spec, false);
  const { card, preamble } = prepare(side);
  side.connect(theirCard);
  const idle = side.createIdle(spec.idleQps);
  side.connectIdle(theirIdle);
  if (preamble) side.qp.post_send(preamble);
  const loop = spec.bounces
    ? side.bounce(false, preamble)
    : new Sink(side.cq, takesReceive(spec.op) ? side.receives() : undefined);
  // Where the leader reaches the memory by itself, the follower has nothing to do and sleeps.
  const isDirect = side.qp.route !== 'udp' && spec.memory === 'alloc';
  const isNeeded = spec.bounces || takesReceive(spec.op) || !(isDirect || inOneThread(spec));
  follower = { side, loop, isNeeded, polls: false };
  if (spec.awaited) void keepAwaiting(loop);
  return { card, idle };
}

export const createIdle = (count) => follower.side.createIdle(count);
export const connectIdle = (endpoints) => follower.side.connectIdle(endpoints);
export const hearIdle = () => follower.side.hearIdle();

export function follow() {
  const { side, loop, isNeeded } = follower;
  follower.polls = isNeeded && !side.spec.awaited && !inOneThread(side.spec);
  follower.polling = keepPolling(loop);
}

/** Leaves the core to the other contenders. */
export async function rest() {
  follower.polls = false;
  await follower.polling;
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

export function startTiming() {
  follower.side.wipe();
  if (!inOneThread(follower.side.spec)) follower.collections = countCollections();
}

export const stopTiming = () => follower.collections?.();
export const check = (total) => follower.side.check(total);

const startActor = (kind, job, cpu, { limitMs }) =>
  kind === 'thread' ? startThread(job, cpu) : startProcess(job, cpu, process.execPath, limitMs);

function startFollower(spec) {
  if (!inOneThread(spec)) return startActor(spec.route, 'traffic', spec.cpus[1], spec);
  const here = { open, follow, rest, settle, startTiming, stopTiming, check };
  return { call: (name, ...args) => here[name](...args), stop() {} };
}

/** Connects each idle peer to both ends, on the CQs of the busy queue pairs. */
async function addIdlePeers(side, peer) {
  const { idlePeers, cpus } = side.spec;
  // To pin a Worker takes a fork, which is slow in a process that has hundreds.
  const cpu = idlePeers.kind === 'process' ? cpus.join() : undefined;
  const actors = [];
  const theirs = [];
  while (actors.length < idlePeers.count) {
    const length = Math.min(IDLE_BATCH, idlePeers.count - actors.length);
    const batch = Array.from({ length }, () => startActor(idlePeers.kind, 'idle-peer', cpu, side.spec));
    actors.push(...batch);
    theirs.push(...(await Promise.all(batch.map((actor) => actor.call('endpoints')))));
  }
  const ours = [side.createIdle(actors.length), await peer.call('createIdle', actors.length)];
  side.connectIdle(theirs.map(([first]) => first));
  await peer.call(
    'connectIdle',
    theirs.map(([, second]) => second),
  );
  for (const [index, actor] of actors.entries())
    await actor.call(
      'greet',
      ours.map((ends) => ends[index]),
    );
  await Promise.all([side.hearIdle(), peer.call('hearIdle')]);
  return actors;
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

/** Connects the ends and warms them up. They then sleep until a round. */
export async function begin(given) {
  const spec = withDefaults(given);
  const peer = startFollower(spec);
  leader = { actors: [peer] };
  if (spec.usesEverything) await useEverything(spec.cpus[0]);
  const side = new Side(openDevice(spec), spec, true);
  const { card, preamble } = prepare(side);
  const bytesPerQp = await connect(side, card, peer);
  if (spec.idlePeers) leader.actors.push(...(await addIdlePeers(side, peer)));
  const loop = spec.bounces
    ? side.bounce(true, preamble)
    : new Stream(side, side.requests(spec.list), spec.depth);
  const stopwatch = new Stopwatch(runner(loop, spec), spec.list);
  Object.assign(leader, { spec, side, peer, stopwatch, bytesPerQp });
  await peer.call('follow');
  await stopwatch.warm(spec.timing.warmSeconds);
  await peer.call('settle');
  await peer.call('rest');
}

/** Gives `rate`: messages that arrived in a second. In a ping-pong that is the inverse of the one-way time. */
export async function round() {
  const { spec, side, peer, stopwatch, bytesPerQp } = leader;
  await peer.call('follow');
  await stopwatch.resume(RESUME_SECONDS);
  const before = await peer.call('settle');
  side.wipe();
  await peer.call('startTiming');
  const { count, seconds, collections } = await stopwatch.time(spec.timing.seconds);
  const theirCollections = await peer.call('stopTiming');
  const after = await peer.call('settle');
  await peer.call('rest');

  const arrived = after === undefined ? count : after - before;
  if (spec.qpType === 'RC' && arrived !== count) throw new Error(`${arrived} of ${count} messages arrived`);
  side.check(stopwatch.total);
  await peer.call('check', stopwatch.total);
  const collectionsByEnd = inOneThread(spec) ? [collections] : [collections, theirCollections];
  return { rate: (arrived * (spec.bounces ? 2 : 1)) / seconds, collectionsByEnd, bytesPerQp };
}

/** Waits until the other processes and Workers have gone, so that they take nothing from the next measurement. */
export async function end() {
  await Promise.all(leader?.actors.map((actor) => actor.stop()) ?? []);
}

export async function measure(given) {
  try {
    await begin(given);
    return await round();
  } finally {
    await end();
  }
}
