import { MigState, WcStatus } from '../../base/constants.js';
import type { QueuePair } from '../queues/queue-pair.js';

/** The `rnr_retry` that sets no limit. */
export const FOR_EVER = 7;
export const ACK_TIMEOUT_UNIT_US = 4.096;

/** RT-5: code 0 is the longest; from code 2 on, each second code doubles. */
export function rnrDelayUs(code: number): number {
  if (code <= 1) return code === 0 ? 655_360 : 10;
  return (code % 2 === 0 ? 10 : 15) * 2 ** (code >> 1);
}

/** Code 0 means never (RT-1). */
export function ackTimeoutUs(code: number): number {
  return code === 0 ? Infinity : ACK_TIMEOUT_UNIT_US * 2 ** code;
}

/** Counts an RC requester's retries, and fails its oldest request when they run out. */
export class Retries {
  private used = 0;
  private rnrUsed = 0;

  constructor(private readonly qp: QueuePair) {}

  /** Progress was made. */
  restore(): void {
    this.used = this.rnrUsed = 0;
  }

  /** RT-2, PM-3. True if the request may be sent again. */
  spend(explain: () => string): boolean {
    const { qp } = this;
    if (this.used++ < qp.retryCount) return true;
    if (qp.migState === MigState.ARMED) {
      this.used = 0;
      qp.migrate();
      return true;
    }
    this.giveUp(`${explain()} (retry_cnt ${qp.retryCount}, timeout ${qp.timeout})`);
    return false;
  }

  /** Fails the oldest request for want of an answer (E-15). */
  giveUp(reason: string): void {
    this.qp.context.counters.retry_exceeded++;
    this.qp.failSend(WcStatus.RETRY_EXC_ERR, reason);
  }

  /** RT-4. True if the request may be sent again after the RNR delay. */
  spendRnr(): boolean {
    const { qp } = this;
    qp.context.counters.rnr_naks_received++;
    this.used = 0; // the peer answered
    if (qp.rnrRetry === FOR_EVER || this.rnrUsed++ < qp.rnrRetry) return true;
    qp.context.counters.rnr_retry_exceeded++;
    qp.failSend(
      WcStatus.RNR_RETRY_EXC_ERR,
      `peer QP ${qp.peerQpn} has no receive posted (rnr_retry ${qp.rnrRetry})`,
    );
    return false;
  }
}
