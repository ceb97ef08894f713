import { LIMITS, MAX_MESSAGE_BYTES } from '../../base/limits.js';
import { integer, oneOf, parse, seconds, size, type Values } from '../arguments.js';
import { UsageError } from '../errors.js';
import { DEVICE_FLAGS, HOST_FLAGS, IGNORED, readMtu } from '../hosts.js';
import { QP_TYPES } from '../side.js';
import { PLACES } from './local.js';
import { type Length, OPERATIONS, type Test, USE_RUN } from './test.js';

const USAGE = `Usage: soft-rdma perf <send|write|read|atomic> [options]             both ends on this host
       soft-rdma perf <send|write|read|atomic> [options] --listen    wait for a client
       soft-rdma perf <send|write|read|atomic> [options] HOST        connect to the server at HOST

Measures bandwidth or latency by message size, and verifies the data. Between hosts it speaks RoCEv2, to another
soft-rdma perf or to perftest's ib_{send,write,read,atomic}_{bw,lat}; give perftest the same -s, -a, -n, -D and -c.

Examples:
  soft-rdma perf write --over process
  soft-rdma perf send --over udp --latency --size 8,4k`;

const FLAGS = {
  over: { type: 'string', value: 'WHERE', help: `on this host: ${PLACES.join(', ')} (default self)` },
  listen: { type: 'boolean', help: 'be the server for a client on another host' },
  latency: { type: 'boolean', help: 'measure latency instead of bandwidth' },
  size: {
    type: 'string',
    short: 's',
    value: 'SIZES',
    help: 'such as 64k or 8,4KiB,1M (default: all; between hosts 64k, or 2 for latency)',
  },
  all: { type: 'boolean', short: 'a', help: 'the powers of two from 2 bytes to 8 MiB' },
  iters: {
    type: 'string',
    short: 'n',
    value: 'N',
    help: 'messages of each size (default between hosts 1000; write 5000)',
  },
  duration: {
    type: 'string',
    short: 'D',
    value: 'SECONDS',
    help: 'time for each size (default on this host 0.1)',
  },
  json: { type: 'boolean', help: 'print JSON instead of a table' },
  memory: { type: 'string', value: 'KIND', help: 'alloc, or buffer for ordinary Buffers (default alloc)' },
  copy: { type: 'string', value: 'MODE', help: 'adaptive, cacheless or memcpy (default adaptive)' },
  connection: { type: 'string', short: 'c', value: 'TYPE', help: 'RC, UC or UD (default RC)' },
  mtu: { type: 'string', short: 'm', value: 'BYTES', help: 'path MTU, 256 to 4096 (default: the largest)' },
  'tx-depth': {
    type: 'string',
    short: 't',
    value: 'N',
    help: 'requests in flight (default 128, up to 16 MiB)',
  },
  'rx-depth': { type: 'string', short: 'r', value: 'N', help: 'receives kept posted (default 512)' },
  post_list: { type: 'string', short: 'l', value: 'N', help: 'requests in each post_send (default 32)' },
  'cq-mod': { type: 'string', short: 'Q', value: 'N', help: 'signal one request in N (default 1)' },
  inline_size: {
    type: 'string',
    short: 'I',
    value: 'SIZE',
    help: 'send messages up to this size inline (default 0)',
  },
  outs: {
    type: 'string',
    short: 'o',
    value: 'N',
    help: `READs and atomics in flight (default ${LIMITS.max_qp_rd_atom})`,
  },
  'qp-timeout': { type: 'string', short: 'u', value: 'N', help: 'ACK timeout of 4.096 µs × 2^N' },
  atomic_type: { type: 'string', short: 'A', value: 'TYPE', help: 'FETCH_AND_ADD (default) or CMP_AND_SWAP' },
  sl: { type: 'string', short: 'S', value: 'N', help: 'service level (default 0)' },
  events: { type: 'boolean', short: 'e', help: 'sleep between completions instead of polling' },
  ...HOST_FLAGS,
  'gid-index': { type: 'string', short: 'x', value: 'N', help: IGNORED },
  'CPU-freq': { type: 'boolean', short: 'F', help: IGNORED },
  noPeak: { type: 'boolean', short: 'N', help: IGNORED },
  ipv6: { type: 'boolean', help: IGNORED },
  margin: { type: 'string', short: 'f', value: 'SECONDS', help: IGNORED },
  ...DEVICE_FLAGS,
} as const;

type PerfValues = Values<typeof FLAGS>;

/** Both directions, several queue pairs, RDMA-CM and shared receive queues. */
const PERFTEST_ONLY = /^(-[bqRz]|--(bidirectional|qp|rdma_cm|comm_rdma_cm|use-srq)(=|$))/;

const ALL_SIZES = Array.from({ length: 23 }, (_, power) => 2 << power);
const ATOMIC_BYTES = 8;
const LOCAL_SECONDS = 0.1;

function refuseIf(condition: unknown, message: string): void {
  if (condition) throw new UsageError(message);
}

// Between hosts the defaults are perftest's, because it must be given the same values.

function readSizes(values: PerfValues, operation: Test['operation'], isLocal: boolean): number[] {
  refuseIf(values.all && values.size !== undefined, 'give --size or --all, not both');
  const given = values.size?.split(',').map((text) => size(1, MAX_MESSAGE_BYTES)('--size', text));
  if (operation === 'atomic') {
    refuseIf(
      given?.some((bytes) => bytes !== ATOMIC_BYTES),
      `an atomic is always ${ATOMIC_BYTES} bytes`,
    );
    return [ATOMIC_BYTES];
  }
  return given ?? (values.all || isLocal ? ALL_SIZES : [values.latency ? 2 : 65536]);
}

function readLength(values: PerfValues, operation: Test['operation'], isLocal: boolean): Length {
  const iterations = integer(1, 2 ** 40)('--iters', values.iters);
  const duration = seconds('--duration', values.duration);
  refuseIf(iterations && duration, 'give --iters or --duration, not both');
  if (iterations) return { iterations };
  if (duration || isLocal) return { seconds: duration ?? LOCAL_SECONDS };
  return { iterations: operation === 'write' && !values.latency ? 5000 : 1000 };
}

function readTest(values: PerfValues, operation: Test['operation'], sizes: number[]): Test {
  const depth = integer(1, LIMITS.max_qp_wr);
  const atomic = oneOf(['FETCH_AND_ADD', 'CMP_AND_SWAP'])('--atomic_type', values.atomic_type);
  const test: Test = {
    operation,
    maxSize: Math.max(...sizes),
    latency: values.latency,
    qpType: oneOf(QP_TYPES)('--connection', values.connection),
    memory: oneOf(['alloc', 'buffer'])('--memory', values.memory),
    compareAndSwap: atomic === 'CMP_AND_SWAP',
    mtu: readMtu(values.mtu),
    txDepth: depth('--tx-depth', values['tx-depth']),
    rxDepth: depth('--rx-depth', values['rx-depth']),
    list: depth('--post_list', values.post_list),
    signalEvery: depth('--cq-mod', values['cq-mod']),
    inlineBytes: size(0, LIMITS.max_inline_data)('--inline_size', values.inline_size),
    reads: integer(1, LIMITS.max_qp_rd_atom)('--outs', values.outs),
    timeout: integer(0, 31)('--qp-timeout', values['qp-timeout']),
    sl: integer(0, 15)('--sl', values.sl),
    events: values.events,
  };
  const { qpType = 'RC', list = 0, txDepth = Infinity } = test;
  const isCarried = qpType === 'RC' || operation === 'send' || (qpType === 'UC' && operation === 'write');
  refuseIf(!isCarried, `${qpType} queue pairs have no ${operation.toUpperCase()}`);
  refuseIf(list > txDepth, `--post_list is ${list}, more than the --tx-depth of ${txDepth}`);
  refuseIf(
    test.events && test.latency && operation === 'write',
    'a WRITE wakes nobody, so its latency has no --events',
  );
  return test;
}

export function readOptions(args: string[]) {
  const foreign = args.find((word) => PERFTEST_ONLY.test(word));
  refuseIf(foreign, `${foreign} is not supported; ${USE_RUN}`);
  const { values, positionals } = parse(args, { usage: USAGE, flags: FLAGS, positionals: 2 });
  const [name, host] = positionals as (string | undefined)[];
  const operation = oneOf(OPERATIONS)('the operation', name);
  if (!operation) throw new UsageError(`give an operation: ${OPERATIONS.join(', ')}`);
  refuseIf(values.listen && host !== undefined, 'give --listen or a host, not both');
  const isLocal = !values.listen && host === undefined;
  const over = oneOf(PLACES)('--over', values.over) ?? (isLocal ? 'self' : 'udp');
  refuseIf(!isLocal && over !== 'udp', `--over ${over} runs both ends, so it takes no host and no --listen`);
  refuseIf(values.events && over === 'self', '--events needs a peer outside this thread; add --over');
  refuseIf(
    values.capture !== undefined && over !== 'udp',
    '--capture needs packets on a network; add --over udp',
  );
  for (const flag of ['port', 'bind', 'address', 'udp-port'] as const) {
    refuseIf(isLocal && values[flag] !== undefined, `--${flag} needs --listen or a host`);
  }
  const sizes = readSizes(values, operation, isLocal);
  return {
    values,
    host,
    isLocal,
    over,
    sizes,
    length: readLength(values, operation, isLocal),
    test: readTest(values, operation, sizes),
    copy: { mode: oneOf(['adaptive', 'cacheless', 'memcpy'])('--copy', values.copy) },
  };
}

export type Options = ReturnType<typeof readOptions>;
