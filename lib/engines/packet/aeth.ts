// The syndrome byte of the ACK extended header (PK-3).

import { WcStatus } from '../../base/constants.js';

export const Syndrome = {
  KIND: 0xe0,
  CODE: 0x1f,
  ACK: 0x00,
  RNR_NAK: 0x20,
  NAK: 0x60,
  SEQUENCE_NAK: 0x60,
  NO_CREDIT_COUNT: 0x1f,
} as const;

/** By NAK code, less one: the requester's status, and what it can say of the cause. */
export const FATAL_NAKS = [
  {
    status: WcStatus.REM_INV_REQ_ERR,
    meaning:
      'invalid request: it is longer than the receive, misaligned, beyond max_dest_rd_atomic, not allowed by ' +
      'qp_access_flags, or sent with another path MTU',
  },
  {
    status: WcStatus.REM_ACCESS_ERR,
    meaning: 'remote access error: the key, its rights or the range is wrong',
  },
  {
    status: WcStatus.REM_OP_ERR,
    meaning: 'remote operation error: its receive names memory that it cannot write',
  },
];

/** Undefined for a fault that is answered by silence. */
export function nakFor(status: WcStatus): number | undefined {
  const index = FATAL_NAKS.findIndex((nak) => nak.status === status);
  return index < 0 ? undefined : Syndrome.NAK + 1 + index;
}

/** PK-7: 0, 1, and from there on the powers of two and the numbers halfway between them. */
export function creditsOf(code: number): number {
  return code < 2 ? code : (2 + (code & 1)) << ((code >> 1) - 1);
}

export function creditCode(receives: number): number {
  if (receives < 2) return receives;
  const log = 31 - Math.clz32(receives);
  return Math.min(30, 2 * log + ((receives >> (log - 1)) & 1));
}

/** How far PSN `a` is ahead of `b`, on 24 bits (PK-1). */
export function psnDistance(a: number, b: number): number {
  return ((a - b) << 8) >> 8;
}
