// Reads the requests that send nothing (OP-7). Each becomes a step that the engine runs in its turn.

import { Access, MwType, WrOpcode } from '../../base/constants.js';
import { badArgument, invalid } from '../../base/errors.js';
import { LIMITS } from '../../base/limits.js';
import type { QueuePair } from '../../core/queues/queue-pair.js';
import { bind, fastRegister, invalidate, type Binding } from '../../core/rules/rebinding.js';
import {
  accessFlags,
  address,
  bytes,
  flags,
  integer,
  iovaOf,
  isArray,
  word,
  type Unchecked,
} from '../arguments.js';
import { sibling, type Lifetime } from '../lifetime.js';
import { Mr } from '../mr.js';
import { Mw } from '../mw.js';
import type { FastRegistration, MwBind } from '../work-requests.js';

type Step = () => string | undefined;
type Fields = Unchecked<MwBind & FastRegistration & Record<'mw' | 'rkey' | 'invalidate_rkey', unknown>> & {
  [TYPE_1_BIND]?: Step;
};

const WINDOW_ACCESS = Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC | Access.ZERO_BASED;

/** The key under which `bind_mw` hands its request's step to the send queue. Users cannot spell it. */
export const TYPE_1_BIND = Symbol('type 1 bind');

export function readBinding(wr: Fields, user: Lifetime, tag: number): Binding {
  const { mr, addr, length: givenLength, mw_access_flags: access } = wr;
  const length = address('length', givenLength);
  const region = length === 0 && mr === undefined ? undefined : sibling<Mr>('mr', mr, Mr, user);
  return {
    region: region?.grant,
    addr: address('addr', addr ?? region?.addr ?? 0),
    length,
    // LOCAL_WRITE means nothing on a window, and hardware ignores it too.
    access:
      flags(
        'mw_access_flags',
        access ?? 0,
        WINDOW_ACCESS | Access.LOCAL_WRITE,
        'the remote Access bits and ZERO_BASED',
      ) & WINDOW_ACCESS,
    tag,
  };
}

function readBindMw(wr: Fields, qp: QueuePair, user: Lifetime): Step {
  const type1 = wr[TYPE_1_BIND];
  if (type1 !== undefined) return type1;
  const mw = sibling('mw', wr.mw, Mw, user);
  if (mw.type !== MwType.TYPE_2) throw invalid('mw is of type 1, which qp.bind_mw binds');
  const binding = readBinding(wr, user, word('rkey', wr.rkey));
  return () => bind(qp, mw.grant, binding);
}

function readRegMr(wr: Fields, qp: QueuePair, user: Lifetime): Step {
  const mr = sibling<Mr>('mr', wr.mr, Mr, user);
  const { segments: given } = wr;
  const most = mr.maxSegments || LIMITS.max_fast_reg_segments;
  const count = isArray(given) ? given.length : Infinity;
  if (!isArray(given) || count > most)
    throw badArgument('segments', given, `an array of up to ${most} buffers`);
  const segments = Array.from({ length: count }, (_, index) => bytes(`segments[${index}]`, given[index]));
  const access = accessFlags('access', wr.access);
  const length = segments.reduce((sum, segment) => sum + segment.length, 0);
  integer("the segments' total length", length, 0, LIMITS.max_mr_size);
  const registration = {
    segments: segments.filter((segment) => segment.length > 0),
    iova: iovaOf(wr.iova, access, length) ?? mr.addr,
    access,
    tag: word('key', wr.key),
  };
  return () => fastRegister(qp, mr.grant, registration);
}

export function readLocalRequest(opcode: WrOpcode, wr: Fields, qp: QueuePair, user: Lifetime): Step {
  if (opcode === WrOpcode.BIND_MW) return readBindMw(wr, qp, user);
  if (opcode === WrOpcode.REG_MR) return readRegMr(wr, qp, user);
  const key = word('invalidate_rkey', wr.invalidate_rkey);
  return () => invalidate(qp, key);
}
