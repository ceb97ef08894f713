import { EventType, WcStatus } from '../../base/constants.js';
import type { DropCause } from '../counters.js';

/** How each side learns of a fault that the responder finds. */
export interface Fault {
  /** What the requester's completion says. `RETRY_EXC_ERR` means that no NAK is sent. */
  readonly requester: WcStatus;
  /** What the receive in use says, if there is one. */
  readonly receive: WcStatus;
  /** Raised if there is none. */
  readonly event: EventType;
  /** On UC and UD the message is dropped under this counter; without one it is fatal there too (U-4). */
  readonly drop?: DropCause;
}

const { REM_INV_REQ_ERR, REM_ACCESS_ERR, REM_OP_ERR, RETRY_EXC_ERR } = WcStatus;
const { LOC_LEN_ERR, LOC_PROT_ERR, LOC_ACCESS_ERR, LOC_QP_OP_ERR, MW_BIND_ERR } = WcStatus;
const { QP_ACCESS_ERR, QP_REQ_ERR } = EventType;

function reportedAs(requester: WcStatus, receive: WcStatus, event: EventType, drop?: DropCause): Fault {
  return { requester, receive, event, drop };
}

export const FAULTS = {
  /** The message is longer than its receive (E-6, U-3). */
  tooLong: reportedAs(REM_INV_REQ_ERR, LOC_LEN_ERR, QP_ACCESS_ERR, 'drop_too_long'),
  /** The receive names memory that it cannot write (E-7, U-4). */
  badReceive: reportedAs(REM_OP_ERR, LOC_PROT_ERR, QP_ACCESS_ERR),
  /** The remote key, range or right is wrong (E-8, E-9, U-5). */
  badKey: reportedAs(REM_ACCESS_ERR, LOC_ACCESS_ERR, QP_ACCESS_ERR, 'drop_access'),
  /** `qp_access_flags` lack the operation (E-10, U-5). */
  notAllowed: reportedAs(REM_INV_REQ_ERR, LOC_QP_OP_ERR, QP_REQ_ERR, 'drop_access'),
  /** The opcode is unknown, or out of place in its message (E-10, U-6). */
  badOpcode: reportedAs(REM_INV_REQ_ERR, LOC_QP_OP_ERR, QP_REQ_ERR, 'drop_sequence'),
  /** An atomic is misaligned, or too many reads and atomics are in flight (E-11). */
  badFetch: reportedAs(REM_INV_REQ_ERR, LOC_ACCESS_ERR, QP_ACCESS_ERR),
  /** A packet's size fits neither the MTU nor the declared length (E-12). */
  badSize: reportedAs(REM_INV_REQ_ERR, LOC_LEN_ERR, QP_ACCESS_ERR, 'drop_malformed'),
  /** The key of a `SEND_WITH_INV` cannot be invalidated (E-13). */
  badInvalidate: reportedAs(RETRY_EXC_ERR, MW_BIND_ERR, QP_ACCESS_ERR),
} as const;

/** Why a request cannot go on. With a `fault` the responder found it; otherwise the requester did. */
export class Failure {
  /** The responder reports it through the receive that the request was going to use. */
  usesReceive = false;

  constructor(
    readonly status: WcStatus,
    readonly reason: string,
    readonly fault?: Fault,
  ) {}
}

export function refusal(found: Fault, reason: string): Failure {
  return new Failure(found.requester, reason, found);
}

export const UNREACHABLE = 'memory that is registered, but has since been unmapped or protected';

export const NO_RECEIVE = new Failure(WcStatus.RNR_RETRY_EXC_ERR, 'no receive is posted');

/** The request has to wait until its link has room. */
export const NO_ROOM = new Failure(WcStatus.GENERAL_ERR, 'the link is full');

/** The request needs something that the responder's owner does not share, so it has to travel as packets. */
export const NEEDS_OWNER = new Failure(WcStatus.GENERAL_ERR, "only the responder's owner can run this");
