// A run with one of perftest's programs. They tell each other neither sizes nor counts, and keep in step only by
// barriers, which each program places differently.
import { Failure, PeerLeft } from '../errors.js';
import { DrivenBounce, type Loop } from '../driven-loops.js';
import { DONE, REPORT_COUNT, REPORT_RATE } from '../records.js';
import type { Session } from './session.js';
import { type Length, type Row, type Served, USE_RUN } from './test.js';

/** In a timed run perftest keeps its own time, and may stop answering just before we stop asking. */
const GRACE_MS = 2000;

const WATCH_MS = 100;
const BOTH_WAYS = `the peer tests both directions (-b); ${USE_RUN}`;

interface Script {
  /** After the one that follows the connecting of the queue pairs. */
  openingBarriers: number;
  barrierBeforeSize: boolean;
  /** Only in a run of all sizes. */
  barrierAfterSize: boolean;
  /** The client hands over its last result. */
  report: boolean;
  /** ib_write_lat's server sends first, and both sides leave without a word. */
  isWriteLatency: boolean;
}

function scriptOf({ test: { operation, latency = false } }: Session, sizes: number[]): Script {
  const isSend = operation === 'send';
  return {
    openingBarriers: latency && !isSend ? 2 : 1,
    barrierBeforeSize: isSend,
    barrierAfterSize: isSend && !latency && sizes.length > 1,
    report: !isSend && !latency,
    isWriteLatency: latency && operation === 'write',
  };
}

function expectedPsn({ side }: Session): number {
  return side.qp.query_qp().rq_psn;
}

/** In a test of bandwidth, a server sends requests only if it was given `-b`. */
function serverSends(session: Session): boolean {
  if (session.test.latency) return false;
  const { rnr_naks_sent, other_naks_sent, drop_no_receive } = session.side.qp.pd.device.counters();
  const hasAccepted = session.test.qpType !== 'UD' && expectedPsn(session) !== session.peerKeys.psn;
  return hasAccepted || rnr_naks_sent + other_naks_sent + drop_no_receive > 0;
}

/** With `-b` perftest trades the same records, but its traffic comes behind the barrier that should end it. */
async function tradeReports(session: Session, row?: Row): Promise<Served> {
  const { exchange, test } = session;
  const psn = expectedPsn(session);
  const size = await exchange.swap(REPORT_COUNT, row?.size ?? 0);
  // On UC the last packets may trail the barrier.
  const mayTrail = test.qpType === 'UC' && psn !== session.peerKeys.psn;
  if (expectedPsn(session) !== psn && !mayTrail) throw new Failure(BOTH_WAYS);
  const iterations = await exchange.swap(REPORT_COUNT, row?.iterations ?? 0);
  const mebibytes = (row?.bytesPerSecond ?? 0) / 2 ** 20;
  const [peak, average, millions] = [0, mebibytes, (row?.messagesPerSecond ?? 0) / 1e6];
  for (const rate of [peak, average, millions]) await exchange.swap(REPORT_RATE, rate);
  return { size, iterations };
}

/** Runs `traffic` for each size between the script's barriers, and gives the report that the peer sent, if any. */
async function follow(
  session: Session,
  script: Script,
  sizes: number[],
  traffic: (size: number) => Promise<Row | void>,
): Promise<Served | undefined> {
  for (let i = 0; i < script.openingBarriers; i++) await session.barrier();
  let last: Row | void = undefined;
  for (const size of sizes) {
    if (script.barrierBeforeSize) await session.barrier();
    last = await traffic(size);
    if (script.barrierAfterSize) await session.barrier();
  }
  if (script.isWriteLatency) return undefined;
  let report;
  if (script.report) {
    await session.barrier();
    report = await tradeReports(session, last ?? undefined);
  }
  await session.barrier();
  session.exchange.write(DONE, undefined);
  return report;
}

/** ib_write_lat may be gone before it has acknowledged our last message. */
function leftAtTheEnd({ exchange }: Session, loop: Loop): boolean {
  return exchange.ended && loop instanceof DrivenBounce && loop.exchanged;
}

export async function measure(
  session: Session,
  sizes: number[],
  length: Length,
  onRow: (row: Row) => void,
): Promise<void> {
  const script = scriptOf(session, sizes);
  const rows: Row[] = [];
  const traffic = async (size: number): Promise<Row> => {
    const timeUp = performance.now() + (length.seconds ?? Infinity) * 1000;
    // ib_write_lat waits for ever for the acknowledgement of its last message, so it must be the one to stop.
    const outlasts = script.isWriteLatency && length.seconds !== undefined;
    const ourLength = outlasts ? { iterations: Infinity } : length;
    const row = await session.measure(size, ourLength, !script.isWriteLatency, (loop) => {
      if (length.seconds === undefined) return leftAtTheEnd(session, loop);
      const hasLeft = script.isWriteLatency && session.exchange.ended;
      return loop.count > 0 && (hasLeft || performance.now() > timeUp + GRACE_MS);
    });
    if (serverSends(session)) throw new Failure(BOTH_WAYS);
    // Only the end of the run shows that a lone result is sound.
    if (sizes.length > 1) onRow(row);
    else rows.push(row);
    return row;
  };
  const watch = setInterval(() => {
    if (serverSends(session)) session.exchange.giveUp(BOTH_WAYS);
  }, WATCH_MS);
  try {
    await follow(session, script, sizes, traffic);
  } catch (error) {
    throw serverSends(session) ? new Failure(BOTH_WAYS) : error;
  } finally {
    clearInterval(watch);
  }
  for (const row of rows) onRow(row);
}

export async function serve(
  session: Session,
  sizes: number[],
  length: Length,
  onServed: (served: Served) => void,
): Promise<void> {
  const script = scriptOf(session, sizes);
  const report = await follow(session, script, sizes, async (size) => {
    const { isWriteLatency } = script;
    const loop = session.responder(size, isWriteLatency ? length.iterations : undefined, isWriteLatency);
    await session.serve(loop);
    if (isWriteLatency && loop.count < (length.iterations ?? 1)) {
      throw new PeerLeft(`the peer left after ${loop.count} messages`);
    }
    if (loop.count > 0) onServed({ size, iterations: loop.count });
  });
  if (report) onServed(report);
}
