// A run between two soft-rdma programs. The client picks each size and how long it runs, and both check the data.
import { createHash } from 'node:crypto';
import { Failure } from '../errors.js';
import { type Note, NOTE } from '../records.js';
import type { Session } from './session.js';
import { bounces, type Length, rates, type Row, type Served } from './test.js';

/** Lets the compiler, the copy mode and the congestion window settle. */
const WARM_UP_SECONDS = 0.05;

/** How long UC and UD messages get to arrive after their sender has finished. */
const STRAGGLER_MS = 50;

/** A prime, so that bytes which land a packet or a page away from their place do not match. */
const PATTERN_BYTES = 65_521;

/** The bytes of one round's messages. They differ from the last round's, so stale data cannot pass for fresh. */
class Contents {
  private readonly pattern: Buffer;

  constructor(
    private readonly session: Session,
    private readonly size: number,
    round: number,
  ) {
    const { source, destination } = session.side;
    const outputLength = Math.min(size, PATTERN_BYTES);
    this.pattern = createHash('shake128', { outputLength }).update(String(round)).digest();
    source.subarray(0, size).fill(this.pattern);
    destination.subarray(0, size).fill(0);
    session.side.receives.expect(size);
  }

  /** Whether this side's memory is as `count` messages should have left it. */
  areRight(count: number): boolean {
    const { test, exchange, side } = this.session;
    if (test.operation === 'atomic') {
      // The client holds the value from before the last addition.
      return side.destination.readBigUInt64LE() === BigInt(exchange.isClient ? count - 1 : count);
    }
    if (!bounces(test) && exchange.isClient !== (test.operation === 'read')) return true;
    const length = bounces(test) && test.operation === 'write' ? this.size - 1 : this.size;
    const landed = side.destination.subarray(0, length);
    for (let offset = 0; offset < length; offset += PATTERN_BYTES) {
      const piece = landed.subarray(offset, offset + PATTERN_BYTES);
      if (!piece.equals(this.pattern.subarray(0, piece.length))) return false;
    }
    return true;
  }
}

function wrongData(size: number): Failure {
  return new Failure(`what arrived differs from what was sent, with messages of ${size} bytes`);
}

function outOfTurn({ word, count }: Note): Failure {
  return new Failure(`the peer sent '${word} ${count}' out of turn`);
}

export class Client {
  private round = 0;

  constructor(readonly session: Session) {}

  /** Warms up, then measures one size, of at most the session's `maxSize`. */
  async measure(size: number, length: Length): Promise<Row> {
    await this.runRound('warm', size, { seconds: Math.min(WARM_UP_SECONDS, length.seconds ?? Infinity) });
    return this.runRound('run', size, length);
  }

  async finish(): Promise<void> {
    await this.session.exchange.swap(NOTE, { word: 'end', count: 0 });
  }

  private async runRound(word: 'warm' | 'run', size: number, length: Length): Promise<Row> {
    const { exchange } = this.session;
    const contents = new Contents(this.session, size, this.round++);
    await exchange.swap(NOTE, { word, count: size });
    const row = await this.session.measure(size, length);
    const verdict = await exchange.swap(NOTE, { word: 'sent', count: row.iterations });
    if (verdict.word !== 'right' || !contents.areRight(row.iterations)) throw wrongData(size);
    return { ...row, ...rates(size, verdict.count, row.seconds), lost: row.iterations - verdict.count };
  }
}

/** Serves a `Client` until it finishes. */
export async function serve(session: Session, onServed?: (served: Served) => void): Promise<void> {
  const { exchange, test } = session;
  for (let round = 0; ; round++) {
    const start = await exchange.read(NOTE);
    if (start.word === 'end') return exchange.write(NOTE, start);
    const size = start.count;
    if (!['warm', 'run'].includes(start.word) || size < 1 || size > session.maxSize) throw outOfTurn(start);
    const contents = new Contents(session, size, round);
    const loop = session.responder(size);
    exchange.write(NOTE, start);
    await session.serve(loop);

    const sent = await exchange.read(NOTE);
    if (sent.word !== 'sent') throw outOfTurn(sent);
    const isReliable = (test.qpType ?? 'RC') === 'RC';
    if (!isReliable && loop.count < sent.count) {
      const end = performance.now() + STRAGGLER_MS;
      await session.serve(loop, () => performance.now() > end);
    }
    const iterations = test.operation === 'send' ? loop.count : sent.count;
    const isRight = contents.areRight(iterations) && (!isReliable || iterations === sent.count);
    exchange.write(NOTE, { word: isRight ? 'right' : 'wrong', count: iterations });
    if (!isRight) throw wrongData(size);
    if (start.word === 'run') onServed?.({ size, iterations });
  }
}
