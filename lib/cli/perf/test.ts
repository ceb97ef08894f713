import { WrOpcode } from '../../base/constants.js';
import type { Mtu } from '../../index.js';
import type { Laps } from '../driven-loops.js';
import type { QpTypeName } from '../side.js';

export const OPERATIONS = ['send', 'write', 'read', 'atomic'] as const;

/** What to measure. Plain JSON. */
export interface Test {
  operation: (typeof OPERATIONS)[number];
  /** The longest message of the run; on UD it is cut to the MTU. */
  maxSize: number;
  latency?: boolean;
  /** Default RC. */
  qpType?: QpTypeName;
  /** Default alloc. */
  memory?: 'alloc' | 'buffer';
  compareAndSwap?: boolean;
  mtu?: Mtu;
  /** Default 128, and fewer for long messages. */
  txDepth?: number;
  /** Default 512. */
  rxDepth?: number;
  /** Requests in one `post_send`. Default 32, and at most half the depth. */
  list?: number;
  /** Default 1: every request is signaled. */
  signalEvery?: number;
  inlineBytes?: number;
  /** READs and atomics in flight. Default: the device's limit. */
  reads?: number;
  timeout?: number;
  sl?: number;
  /** Sleep between completions instead of polling. */
  events?: boolean;
}

/** How long one size runs. */
export type Length =
  { iterations: number; seconds?: undefined } | { seconds: number; iterations?: undefined };

/** One way for SEND and WRITE, which is half a round trip; there and back for READ and atomics. */
export interface LatencyUs {
  min: number;
  median: number;
  mean: number;
  p99: number;
  p999: number;
  max: number;
}

/** What a server knows of one size. */
export interface Served {
  size: number;
  iterations: number;
}

/** The client's result for one size. */
export interface Row extends Served {
  seconds: number;
  bytesPerSecond: number;
  messagesPerSecond: number;
  /** UC or UD SENDs that did not arrive, and are left out of the other figures. */
  lost: number;
  latencyUs?: LatencyUs;
}

export function opcodeOf({ operation, compareAndSwap }: Test): WrOpcode {
  const atomic = compareAndSwap ? WrOpcode.ATOMIC_CMP_AND_SWP : WrOpcode.ATOMIC_FETCH_AND_ADD;
  return { send: WrOpcode.SEND, write: WrOpcode.RDMA_WRITE, read: WrOpcode.RDMA_READ, atomic }[operation];
}

/** The latency of SEND and WRITE is taken from a message that goes back and forth. */
export function bounces({ operation, latency }: Test): boolean {
  return latency === true && (operation === 'send' || operation === 'write');
}

export function latencyOf(test: Test, laps: Laps): LatencyUs | undefined {
  const times = laps.sorted().map((ms) => ms * (bounces(test) ? 500 : 1000));
  if (times.length === 0) return undefined;
  const at = (share: number): number => times[Math.max(0, Math.ceil(share * times.length) - 1)];
  const mean = times.reduce((sum, time) => sum + time) / times.length;
  return { min: at(0), median: at(0.5), mean, p99: at(0.99), p999: at(0.999), max: at(1) };
}

export function rates(size: number, iterations: number, seconds: number): Omit<Row, 'lost' | 'latencyUs'> {
  const messagesPerSecond = iterations && iterations / seconds;
  return { size, iterations, seconds, bytesPerSecond: messagesPerSecond * size, messagesPerSecond };
}

export const USE_RUN = 'for that, run perftest itself: soft-rdma run --address IP -- ib_write_bw ...';
