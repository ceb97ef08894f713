import { QpType } from '../base/constants.js';
import { invalid } from '../base/errors.js';
import { LIMITS } from '../base/limits.js';
import { fields, flag, integer, oneOf } from './arguments.js';
import type { QpCap } from './attributes.js';
import { Cq } from './cq.js';
import { sibling, type Lifetime } from './lifetime.js';
import { Srq } from './srq.js';

/** What `create_qp` takes. */
export interface QpInitAttr {
  /** RC, UC or UD. */
  qp_type: QpType;
  /** Where its sends complete. */
  send_cq: Cq<unknown>;
  /** Where its receives complete. It may be `send_cq`. */
  recv_cq: Cq<unknown>;
  /** On RC and UD, a queue to take receives from in place of its own. */
  srq?: Srq;
  /** Its capacities. Any that is left out gets a default. */
  cap?: Partial<QpCap>;
  /** Gives every send a completion, whatever its flags. */
  sq_sig_all?: boolean;
}

export interface CheckedQpInit {
  type: QpType;
  sendCq: Cq<unknown>;
  recvCq: Cq<unknown>;
  srq: Srq | undefined;
  cap: QpCap;
  signalAll: boolean;
}

/** Checks what `create_qp` was given, and fills in the defaults (QP-3, SR-1). */
export function readQpInit(init: unknown, pd: Lifetime): CheckedQpInit {
  const given = fields('init', init, ['qp_type', 'send_cq', 'recv_cq', 'srq', 'cap', 'sq_sig_all']);
  const cap = fields('cap', given.cap ?? {}, [
    'max_send_wr',
    'max_recv_wr',
    'max_send_sge',
    'max_recv_sge',
    'max_inline_data',
  ]);
  const type = oneOf(
    'qp_type',
    given.qp_type,
    [QpType.RC, QpType.UC, QpType.UD],
    'QpType.RC, QpType.UC, QpType.UD',
  );
  const srq = given.srq === undefined ? undefined : sibling('srq', given.srq, Srq, pd);
  if (srq !== undefined && type === QpType.UC) throw invalid('a UC queue pair cannot use an srq');
  const size = (name: keyof QpCap, fallback: number, most: number): number =>
    integer(`cap.${name}`, cap[name] ?? fallback, 0, most);
  return {
    type,
    sendCq: sibling<Cq<unknown>>('send_cq', given.send_cq, Cq, pd),
    recvCq: sibling<Cq<unknown>>('recv_cq', given.recv_cq, Cq, pd),
    srq,
    cap: {
      max_send_wr: size('max_send_wr', 128, LIMITS.max_qp_wr),
      max_recv_wr: srq ? 0 : size('max_recv_wr', 128, LIMITS.max_qp_wr),
      max_send_sge: size('max_send_sge', 4, LIMITS.max_sge),
      max_recv_sge: srq ? 0 : size('max_recv_sge', 4, LIMITS.max_sge),
      max_inline_data: size('max_inline_data', 256, LIMITS.max_inline_data),
    },
    signalAll: flag('sq_sig_all', given.sq_sig_all ?? false),
  };
}
