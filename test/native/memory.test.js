import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { fstatSync, openSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { constants } from 'node:os';
import { setImmediate } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { Worker } from 'node:worker_threads';
import { describe, expect, test } from 'vitest';
import { native } from '../../dist/base/native.js';
import { allocated, COPY, KiB, MiB, pinned, queue, ring } from './commands.js';

const { EBADF, EINVAL, EMFILE, ENOENT, ENOMEM } = constants.errno;
const commandsUrl = JSON.stringify(new URL('commands.js', import.meta.url));
const nativeUrl = JSON.stringify(new URL('../../dist/base/native.js', import.meta.url));
const prelude = `import { native } from ${nativeUrl}; import * as commands from ${commandsUrl};`;
const moduleUrl = (source) => new URL(`data:text/javascript,${encodeURIComponent(prelude + source)}`);

setFlagsFromString('--expose-gc');
const gc = runInNewContext('gc');

async function collect() {
  for (let round = 0; round < 3; round++) {
    gc();
    await setImmediate();
  }
}

const openDescriptors = () => readdirSync('/proc/self/fd').length;

function statOf(segment) {
  const fd = native.openSegment(segment);
  const stat = fstatSync(fd);
  native.close(fd);
  return stat;
}

function lives(segment) {
  const fd = native.openSegment(segment);
  if (fd >= 0) native.close(fd);
  return fd >= 0;
}

const residentBytes = (segment) => statOf(segment).blocks * 512;
const isMapped = (inode) =>
  new RegExp(` ${inode} +/memfd:soft-rdma`).test(readFileSync('/proc/self/maps', 'utf8'));

/** Allocates and returns only the place, so that nothing holds the buffer. */
function garbage(bytes, alone) {
  const { bytes: view, slot, segment } = allocated(bytes, alone);
  view.fill(1);
  native.unpin(slot);
  return segment;
}

describe('alloc', () => {
  test.each([0, 1, 65, 4095, 64 * KiB, 16 * MiB + 1])('gives %i zeroed and aligned bytes', (length) => {
    garbage(100, false);
    for (const alone of [false, true]) {
      const { bytes, pageOffset } = allocated(length, alone);
      expect(bytes.length).toBe(length);
      expect(Buffer.compare(bytes, new Uint8Array(length))).toBe(0);
      expect(pageOffset % (length >= 64 * KiB ? 4096 : 64)).toBe(0);
    }
  });

  test('keeps 100,000 small buffers apart in a few descriptors', () => {
    const before = openDescriptors();
    const all = Array.from({ length: 100_000 }, (_, i) => new Int32Array(native.alloc(1000, false)).fill(i));
    expect(openDescriptors() - before).toBeLessThanOrEqual(2);
    expect(all.every((words, i) => words[0] === i && words.at(-1) === i)).toBe(true);
  });

  test('refuses more than the machine has', () => {
    expect(native.alloc(2 ** 50, false)).toBe(-ENOMEM);
  });

  test('reports running out of descriptors, and recovers', () => {
    const source = `${prelude}
      const held = [];
      while (typeof held.at(-1) !== 'number') held.push(native.alloc(64, true));
      native.discard(held[0]);
      console.log(held.at(-1), native.alloc(64, true).byteLength);`;
    const limited = ['--nofile=64', process.execPath, '--input-type=module', '-e', source];
    expect(
      execFileSync('prlimit', limited, { encoding: 'utf8', env: { ...process.env, FORCE_COLOR: '0' } }),
    ).toBe(`${-EMFILE} 64\n`);
  });

  test('pin finds the segment of any view, and none for ordinary memory', () => {
    const whole = allocated(1000);
    expect(pinned(whole.bytes.subarray(100))).toMatchObject({
      segment: whole.segment,
      segmentOffset: whole.segmentOffset + 100,
      pageOffset: (whole.pageOffset + 100) % 4096,
    });
    expect(pinned(new Uint8Array(1000)).segment).toBe(0);
  });
});

describe('collection', () => {
  test('closes and unmaps a segment', async () => {
    const segment = garbage(MiB, true);
    const { ino } = statOf(segment);
    expect(isMapped(ino)).toBe(true);
    await collect();
    expect(lives(segment)).toBe(false);
    expect(native.openSegment(segment)).toBe(-ENOENT);
    expect(isMapped(ino)).toBe(false);
  });

  test('gives back pages of an arena, but not one that a neighbour uses', async () => {
    await collect();
    const kept = Array.from({ length: 8 }, () => {
      garbage(64, false);
      const neighbour = allocated(64);
      neighbour.bytes.fill(9);
      garbage(MiB, false);
      return neighbour;
    });
    const segments = [...new Set(kept.map(({ segment }) => segment))];
    await collect();
    expect(segments.reduce((sum, segment) => sum + residentBytes(segment), 0)).toBeLessThan(2 * MiB);
    expect(kept.every(({ bytes }) => bytes.every((byte) => byte === 9))).toBe(true);
  });

  test.each([
    [32 * MiB, 200],
    [64, 2000],
  ])('keeps up with garbage of %i bytes without being asked', async (bytes, count) => {
    const before = openDescriptors();
    let most = 0;
    for (let i = 0; i < count; i++) {
      native.alloc(bytes, true);
      await setImmediate();
      if (i % 10 === 0) most = Math.max(most, openDescriptors() - before);
    }
    expect(most).toBeLessThan(count / 2);
  });

  test('spares pinned memory whose buffer a byte stream has detached', async () => {
    const { bytes, slot, segment } = allocated(4096, true);
    bytes.fill(5);
    await new ReadableStream({ type: 'bytes', start: (stream) => stream.enqueue(bytes) }).cancel();
    expect(bytes.length).toBe(0);
    await collect();
    const copy = pinned(new Uint8Array(4096));
    queue(COPY, [[slot, 0, 4096]], [[copy.slot, 0, 4096]], 4096);
    expect(ring()).toBe(0);
    expect(copy.bytes.every((byte) => byte === 5)).toBe(true);
    native.unpin(slot);
    expect(lives(segment)).toBe(false);
  });
});

describe('discard', () => {
  test('lets go of a segment at once, and stale views and slots stay safe', () => {
    const { bytes, slot, segment } = allocated(MiB, true);
    const { ino } = statOf(segment);
    native.discard(bytes.fill(1).buffer);
    native.discard(bytes.buffer);
    expect([lives(segment), isMapped(ino), bytes[0]]).toEqual([false, false, 0]);
    queue(COPY, [[slot, 0, MiB / 2]], [[slot, MiB / 2, MiB / 2]], MiB / 2);
    expect(ring()).toBe(0);
    expect(pinned(bytes.fill(2)).segment).toBe(0);
  });

  test('gives back pages of an arena, whose addresses are not used again', () => {
    const first = allocated(MiB);
    const second = allocated(MiB);
    second.bytes.fill(2);
    first.bytes.fill(1);
    const before = residentBytes(first.segment);
    native.discard(first.bytes.buffer);
    expect(before - residentBytes(first.segment)).toBe(MiB);
    first.bytes.fill(3);
    expect(allocated(MiB).bytes.some(Boolean)).toBe(false);
    expect(second.bytes.every((byte) => byte === 2)).toBe(true);
  });
});

describe('import', () => {
  test('shares bytes both ways until unpin, and stale views stay safe', () => {
    const own = allocated(128 * KiB, true);
    const fd = native.openSegment(own.segment);
    const { slot, bytes } = native.importSegment(fd);
    expect(bytes).toBe(128 * KiB);
    expect(() => statSync(`/proc/self/fd/${fd}`)).toThrow(/ENOENT/);
    const view = new Uint8Array(native.viewSegment(slot, 70_000, 9, false));
    own.bytes[70_000] = 1;
    view[1] = 2;
    expect([view[0], own.bytes[70_001]]).toEqual([1, 2]);
    expect(() => native.viewSegment(slot, bytes - 1, 2, false)).toThrow(RangeError);

    native.unpin(slot);
    view[0] = 3;
    expect([own.bytes[70_000], view[1]]).toEqual([1, 0]);
  });

  test('a lasting view outlives unpin and the owner, and holds the memfd until it is collected', async () => {
    const own = allocated(4096, true);
    const { ino } = statOf(own.segment);
    const { slot } = native.importSegment(native.openSegment(own.segment));
    const views = [false, true].map((lasting) => new Uint8Array(native.viewSegment(slot, 100, 9, lasting)));
    native.unpin(slot);
    own.bytes[100] = 1;
    native.discard(own.bytes.buffer);
    expect([views[1][0], isMapped(ino)]).toEqual([1, true]);
    views.length = 1;
    await collect();
    expect([views[0][0], isMapped(ino)]).toEqual([0, false]);
  });

  test('refuses what is no segment, and closes only its own descriptors', () => {
    const [socket] = native.channelPair();
    expect(native.importSegment(socket)).toBe(-EINVAL);
    expect(() => fstatSync(socket)).toThrow(/EBADF/);
    const foreign = openSync(process.execPath);
    expect(native.importSegment(foreign)).toBe(-EBADF);
    expect(fstatSync(foreign).isFile()).toBe(true);
  });

  test('a large copy commits the pages that it covers and no others', () => {
    const source = allocated(MiB);
    const { segment } = allocated(8 * MiB, true);
    const { slot } = native.importSegment(native.openSegment(segment));
    queue(COPY, [[source.slot, 0, 64 * KiB]], [[slot, 0, 64 * KiB]], 64 * KiB);
    expect(ring()).toBe(0);
    const before = residentBytes(segment);
    queue(COPY, [[source.slot, 0, 192 * KiB]], [[slot, MiB, 192 * KiB]], 192 * KiB);
    expect(ring()).toBe(0);
    expect(residentBytes(segment) - before).toBe(192 * KiB);
  });
});

describe('Workers', () => {
  test("write into their parent's segment", async () => {
    const { bytes, segment, segmentOffset } = allocated(64);
    const source = `const { slot } = native.importSegment(native.openSegment(${segment}));
      new Uint8Array(native.viewSegment(slot, ${segmentOffset}, 64, false)).fill(6);
      if (native.enableBarrier()) native.barrier();`;
    await once(new Worker(moduleUrl(source)), 'exit');
    expect(bytes.every((byte) => byte === 6)).toBe(true);
  });

  test('leave pinned bytes intact for a peer that has not yet noticed their end', async () => {
    const source = `import { parentPort } from 'node:worker_threads';
      const { bytes, segment, segmentOffset } = commands.allocated(64 * commands.KiB);
      bytes.fill(7);
      parentPort.postMessage([segment, segmentOffset]);
      setInterval(() => bytes, 1000);`;
    const worker = new Worker(moduleUrl(source));
    const [[segment, offset]] = await once(worker, 'message');
    const { slot } = native.importSegment(native.openSegment(segment));
    const view = new Uint8Array(native.viewSegment(slot, offset, 64 * KiB, false));
    await worker.terminate();
    expect(view.every((byte) => byte === 7)).toBe(true);
    native.unpin(slot);
  });

  test('leave nothing behind when terminated in the middle of large copies', async () => {
    const source = `import { parentPort } from 'node:worker_threads';
      const size = 8 * commands.MiB;
      const [from, to] = [commands.allocated(size, true), commands.allocated(size, true)];
      const policy = commands.createPolicy('cacheless');
      native.openSegment(from.segment);
      parentPort.postMessage([from.segment, to.segment]);
      for (;;) {
        commands.queue(commands.ORDERED, [[from.slot, 0, size]], [[to.slot, 0, size]], size);
        commands.ring(policy);
        native.discard(commands.pinned(new Uint8Array(native.alloc(64, true))).bytes.buffer);
      }`;
    await collect();
    const before = openDescriptors();
    const lifetimes = Array.from({ length: 4 }, async () => {
      const worker = new Worker(moduleUrl(source));
      const [segments] = await once(worker, 'message');
      await worker.terminate();
      return segments;
    });
    const segments = (await Promise.all(lifetimes)).flat();
    expect(segments.filter((segment) => lives(segment))).toEqual([]);
    expect(openDescriptors()).toBeLessThanOrEqual(before);
  });
});

test('the second core does not keep a process alive', () => {
  const source = `${prelude}
    const size = 8 * commands.MiB;
    const { slot } = commands.allocated(2 * size);
    commands.queue(commands.COPY, [[slot, 0, size]], [[slot, size, size]], size);
    process.stdout.write(String(commands.ring()));`;
  expect(execFileSync(process.execPath, ['--input-type=module', '-e', source], { encoding: 'utf8' })).toBe(
    '0',
  );
});
