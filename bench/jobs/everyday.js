// A server and its callers under the loads of the everyday section, by one of the ways in services.js.
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { getHeapStatistics, GCProfiler } from 'node:v8';
import { startProcess, startThread } from '../harness/actors.js';
import { payload, payloads, readEveryByte } from '../harness/payloads.js';
import { rateOf } from '../harness/timing.js';
import { withSocketPath } from '../harness/workload.js';
import { SERVICES } from './services.js';

const CALL_BYTES = 300;
/** In a flood, this many groups may go unanswered, since `postMessage` has no back-pressure. */
const GROUPS_IN_FLIGHT = 4;

const liveObjects = [];
let served = 0;
let profiler;

function fillHeap(bytes) {
  do liveObjects.push(Array.from({ length: 100_000 }, (_, id) => ({ id, tags: [id] })));
  while (getHeapStatistics().used_heap_size < bytes);
  globalThis.gc();
}

/** The server. It echoes, or with `group` answers after so many messages. */
export async function serve({ way, group, heapBytes }, path, port) {
  const answer = payload(1);
  if (heapBytes) fillHeap(heapBytes);
  const onMessage = (bytes, reply) => {
    readEveryByte(bytes);
    served++;
    if (!group) return reply(bytes);
    return served % group === 0 ? reply(answer) : undefined;
  };
  await SERVICES[way].serve(path, onMessage, port);
}

export const servedSoFar = () => ({ served, ms: performance.now() });

export function cpuUs() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

export function watchCollections() {
  (profiler = new GCProfiler()).start();
}

export const fullCollections = () =>
  profiler.stop().statistics.filter(({ gcType }) => gcType === 'MarkSweepCompact').length;

/** A caller, with a promise for the next answer. */
async function dial({ way }, path, port) {
  const caller = { answers: 0, onAnswer: undefined };
  const onMessage = (bytes) => {
    readEveryByte(bytes);
    caller.answers++;
    caller.onAnswer?.();
  };
  const side = await SERVICES[way].dial(path, onMessage, port);
  const answer = () => new Promise((resolve) => (caller.onAnswer = resolve));
  async function call(bytes) {
    const answered = answer();
    await side.send(bytes);
    await answered;
  }
  return Object.assign(caller, side, { answer, call });
}

/** One of many callers. It goes on until its process is stopped. */
export async function keepCalling(spec, path) {
  const caller = await dial(spec, path);
  const bytes = payload(CALL_BYTES);
  await caller.call(bytes);
  void (async () => {
    for (;;) await caller.call(bytes);
  })();
}

/** A caller that only holds its connections open. */
export async function hold(spec, path) {
  for (let count = 1; count <= spec.open; count++) {
    const caller = liveObjects[liveObjects.push(await dial(spec, path)) - 1];
    // A socket connects before it is accepted, and would overrun the server's backlog.
    if (count % 100 === 0) await caller.call(payload(1));
  }
}

const percentile = (samples, share) => samples.toSorted((a, b) => a - b)[Math.floor(share * samples.length)];

/** Sends on a timer, whether or not the answers have come, and returns each round trip in µs. */
function sendPaced(caller, messages, perSecond, count) {
  const sentMs = [];
  const tripsUs = [];
  const startMs = performance.now();
  const timer = setInterval(
    () => {
      const due = Math.min(count, ((performance.now() - startMs) * perSecond) / 1000);
      while (sentMs.length < due)
        void caller.send(messages[sentMs.push(performance.now()) % messages.length]);
    },
    Math.max(1, 1000 / perSecond),
  );
  return new Promise((resolve) => {
    caller.onAnswer = () => {
      if (tripsUs.push(1000 * (performance.now() - sentMs[tripsUs.length])) < count) return;
      clearInterval(timer);
      resolve(tripsUs);
    };
  });
}

/** Each gives `rate`, or times in µs. */
const LOADS = {
  async paced({ size = CALL_BYTES, perSecond, timing, way }, server, connect) {
    const caller = await connect();
    const messages = payloads(size);
    const count = messages.length * Math.ceil((5 * timing.seconds * perSecond) / messages.length);
    // A Worker's time is in our own.
    const bothUs = async () => (SERVICES[way].peer === 'thread' ? 0 : await server.call('cpuUs')) + cpuUs();
    // A service that has run for long has compiled code, which so few messages would not bring about.
    const warmEndMs = performance.now() + 2000 * timing.warmSeconds;
    for (let index = 0; performance.now() < warmEndMs; index++)
      await caller.call(messages[index % messages.length]);
    await sendPaced(caller, messages, perSecond, Math.ceil(count / 3));
    const beforeUs = await bothUs();
    const tripsUs = await sendPaced(caller, messages, perSecond, count);
    const cpu = ((await bothUs()) - beforeUs) / count;
    // Apart, since the monitor's own timer costs CPU.
    const delays = monitorEventLoopDelay({ resolution: 1 });
    delays.enable();
    await sendPaced(caller, messages, perSecond, Math.ceil(count / 2));
    return { cpu, p99: percentile(tripsUs, 0.99), delay: delays.percentile(99) / 1000 };
  },

  async flood({ size, group, timing }, server, connect) {
    const caller = await connect();
    const messages = payloads(size);
    let groups = 0;
    async function run(count) {
      for (let done = 0; done < count; done += group) {
        for (let sent = 0; sent < group; sent++) {
          const backPressure = caller.send(messages[sent % messages.length]);
          if (backPressure) await backPressure;
        }
        if (++groups - caller.answers === GROUPS_IN_FLIGHT) await caller.answer();
      }
      while (caller.answers < groups) await caller.answer();
    }
    await server.call('watchCollections');
    const rate = await rateOf(
      run,
      { warmSeconds: 2 * timing.warmSeconds, seconds: 4 * timing.seconds },
      group,
    );
    return { rate, fullCollections: await server.call('fullCollections') };
  },

  async crowd(spec, server, _, startCaller) {
    const callers = Array.from({ length: spec.callers }, startCaller);
    // All are up before any calls, or the last would take minutes to start.
    await Promise.all(callers.map((caller) => caller.call('cpuUs')));
    await Promise.all(callers.map((caller) => caller.call('keepCalling', spec, spec.path)));
    // They share the cores, so each takes long to warm up.
    await sleep(250 * spec.callers * spec.timing.warmSeconds);
    const before = await server.call('servedSoFar');
    await sleep(4000 * spec.timing.seconds);
    const after = await server.call('servedSoFar');
    return { rate: (1000 * (after.served - before.served)) / (after.ms - before.ms) };
  },

  async roundTrips({ timing }, _, connect) {
    const caller = await connect();
    const bytes = payload(CALL_BYTES);
    async function tripsFor(seconds) {
      const tripsUs = [];
      for (let last = performance.now(), end = last + 1000 * seconds; last < end;) {
        await caller.call(bytes);
        const now = performance.now();
        tripsUs.push(1000 * (now - last));
        last = now;
      }
      return tripsUs;
    }
    await tripsFor(3 * timing.warmSeconds);
    const tripsUs = await tripsFor(3 * timing.seconds);
    return { median: percentile(tripsUs, 0.5), p99: percentile(tripsUs, 0.99) };
  },

  async churn(spec, _, connect, startCaller) {
    await startCaller().call('hold', spec, spec.path);
    const bytes = payload(CALL_BYTES);
    async function run(count) {
      for (let done = 0; done < count; done++) {
        const caller = await connect();
        await caller.call(bytes);
        await caller.close();
      }
    }
    return { rate: await rateOf(run, { ...spec.timing, seconds: 3 * spec.timing.seconds }) };
  },
};

export function measure(spec) {
  return withSocketPath(async (path) => {
    const inThread = SERVICES[spec.way].peer === 'thread';
    const { port1, port2 } = inThread ? new MessageChannel() : {};
    const server = (inThread ? startThread : startProcess)('everyday', spec.cpus[1]);
    const callers = [];
    const startCaller = () => callers[callers.push(startProcess('everyday', spec.cpus[0])) - 1];
    try {
      await server.call('serve', spec, path, port2);
      return await LOADS[spec.load]({ ...spec, path }, server, () => dial(spec, path, port1), startCaller);
    } finally {
      await Promise.all(callers.map((caller) => caller.stop()));
      await server.stop();
    }
  });
}
