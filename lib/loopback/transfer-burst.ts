import type { Burst } from '../core/burst.js';
import { copies, CopyOp } from '../core/copy-queue.js';
import { Right, type Grant } from '../core/grant.js';
import type { KeyTable } from '../core/keys.js';
import { Motion } from '../core/operations.js';
import type { QueuePair } from '../core/queue-pair.js';
import type { Range } from '../core/range.js';
import type { ReceiveRing } from '../core/receive-ring.js';
import { checkAllowed, checkFetch, type Responder } from '../core/responder.js';

/** A grant that permits the range, and is one piece of memory that any queue pair may use. */
function plainGrant(keys: KeyTable, range: Range, pd: number, rights: number): Grant | undefined {
  const grant = keys.find(range.key);
  const plain = grant !== undefined && grant.boundBy === undefined && grant.memory.next === undefined;
  return plain && grant.permits(range, pd, rights) ? grant : undefined;
}

/**
 * What `transfer` does, for the first rows of a burst. Returns how many it has queued. It explains no failure: a row
 * that it leaves goes to `transfer` as an ordinary request.
 */
export function transferBurst(
  qp: QueuePair,
  burst: Burst,
  peer: Responder,
  receives: ReceiveRing | undefined,
): number {
  const { op, local, remote } = burst;
  const reads = op.motion === Motion.READ;
  const sends = op.motion === Motion.SEND;
  if (qp.mtuBytes !== peer.mtuBytes || checkAllowed(peer, op) !== undefined) return 0;
  if (reads && checkFetch(peer, op, remote, 0) !== undefined) return 0;
  const count = sends ? (receives?.meet(burst) ?? 0) : burst.count;
  if (count === 0) return 0;
  const ours = plainGrant(qp.keys, local, qp.pd, reads ? Right.SCATTER : Right.GATHER);
  const theirs = sends
    ? plainGrant(peer.keys, remote, peer.receivePd, Right.SCATTER)
    : plainGrant(peer.keys, remote, peer.pd, op.right | Right.VALID);
  if (ours === undefined || theirs === undefined) return 0;

  copies.begin();
  ours.append(local, 0, local.length);
  theirs.append(remote, 0, remote.length);
  copies.commitRows(
    reads ? CopyOp.FETCH_ROWS : sends ? CopyOp.ROWS : CopyOp.ORDERED_ROWS,
    count,
    local.addr | 0,
    remote.addr | 0,
  );
  qp.context.counters.loopback_messages += count;
  qp.sendPsn = (qp.sendPsn + count) | 0; // no row is longer than a packet
  return count;
}
