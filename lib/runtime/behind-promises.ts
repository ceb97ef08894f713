const RESOLVED = Promise.resolve();

/** Gives a function that has `callback` run once every promise that is ready by then has been followed to its end. */
export function behindPromises(callback: () => void): () => void {
  const queueTick = (): void => process.nextTick(callback);
  return () => void RESOLVED.then(queueTick);
}
