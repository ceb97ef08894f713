import { closeSync, constants, fstatSync, lstatSync, openSync, readdirSync, readlinkSync } from 'node:fs';
import { descriptorOrThrow } from '../../base/errors.js';
import { native } from '../../base/native.js';
import { Failure } from '../errors.js';

const { O_WRONLY, O_CREAT, O_TRUNC, O_NONBLOCK, O_NOCTTY } = constants;

/** What each of a process's descriptors leads to. */
function descriptorsOf(pid: number | 'self'): Map<number, string> {
  const targets = new Map<number, string>();
  const folder = `/proc/${pid}/fd`;
  try {
    for (const name of readdirSync(folder)) {
      try {
        targets.set(Number(name), readlinkSync(`${folder}/${name}`));
      } catch {
        // Closed since, as the listing's own is.
      }
    }
  } catch {
    // Another user's process.
  }
  return targets;
}

/**
 * The `stdio` that passes on all that we inherited. Node marks those descriptors close-on-exec as it starts, so they
 * have to be told from its own: event descriptors, and pipes of which it has both ends and our parent neither.
 */
export function inheritedStdio(): (number | 'ignore')[] {
  const ours = descriptorsOf('self');
  const targets = [...ours.values()];
  const parent = descriptorsOf(process.ppid);
  const parents = new Set(parent.values());
  const isNodes = (fd: number, target: string): boolean =>
    // libuv keeps one spare, above the numbers that a shell's redirections use.
    (target === '/dev/null' && fd > 9 && parent.get(fd) !== target) ||
    /^(anon_inode:|\/memfd:soft-rdma)/.test(target) ||
    (target.startsWith('pipe:') && !parents.has(target) && holdsBothEnds(target));
  // A link's mode shows whether its descriptor reads or writes.
  const holdsBothEnds = (pipe: string): boolean => {
    const ends = [...ours.keys()].filter((_, index) => targets[index] === pipe);
    return new Set(ends.map((fd) => lstatSync(`/proc/self/fd/${fd}`).mode)).size > 1;
  };
  const passed = new Set([...ours].flatMap(([fd, target]) => (fd < 3 || !isNodes(fd, target) ? [fd] : [])));
  return Array.from({ length: Math.max(2, ...passed) + 1 }, (_, fd) => (passed.has(fd) ? fd : 'ignore'));
}

/** Opened here, with this run's umask and rights. The device writes it, and must never wait for a reader. */
export function openCapture(file: string): number {
  const refusal = `cannot write the capture ${JSON.stringify(file)}`;
  const irregular = `${refusal}: it must be a regular file, since a pipe or device could hold up your other runs`;
  let fd: number;
  try {
    fd = openSync(file, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_NOCTTY);
  } catch (error) {
    const { code, message }: NodeJS.ErrnoException = error instanceof Error ? error : new Error();
    throw new Failure(code === 'ENXIO' ? irregular : `${refusal}: ${message}`);
  }
  try {
    if (!fstatSync(fd).isFile()) throw new Failure(irregular);
    return descriptorOrThrow(native.adoptCopy(fd), 'open the capture');
  } finally {
    closeSync(fd);
  }
}
