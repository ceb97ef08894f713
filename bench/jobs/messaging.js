// One work of bench/connections.js, in a process of its own.
import { CONTENDERS } from '../connection-contenders.js';
import { measureConnections, WORKS } from '../connections.js';

export async function measure({ size, latency, without, rounds, timing }) {
  const [{ results }] = await measureConnections({
    rounds,
    ms: timing.seconds * 1000,
    contenders: CONTENDERS.filter(({ name }) => !without.includes(name)),
    works: WORKS.filter((work) => work.size === size && Boolean(work.lowerIsBetter) === latency),
  });
  return results;
}
