// Memory and descriptors come back, whatever the caller and its peers do.
import { closeSync, fstatSync, openSync, readdirSync, readlinkSync } from 'node:fs';
import { describe, expect, onTestFinished, test } from 'vitest';
import { native } from '../../dist/base/native.js';
import { Channel, closeAttached } from '../../dist/links/channel.js';
import { Announcer } from '../../dist/links/shm/announcer.js';
import { testPeer, testSide } from '../host/fixtures.js';
import { resume, segmentsOf, stop, until } from '../host/inspect.js';
import { connectSides, ulimit } from '../host/peer.js';
import { writeAndReadBack } from '../host/routines.js';
import { allocated, KiB, MiB } from '../native/commands.js';
import { waitingAt } from './holdings.js';

const [QUEUE_PAIR, QUEUE_PAIR_GONE] = [4, 5];
const routines = new URL('holdings.js', import.meta.url);
const peer = (options) => testPeer('process', { routines, ...options });
const isMapped = (process, bytes) => segmentsOf(process).some((size) => size >= bytes && size < bytes + MiB);

/** A descriptor of our own for the large segment of a process that we started, as a stopped peer would hold. */
function holdSegment({ pid }, bytes) {
  const paths = readdirSync(`/proc/${pid}/fd`).map((fd) => `/proc/${pid}/fd/${fd}`);
  const fds = paths.filter((path) => readlinkSync(path).includes('memfd:soft')).map((path) => openSync(path));
  onTestFinished(() => fds.forEach((fd) => closeSync(fd)));
  return fds.find((fd) => Math.floor(fstatSync(fd).size / MiB) === bytes / MiB);
}

describe('alloc', () => {
  test.each([
    [64 * KiB, 12_000],
    [32 * MiB, 24],
  ])(
    'frees buffers of %i bytes in a loop that never yields, but none that lives on',
    async (bytes, count) => {
      const { mostBytes, intact } = await peer().allocWithoutYielding(bytes, count);
      expect(mostBytes).toBeLessThan((bytes * count) / 3);
      expect(intact).toBe(true);
    },
  );

  test.each([
    [64, 8 * MiB],
    [300 * KiB, 4 * MiB],
  ])('survivors of %i bytes among dropped buffers of %i hold a few segments', async (kept, dropped) => {
    const outcome = await peer().keepAFew(kept, dropped);
    expect(outcome).toMatchObject({ zeroed: true, intact: true });
    expect(outcome.segments).toBeLessThanOrEqual(3);
  });

  test.each([100, 64 * KiB])('never gives out %i bytes again that a peer has mapped', async (bytes) => {
    const [owner, mapper] = [peer(), peer()];
    const [number] = await connectSides(mapper, owner);
    const [, remote] = await owner.addRegions(2, bytes);
    await mapper.map(number, remote);
    await owner.closeRegion(remote);
    await owner.collectGarbage();
    const later = await owner.addRegions(4, bytes);
    await mapper.fillView(9);
    for (const region of later) expect(await owner.text(region)).toBe('\0'.repeat(bytes));
  });
});

describe('a large allocation that is freed', () => {
  const bytes = 21 * MiB;

  test('gives its pages back while a stopped peer has it, and its addresses when the peer runs', async () => {
    const [owner, writer] = [peer(), peer()];
    const [number] = await connectSides(writer, owner);
    const remote = await owner.addRegion(bytes);
    await writer.writeAndReadBack(number, remote, 1);
    const segment = holdSegment(owner, bytes);
    expect(fstatSync(segment).blocks * 512).toBeGreaterThanOrEqual(bytes);
    await stop(writer);
    await owner.closeRegion(remote);
    await owner.collectGarbage();
    expect(fstatSync(segment).blocks * 512).toBeLessThan(MiB);
    expect(isMapped(writer, bytes)).toBe(true);
    resume(writer);
    await until(() => !isMapped(writer, bytes));
  });

  test('keeps its bytes for a peer that has mapped them', async () => {
    const [owner, mapper] = [peer(), peer()];
    const [number] = await connectSides(mapper, owner);
    const remote = await owner.addRegion(bytes);
    await mapper.map(number, remote);
    await mapper.fillView(9);
    await owner.closeRegion(remote);
    await owner.collectGarbage();
    expect(isMapped(owner, bytes)).toBe(false);
    expect(await mapper.fillView(0)).toBe(9);
  });
});

describe('a stopped peer', () => {
  const LIMIT = 256;
  const limited = { prefix: ulimit(`-n ${LIMIT}`) };

  test('holds up only a share of the descriptors, and gets the rest when it runs', async () => {
    const [side, owner, sleeper] = [testSide(), peer(limited), peer()];
    const [number] = await connectSides(sleeper, owner);
    await stop(sleeper);
    const remotes = await owner.addRegions(60, 17 * MiB);
    expect(waitingAt(sleeper)).toBeLessThanOrEqual(LIMIT / 32);

    const [ours] = await connectSides(side, owner);
    expect(await writeAndReadBack(side, ours, remotes.at(-1), 17)).toBe(1);
    resume(sleeper);
    await until(() => segmentsOf(sleeper).filter((size) => Math.floor(size / MiB) === 17).length === 60);
    await stop(owner);
    expect(await sleeper.writeAndReadBack(number, remotes.at(-1), 17)).toBe(1);
  });

  test('is not dialled without end, and is dialled again when it runs', async () => {
    const [caller, sleeper] = [peer(limited), peer()];
    const endpoint = await sleeper.addQp();
    await stop(sleeper);
    const { count, code } = await caller.dialUntilRefused(endpoint, 100);
    expect(code).toBe('EAGAIN');
    expect(count).toBeLessThanOrEqual(LIMIT / 32);
    resume(sleeper);
    await until(async () => (await caller.dialUntilRefused(endpoint, 1)).count === 1);
  });

  test('is not told of queue pairs and segments that came and went while its socket was full', () => {
    const [ours, theirs] = Channel.pair();
    const announcer = new Announcer(ours, new Int32Array(1024));
    onTestFinished(() => [announcer, ours, theirs].forEach((part) => part.close()));
    while (ours.send(new Uint8Array(4096)) === 0);
    for (let qpn = 1; qpn <= 1000; qpn++) {
      const { bytes, slot, segment } = allocated(64, true);
      announcer.offerSegment(segment);
      announcer.send([QUEUE_PAIR, qpn]);
      announcer.send([QUEUE_PAIR_GONE, qpn]);
      native.unpin(slot);
      native.discard(bytes.buffer);
    }
    let heard = 0;
    theirs.onMessage = (bytes, fd) => {
      closeAttached(fd);
      if (bytes.length < 4096) heard++;
    };
    theirs.read();
    announcer.send([QUEUE_PAIR, 1]);
    theirs.read();
    // That one, and the last segment, whose end it has yet to hear of.
    expect(heard).toBeLessThanOrEqual(2);
    expect(heard).toBeGreaterThan(0);
  });
});
