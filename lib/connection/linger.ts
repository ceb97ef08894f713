import { VerbsError } from '../base/errors.js';
import { Alarm } from '../runtime/alarm.js';
import type { Inbox } from './messages/inbox.js';
import type { Outbox } from './messages/outbox.js';

const TICK_US = 250_000;
/** How long we wait for the answer of a peer on this host that holds all our messages. */
const TICKS_BEFORE_LEAVING = 6;
const TICKS_BEFORE_GIVING_UP = 40;
const MIN_STEP_BYTES = 1 << 20;
const MAX_BUFFERED_BYTES = 256 << 20;

/** What a `Linger` needs of its session. */
export interface Closer {
  readonly inbox: Inbox;
  readonly outbox: Outbox;
  /** The peer holds our CLOSE, and so all before it. */
  readonly closeArrived: boolean;
  progress(): void;
  finish(): void;
  fail(error: unknown): void;
}

/** Sees to it that a close ends, though the caller does not receive or the peer does not run. */
export class Linger {
  private readonly timer: Alarm;
  private activity = '';
  private stalledTicks = 0;
  private leaving: 'no' | 'announcing' | 'announced' = 'no';

  constructor(private readonly session: Closer) {
    this.timer = new Alarm(session.outbox.wire.runtime, () => this.tick());
    this.timer.start(TICK_US);
  }

  stop(): void {
    this.timer.stop();
  }

  private tick(): void {
    const { session } = this;
    const { inbox, outbox } = session;
    const mayLeave = this.leaving === 'announced';
    this.timer.start(TICK_US);
    session.progress();
    if (!this.timer.running) return;
    const activity = `${inbox.deliveries} ${inbox.waitingMessages} ${outbox.resolved}`;
    this.stalledTicks = activity === this.activity ? this.stalledTicks + 1 : 0;
    this.activity = activity;
    if (this.stalledTicks === 0) return;
    if (inbox.full) this.makeRoom();
    else if (session.closeArrived && outbox.wire.isLocal && !inbox.midMessage) this.leave(mayLeave);
  }

  /** The peer may wait for room here before it takes our messages, or closes in its turn. */
  private makeRoom(): void {
    const { session } = this;
    const { bufferedBytes } = session.inbox;
    if (bufferedBytes < MAX_BUFFERED_BYTES) {
      session.inbox.highWaterMark = Math.min(4 * bufferedBytes + MIN_STEP_BYTES, MAX_BUFFERED_BYTES);
      session.progress();
    } else if (this.stalledTicks >= TICKS_BEFORE_GIVING_UP) {
      const why = `${bufferedBytes} bytes of messages wait to be received, and the peer has more`;
      session.fail(new VerbsError('ENOBUFS', `cannot close the connection: ${why}`));
    }
  }

  /**
   * The peer is stopped or blocked. A send that it posted before the announcement has arrived by the next tick, and a
   * later one sees the announcement and does not resolve by itself.
   */
  private leave(announced: boolean): void {
    if (announced) this.session.finish();
    else if (this.leaving === 'no' && this.stalledTicks >= TICKS_BEFORE_LEAVING) {
      this.leaving = 'announcing';
      this.session.outbox.announceLeaving().then(
        () => (this.leaving = 'announced'),
        () => {},
      );
    }
  }
}
