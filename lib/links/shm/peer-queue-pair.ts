// The words by which a queue pair's owner shows its state. They open the shared receive ring.

import { QpState } from '../../base/constants.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import type { ReceiveRing } from '../../core/queues/receive-ring.js';
import type { Responder } from '../../core/rules/responder.js';
import { loadAcquire, storeRelease } from '../../base/shared-words.js';

const enum QpWord {
  REVISION,
  OPEN,
  STATE,
  ACCESS,
  PKEY,
  PEER_QPN,
  MAX_DEST_RD_ATOMIC,
  MIN_RNR_TIMER,
  MTU_BYTES,
}

/** With `open` false, requests have to come as packets. */
export function showState(words: Int32Array, qp: QueuePair, open: boolean): void {
  words[QpWord.STATE] = qp.state;
  words[QpWord.ACCESS] = qp.access;
  words[QpWord.PKEY] = qp.pkey;
  words[QpWord.PEER_QPN] = qp.peerQpn;
  words[QpWord.MAX_DEST_RD_ATOMIC] = qp.maxDestRdAtomic;
  words[QpWord.MIN_RNR_TIMER] = qp.minRnrTimer;
  words[QpWord.MTU_BYTES] = qp.mtuBytes;
  // The owner has to see the first request itself, to raise COMM_EST.
  showOpen(words, open && (qp.state !== QpState.RTR || qp.established));
}

export function showOpen(words: Int32Array, open: boolean): void {
  storeRelease(words, QpWord.OPEN, open ? 1 : 0);
  storeRelease(words, QpWord.REVISION, words[QpWord.REVISION] + 1);
}

/** A queue pair in another thread or process, as its owner last showed it. */
export class PeerQueuePair {
  open = false;
  /** The owner has withdrawn it. */
  gone = false;
  private revision = 0;

  constructor(
    readonly responder: Responder,
    readonly ring: ReceiveRing,
    /** Undefined if it has an SRQ. */
    readonly receives: ReceiveRing | undefined,
  ) {}

  get shownRevision(): number {
    return loadAcquire(this.ring.words, QpWord.REVISION);
  }

  /** Returns the revision that it has read. */
  refresh(): number {
    const { responder } = this;
    const { words } = this.ring;
    const revision = this.shownRevision;
    if (revision === this.revision) return revision;
    this.revision = revision;
    this.open = loadAcquire(words, QpWord.OPEN) === 1;
    // oxlint-disable-next-line typescript/no-unsafe-enum-assignment -- it is only ever compared
    responder.state = words[QpWord.STATE];
    responder.access = words[QpWord.ACCESS];
    responder.pkey = words[QpWord.PKEY];
    responder.peerQpn = words[QpWord.PEER_QPN];
    responder.maxDestRdAtomic = words[QpWord.MAX_DEST_RD_ATOMIC];
    responder.minRnrTimer = words[QpWord.MIN_RNR_TIMER] & 31;
    responder.mtuBytes = words[QpWord.MTU_BYTES];
    return revision;
  }
}
