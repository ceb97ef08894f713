import type { VerbsError } from '../../base/errors.js';

/** What `read` gives once nothing more will come. */
export const ENDED = -1;

/** A stream of bytes under a TCP link: a socket, or TLS on one. No call blocks or runs its owner's code. */
export interface Carrier {
  /** Called when it is worth reading or writing again. */
  onReady: () => void;
  /** Why it has ended, unless the peer closed it or died. */
  readonly failure: VerbsError | undefined;
  /** Some bytes that `write` took are not with the kernel yet, or never will be. */
  readonly holdsBytes: boolean;
  /** `read` has more to give, and `onReady` will not say so. */
  readonly hasUnread: boolean;
  /** Fills `into` from `start` on. Returns how many bytes came, which may be 0, or `ENDED`. */
  read(into: Uint8Array, start: number): number;
  /** Returns how many bytes it took, and keeps no reference to them. Once broken, it discards `Infinity`. */
  write(bytes: Uint8Array, start: number, end: number): number;
  /** Chooses what `onReady` is called for. */
  want(input: boolean, room: boolean): void;
  /** Ends the stream behind the bytes that it took, and lets go of the socket once they have arrived. */
  close(): void;
}

let discarded: Uint8Array | undefined;

/** Reads what is waiting, for nobody. Returns as `read` does. */
export function discardInput(carrier: Carrier): number {
  let count: number;
  do count = carrier.read((discarded ??= new Uint8Array(65_536)), 0);
  while (count > 0 && carrier.hasUnread);
  return count;
}
