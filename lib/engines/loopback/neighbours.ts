import type { Context } from '../../core/context.js';
import type { Gid } from '../../base/gid.js';

/** The open devices of this thread, by one word of their same-host GID: it is random, and no two share it. */
const devices = new Map<number, Context>();

/** Told when the device that it talks to closes. */
export interface Watcher {
  onNeighbourLost(): void;
}

const watchers = new WeakMap<Context, Set<Watcher>>();

export function watchersOf(context: Context): Set<Watcher> | undefined {
  return watchers.get(context);
}

export function addNeighbour(context: Context): void {
  devices.set(context.hostGid.word3, context);
  watchers.set(context, new Set());
}

export function removeNeighbour(context: Context): void {
  if (devices.get(context.hostGid.word3) === context) devices.delete(context.hostGid.word3);
  for (const watcher of watchers.get(context) ?? []) watcher.onNeighbourLost();
}

export function isTaken(gid: Gid): boolean {
  return devices.has(gid.word3);
}

export function findNeighbour(gid: Gid): Context | undefined {
  const context = devices.get(gid.word3);
  return context?.hostGid.equals(gid) ? context : undefined;
}

export function neighbours(): Iterable<Context> {
  return devices.values();
}
