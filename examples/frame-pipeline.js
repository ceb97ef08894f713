// Video frames flow into a pool of Workers. Each Worker gets its next frame when it has finished the last.
//
//     node examples/frame-pipeline.js
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { isMainThread, Worker, workerData } from 'node:worker_threads';
import { connect, listen } from 'soft-rdma';

const WORKERS = 2;
const FRAMES = 24;
const FRAME_BYTES = 1280 * 720;

/** Stands in for a camera or a decoder: grey frames that fade in. */
function* capture() {
  for (let index = 0; index < FRAMES; index++) yield { index, pixels: Buffer.alloc(FRAME_BYTES, 10 * index) };
}

async function main() {
  const listener = await listen({ path: join(tmpdir(), `frames-${process.pid}.sock`) });
  const frames = capture();
  const brightness = [];

  async function feed() {
    const conn = await listener.accept();
    // All feeders draw from one iterator, so a slow Worker gets fewer frames.
    for (const { index, pixels } of frames) {
      await conn.send(pixels);
      brightness[index] = JSON.parse(await conn.recv());
    }
    await conn.close();
  }

  const start = () => new Worker(new URL(import.meta.url), { workerData: listener.address() });
  await Promise.all(Array.from({ length: WORKERS }, start).map(feed));
  await listener.close();
  console.log(`brightness of ${FRAMES} frames: ${brightness.join(' ')}`);
}

async function work() {
  const conn = await connect(workerData);
  // Each frame is read where the sender has put it, and nothing is left to collect.
  for await (const pixels of conn.messages({ reuse: true })) {
    let sum = 0;
    for (let at = 0; at < pixels.length; at++) sum += pixels[at];
    await conn.send(JSON.stringify(sum / pixels.length));
  }
}

await (isMainThread ? main() : work());
