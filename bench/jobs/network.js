// One end of a row of the network section, by one of the ways in network-ways.js. Receivers read every byte.
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { rateOf } from '../harness/timing.js';
import { WAYS } from './network-ways.js';

const FILL = 0x5a;
/** A slow link has to deliver this many messages, however long that takes. */
const FEWEST_MESSAGES = 6;
const SENDS_IN_TURN = 1024;

let send;
let message;
let onArrival = () => {};
let receivedBytes = 0;

function take(bytes) {
  if (bytes.includes(0xff) || bytes[0] !== FILL) throw new Error('wrong data arrived');
  receivedBytes += bytes.length;
  onArrival();
}

const arrival = () => new Promise((resolve) => (onArrival = () => resolve(receivedBytes)));

function echo(bytes) {
  take(bytes);
  void send(bytes);
}

export function serve({ way, echoes, tls }, host) {
  return WAYS[way].listen({ host, tls }, (peer) => (send = WAYS[way].attach(peer, echoes ? echo : take)));
}

export async function dial({ way, size, tls }, address) {
  message = Buffer.alloc(size, FILL);
  send = WAYS[way].attach(await WAYS[way].connect({ ...address, tls }), take);
}

/** It goes on until its process is stopped. */
export function flood() {
  void (async () => {
    for (let count = 1; ; count++) {
      const backPressure = send(message);
      if (backPressure) await backPressure;
      if (count % SENDS_IN_TURN === 0) await nextTurn();
    }
  })();
}

/** The moment of the next arrival that brings the total to `fewestBytes`. */
async function mark(fewestBytes) {
  while ((await arrival()) < fewestBytes);
  onArrival = () => {};
  return { bytes: receivedBytes, ms: performance.now() };
}

/** Messages a second, from one arrival to a later one. */
export async function arrivalRate(size, warmSeconds, seconds) {
  await sleep(1000 * warmSeconds);
  const first = await mark(size);
  await sleep(1000 * seconds);
  const last = await mark(first.bytes + FEWEST_MESSAGES * size);
  return (1000 * (last.bytes - first.bytes)) / size / (last.ms - first.ms);
}

async function roundTrips(count) {
  for (let done = 0; done < count; done++) await Promise.all([arrival(), send(message)]);
}

export const roundTripRate = (timing) => rateOf(roundTrips, timing);

/** Sends one message in each millisecond, and ends with the last echo. */
export async function pace(count) {
  const end = receivedBytes + count * message.length;
  const startMs = performance.now();
  let sent = 0;
  const timer = setInterval(() => {
    for (const due = Math.min(count, performance.now() - startMs); sent < due; sent++) void send(message);
  }, 1);
  await new Promise((resolve) => (onArrival = () => receivedBytes === end && resolve()));
  clearInterval(timer);
}

export function cpuSeconds() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}
