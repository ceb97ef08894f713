// Messages to a peer by one of the ways in messengers.js. Every way does the same work: one call for each message,
// and a receiver that reads every byte and answers each group of messages.
import { startProcess, startThread } from '../harness/actors.js';
import { payload, readEveryByte } from '../harness/payloads.js';
import { rateOf } from '../harness/timing.js';
import { withSocketPath } from '../harness/workload.js';
import { MESSENGERS } from './messengers.js';

const REPLY_BYTES = 64;

/** A receiver that reads every byte, and calls `onGroup` for each `groupBytes` of them. */
function everyBytes(groupBytes, onGroup) {
  let count = 0;
  return (bytes) => {
    readEveryByte(bytes);
    for (count += bytes.length; count >= groupBytes; count -= groupBytes) onGroup();
  };
}

/** The receiver. */
export async function open({ way, size, group }, path, port) {
  const reply = payload(REPLY_BYTES);
  let side;
  const onBytes = everyBytes(size * group, () => void side.send(reply));
  const listening = await MESSENGERS[way].listen(path, onBytes, port);
  void Promise.resolve(listening.side).then((accepted) => (side = accepted));
  return listening.address;
}

/** At most `window` groups go unanswered, since `postMessage` has no back-pressure. */
async function sendRate({ way, size, group, window, timing }, address, port) {
  const message = payload(size);
  let unanswered = 0;
  let wake;
  const answer = () => new Promise((resolve) => (wake = resolve));
  const onReply = () => {
    unanswered--;
    wake?.();
  };
  const side = await MESSENGERS[way].connect(address, everyBytes(REPLY_BYTES, onReply), port);

  async function run(count) {
    for (let done = 0; done < count; done += group) {
      unanswered++;
      for (let sent = 0; sent < group; sent++) {
        const backPressure = side.send(message);
        if (backPressure) await backPressure;
      }
      if (unanswered === window) await answer();
    }
    for (let left = unanswered; left > 0; left = unanswered) await answer();
  }

  // Large messages are few, so the compiler takes longer to notice their code.
  const rate = await rateOf(run, { ...timing, warmSeconds: 3 * timing.warmSeconds }, group);
  await side.close();
  return rate;
}

export function measure(spec) {
  return withSocketPath(async (path) => {
    const inThread = MESSENGERS[spec.way].peer === 'thread';
    const { port1, port2 } = inThread ? new MessageChannel() : {};
    const peer = (inThread ? startThread : startProcess)('messaging', spec.cpus[1]);
    try {
      const rate = await sendRate(spec, await peer.call('open', spec, path, port2), port1);
      return { rate: spec.latency ? 2 * rate : rate };
    } finally {
      await peer.stop();
    }
  });
}
