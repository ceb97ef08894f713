import { Access } from '../base/constants.js';
import { invalid, orThrow } from '../base/errors.js';
import { Right, type Grant } from '../core/memory/grant.js';
import { native } from '../base/native.js';
import type { QueuePair } from '../core/queues/queue-pair.js';
import { Range } from '../core/memory/range.js';
import { DirectEngine } from '../engines/direct/direct-engine.js';
import { findNeighbour } from '../engines/loopback/neighbours.js';
import { address, word } from './arguments.js';
import type { RemoteMemory } from './memory-types.js';

const RIGHTS = Access.REMOTE_READ | Access.REMOTE_WRITE | Right.VALID;
const NOT_SHARED = 'only live alloc memory of a peer on this host can be mapped';

function findSharedRegion(qp: QueuePair, key: number): Grant | undefined {
  if (qp.engine instanceof DirectEngine) return qp.engine.findRegion(key);
  const peer = qp.path && findNeighbour(qp.path.dgid)?.queuePairs.get(qp.peerQpn);
  const grant = peer?.keys.find(key);
  return grant?.pd === peer?.pd && grant?.kind === 'region' && grant.memory.segment !== 0 ? grant : undefined;
}

/** The very bytes of a peer's `alloc` memory. A mapping cannot be read-only or be taken back, so it needs both rights. */
export function mapRemote(qp: QueuePair, { addr, length, rkey }: RemoteMemory): Buffer {
  const range = new Range();
  range.addr = address('addr', addr);
  range.length = address('length', length);
  range.key = word('rkey', rkey);
  const grant = findSharedRegion(qp, range.key);
  if (grant === undefined) throw invalid(NOT_SHARED);
  if (!grant.permits(range, grant.pd, RIGHTS)) {
    const lacks = (grant.rights & RIGHTS) !== RIGHTS;
    throw invalid(
      lacks
        ? 'mapping needs both REMOTE_READ and REMOTE_WRITE'
        : grant.explain(range, grant.pd, RIGHTS, 'mapping'),
    );
  }
  const { bytes, slot } = grant.memory;
  const offset = range.addr - grant.start + grant.offset;
  if (!(qp.engine instanceof DirectEngine))
    return Buffer.from(bytes.buffer, bytes.byteOffset + offset, range.length);
  const view = orThrow(native.viewSegment(slot, offset, range.length, true), "map the peer's memory");
  // The owner reuses the place unless it has seen our view, which it will if the key still holds now.
  if (findSharedRegion(qp, range.key) === undefined) throw invalid(NOT_SHARED);
  return Buffer.from(view);
}
