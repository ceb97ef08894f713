// A cache that the primary writes and that `cluster` workers read one-sidedly: a lookup calls no code of the primary's.
//
//     node examples/cluster-cache.js
import cluster from 'node:cluster';
import { createHash } from 'node:crypto';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Access, alloc, connect, listen } from 'soft-rdma';

const WORKERS = 2;
const KEYS = 100;
const SLOTS = 1 << 16;
const SLOT_BYTES = 256;
const DIGEST_BYTES = 16;

const digest = (bytes) => createHash('md5').update(bytes).digest();
const offsetOf = (key) => (digest(key).readUInt32LE() % SLOTS) * SLOT_BYTES;

/** A slot is a digest and an entry as JSON. A new key evicts the one that was in its slot. */
function set(table, key, value) {
  const json = Buffer.from(JSON.stringify({ key, value }));
  const entry = Buffer.alloc(SLOT_BYTES - DIGEST_BYTES, ' ');
  entry.set(json);
  table.set(Buffer.concat([digest(entry), entry]), offsetOf(key));
}

async function get(conn, remote, key) {
  const slot = await conn.read(remote, { offset: offsetOf(key), length: SLOT_BYTES });
  const entry = slot.subarray(DIGEST_BYTES);
  // A read that races a write can tear. That, like an empty slot, counts as a miss.
  if (!digest(entry).equals(slot.subarray(0, DIGEST_BYTES))) return undefined;
  const found = JSON.parse(entry);
  return found.key === key ? found.value : undefined;
}

async function primary() {
  const table = alloc(SLOTS * SLOT_BYTES);
  for (let id = 0; id < KEYS; id++) set(table, `user:${id}`, { name: `User ${id}` });

  const listener = await listen({ path: join(tmpdir(), `cache-${process.pid}.sock`) });
  for (let count = 0; count < WORKERS; count++) cluster.fork({ CACHE_PATH: listener.address().path });
  for (let count = 0; count < WORKERS; count++) {
    const conn = await listener.accept();
    // The exposure ends with the connection.
    await conn.send(JSON.stringify(conn.expose(table, Access.REMOTE_READ).remote()));
  }
  await listener.close();
}

async function worker() {
  const conn = await connect({ path: process.env.CACHE_PATH });
  const remote = JSON.parse(await conn.recv());
  let hits = 0;
  for (let id = 0; id < 2 * KEYS; id++) if (await get(conn, remote, `user:${id}`)) hits++;
  const { name } = await get(conn, remote, 'user:7');
  console.log(`worker ${cluster.worker.id}: ${hits} hits in ${2 * KEYS} lookups; user:7 is ${name}`);
  await conn.close();
  cluster.worker.disconnect();
}

await (cluster.isPrimary ? primary() : worker());
