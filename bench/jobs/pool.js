// Tasks with payloads of mixed sizes, through the worker pool of examples/ or through piscina.
import { payloads, readEveryByte } from '../harness/payloads.js';
import { rateOf } from '../harness/timing.js';

const TASKS = new URL('pool-task.js', import.meta.url);
const WORKERS = 2;
const IN_FLIGHT = 8;

const POOLS = {
  async example() {
    const pool = await (await import('../../examples/worker-pool/pool.js')).startPool(TASKS, WORKERS);
    return { run: (input) => pool.run('inspect', input), close: pool.close };
  },
  async piscina({ concurrentTasksPerWorker }) {
    const { Piscina } = await import('piscina');
    const threads = { minThreads: WORKERS, maxThreads: WORKERS, concurrentTasksPerWorker };
    const pool = new Piscina({ filename: TASKS.href, name: 'inspect', ...threads });
    return { run: (input) => pool.run(input), close: () => pool.destroy() };
  },
};

export async function measure(spec) {
  const pool = await POOLS[spec.pool](spec);
  const messages = payloads('mixed');
  async function run(count) {
    let next = 0;
    async function lane() {
      for (let id = next++; id < count; id = next++) {
        const { bytes } = await pool.run({ id, label: `task ${id}`, bytes: messages[id % messages.length] });
        readEveryByte(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length));
      }
    }
    await Promise.all(Array.from({ length: IN_FLIGHT }, lane));
  }
  const { warmSeconds, seconds } = spec.timing;
  const rate = await rateOf(run, { warmSeconds: 3 * warmSeconds, seconds: 4 * seconds }, messages.length);
  await pool.close();
  return { rate };
}
