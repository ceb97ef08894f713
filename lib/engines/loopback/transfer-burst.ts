import { Row, type Burst } from '../../core/queues/burst.js';
import { copies, CopyOp, rows } from '../../core/memory/copy-queue.js';
import { Right } from '../../core/memory/grant.js';
import { OpClass } from '../../core/rules/operations.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import type { ReceiveRing } from '../../core/queues/receive-ring.js';
import { packetsFor } from '../../core/rules/requester.js';
import { checkAllowed, checkFetch, type Responder } from '../../core/rules/responder.js';

/**
 * What `transfer` does, for the first rows of a burst: it copies them, takes their receives and returns how many.
 * It explains no failure: a row that it leaves goes to `transfer` as an ordinary request.
 */
export function transferBurst(
  qp: QueuePair,
  burst: Burst,
  peer: Responder,
  receives: ReceiveRing | undefined,
): number {
  const { op, local, remote, sameBytes } = burst;
  const { context, mtuBytes } = qp;
  const reads = op.opClass === OpClass.READ;
  const sends = op.opClass === OpClass.SEND;
  if (mtuBytes !== peer.mtuBytes || checkAllowed(peer, op) !== undefined) return 0;
  if (reads && checkFetch(peer, op, remote, 0) !== undefined) return 0;
  let { count } = burst;
  if (op.usesReceive) {
    if (receives === undefined) return 0;
    count = sends ? receives.meet(burst) : receives.available(count);
    if (count <= 0) return 0;
  }
  const ours = qp.keys.find(local.key);
  const theirs = peer.keys.find(remote.key);
  if (
    ours === undefined ||
    theirs === undefined ||
    !ours.isPlain ||
    !theirs.isPlain ||
    !ours.permits(local, qp.pd, reads ? Right.SCATTER : Right.GATHER) ||
    !theirs.permits(remote, sends ? peer.receivePd : peer.pd, sends ? Right.SCATTER : op.right | Right.VALID)
  )
    return 0;

  const copyOp = reads ? CopyOp.FETCH_ROWS : sends ? CopyOp.ROWS : CopyOp.ORDERED_ROWS;
  copies.runRows(context.copyPolicy, copyOp, burst, count, ours, theirs);
  if (op.usesReceive) receives?.take(count);
  const packets = sameBytes === 0 ? packetsOfRows(count, mtuBytes) : count * packetsFor(sameBytes, mtuBytes);
  context.counters.loopback_messages += count;
  qp.sendPsn = (qp.sendPsn + packets) | 0;
  return count;
}

function packetsOfRows(count: number, mtuBytes: number): number {
  let packets = 0;
  for (let row = 0; row < count; row++) packets += packetsFor(rows[(row << Row.SHIFT) + Row.BYTES], mtuBytes);
  return packets;
}
