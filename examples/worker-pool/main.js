// Requests and replies with objects, errors and cancellation, by the RPC library birpc, as a pool of Workers.
//
//     npm install birpc devalue
//     node examples/worker-pool/main.js
import { startPool } from './pool.js';

const pool = await startPool(new URL('tasks.js', import.meta.url), 2);

const images = [10, 1_000_000].map((size) => ({ name: `grey-${size}`, pixels: Buffer.alloc(size, 55) }));
for (const { name, pixels } of await Promise.all(images.map((image) => pool.run('invert', image))))
  console.log(`${name}: ${pixels.length} pixels of ${pixels.at(-1)}`);

await pool
  .run('invert', { name: 'blank', pixels: Buffer.alloc(0) })
  .catch((error) => console.log(String(error)));

await pool
  .run('dawdle', 3_600_000, { signal: AbortSignal.timeout(20) })
  .catch((error) => console.log(`gave up: ${error.name}`));

await pool.close();
