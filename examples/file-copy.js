// Copies a file between hosts, with a progress bar and a checksum. Nothing is authenticated or encrypted.
//
//     node examples/file-copy.js receive <own address> <file>
//     node examples/file-copy.js send <receiver's address> <file>
import { createHash } from 'node:crypto';
import { open, rename, rm } from 'node:fs/promises';
import { connect, listen } from 'soft-rdma';

const PORT = 7471;
const CHUNK_BYTES = 1 << 20;
const BAR_WIDTH = 40;

function showProgress(done, total) {
  const share = total === 0 ? 1 : done / total;
  const bar = '#'.repeat(Math.round(share * BAR_WIDTH)).padEnd(BAR_WIDTH);
  process.stderr.write(`\r[${bar}] ${Math.floor(100 * share)}%${done === total ? '\n' : ''}`);
}

/** Sends the chunks, an empty message and the checksum. The answer says that the file is stored. */
async function send(host, path) {
  const file = await open(path);
  const { size } = await file.stat();
  const conn = await connect({ host, port: PORT });
  const hash = createHash('sha256');
  let done = 0;
  showProgress(done, size);
  for await (const chunk of file.createReadStream({ highWaterMark: CHUNK_BYTES })) {
    hash.update(chunk);
    await conn.send(chunk);
    done += chunk.length;
    showProgress(Math.min(done, size), size);
  }
  const checksum = hash.digest('hex');
  await conn.send('');
  await conn.send(checksum);
  if (String(await conn.recv()) !== 'stored') throw new Error('the receiver did not store the file');
  await conn.close();
  console.log(`sent ${done} bytes, sha256 ${checksum}`);
}

/** The file gets its name only once it is whole. */
async function receive(host, path) {
  const partial = `${path}.part`;
  const file = await open(partial, 'w');
  try {
    const listener = await listen({ host, port: PORT, maxMessageSize: CHUNK_BYTES });
    console.log(`listening on ${host}`);
    const conn = await listener.accept();
    await listener.close();
    const hash = createHash('sha256');
    for await (const chunk of conn) {
      if (chunk.length === 0) break;
      hash.update(chunk);
      await file.appendFile(chunk);
    }
    const checksum = hash.digest('hex');
    if (String(await conn.recv()) !== checksum) throw new Error('the file did not arrive whole');
    await rename(partial, path);
    await conn.send('stored');
    await conn.close();
    console.log(`received ${path}, sha256 ${checksum}`);
  } finally {
    await file.close();
    await rm(partial, { force: true });
  }
}

const [role, host, path] = process.argv.slice(2);
if (path === undefined || !['send', 'receive'].includes(role)) {
  console.error('usage: file-copy.js <send|receive> <address> <file>');
  process.exit(2);
}
await (role === 'send' ? send(host, path) : receive(host, path));
