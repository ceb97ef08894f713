// Routines for a peer whose memory and descriptors a test watches: see ../host/peer.js.
import { fstatSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { alloc, open_device } from 'soft-rdma';
import { collectGarbage } from '../host/inspect.js';
import { ALL_RIGHTS, Side } from '../host/side.js';

export * from '../host/routines.js';

const MiB = 2 ** 20;

/** The segments that this process owns, and the bytes that they hold. */
function owned() {
  const segments = readdirSync('/proc/self/fd').filter((fd) => {
    try {
      return readlinkSync(`/proc/self/fd/${fd}`).includes('memfd:soft-rdma');
    } catch {
      return false; // the listing's own
    }
  });
  const bytes = segments.reduce((sum, fd) => sum + fstatSync(Number(fd)).blocks * 512, 0);
  return { segments: segments.length, bytes };
}

/** The descriptors that wait in a process's sockets. */
export function waitingAt({ pid }) {
  const count = (fd) => /^scm_fds: (\d+)/m.exec(readFileSync(`/proc/${pid}/fdinfo/${fd}`, 'utf8'))?.[1] ?? 0;
  return readdirSync(`/proc/${pid}/fd`).reduce((sum, fd) => sum + Number(count(fd)), 0);
}

/** Leaves the bytes to another ArrayBuffer, in the one way that every version of Node has. */
function moved(bytes) {
  let controller;
  const stream = new ReadableStream({ type: 'bytes', start: (given) => (controller = given) });
  controller.enqueue(bytes);
  return stream;
}

/** Drops most of what it allocates, in one turn of the event loop. */
export async function allocWithoutYielding(_side, bytes, count) {
  const [kept, streams] = [[], []];
  let mostBytes = 0;
  for (let index = 0; index < count; index++) {
    alloc(bytes).fill(1);
    if (index % (count / 8) !== 0) continue;
    kept.push(alloc(5000).fill(2).buffer);
    streams.push(moved(alloc(5000).fill(2)));
    mostBytes = Math.max(mostBytes, owned().bytes);
  }
  for (const stream of streams) kept.push((await stream.getReader().read()).value);
  return { mostBytes, intact: kept.every((held) => Buffer.from(held).equals(Buffer.alloc(5000, 2))) };
}

/** Keeps one buffer for each 64 MiB that it registers and drops. */
export async function keepAFew(side, keptBytes, droppedBytes) {
  const kept = [];
  let zeroed = true;
  while (kept.length < 40) {
    kept.push(alloc(keptBytes).fill(1));
    for (let bytes = 0; bytes < 64 * MiB; bytes += droppedBytes) {
      const buffer = alloc(droppedBytes);
      zeroed &&= buffer[0] === 0 && buffer.at(-1) === 0;
      buffer[0] = buffer[droppedBytes - 1] = 7;
      side.pd.reg_mr(buffer, ALL_RIGHTS).close();
    }
    await collectGarbage();
  }
  return { ...owned(), zeroed, intact: kept.every((buffer) => buffer.every((byte) => byte === 1)) };
}

export function map(side, number, remote) {
  side.view = side.qps.get(number).mapRemote(remote);
}

export function fillView(side, byte) {
  const before = side.view[0];
  side.view.fill(byte);
  return before;
}

export async function addRegions(side, count, bytes) {
  const remotes = Array.from({ length: count }, () => side.addRegion(bytes));
  await setImmediate();
  return remotes;
}

/** Connects to an endpoint from one new device after another. Returns how many could, and why the next not. */
export function dialUntilRefused(_side, endpoint, most) {
  for (let count = 0; count < most; count++) {
    const side = new Side(undefined, open_device());
    try {
      side.createQp().connect(endpoint);
    } catch ({ code }) {
      return { count, code };
    } finally {
      side.close();
    }
  }
  return { count: most };
}
