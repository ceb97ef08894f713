import { hex } from '../base/errors.js';
import { LIMITS, MAX_MESSAGE_BYTES } from '../base/limits.js';
import { type Device, Mtu, open_device, WrOpcode } from '../index.js';
import { integer, parse, size } from './arguments.js';
import { Driver } from './driver.js';
import { Failure, UsageError } from './errors.js';
import type { Exchange } from './exchange.js';
import { DEVICE_FLAGS, HOST_FLAGS, IGNORED, connectToPeer, readMtu } from './hosts.js';
import { DrivenBounce } from './driven-loops.js';
import { DONE, PINGPONG_ADDRESS, type QpAddress } from './records.js';
import { checkDatagramFits, type PathOptions, QP_TYPES, Side } from './side.js';

const USAGE = `Usage: soft-rdma pingpong [rc|uc|ud] [options]         wait for a client
       soft-rdma pingpong [rc|uc|ud] [options] HOST    connect to the server at HOST

Bounces a message between two hosts over RoCEv2, on an RC queue pair by default. The peer is another
soft-rdma pingpong, or ibv_rc_pingpong, ibv_uc_pingpong or ibv_ud_pingpong. Give both sides the same -s, -m and -n.`;

const FLAGS = {
  size: { type: 'string', short: 's', value: 'SIZE', help: 'message size (default 4096; on UD, 1024)' },
  iters: { type: 'string', short: 'n', value: 'N', help: 'round trips (default 1000)' },
  mtu: { type: 'string', short: 'm', value: 'BYTES', help: 'path MTU, 256 to 4096 (default 1024)' },
  'rx-depth': { type: 'string', short: 'r', value: 'N', help: 'receives kept posted (default 500)' },
  sl: { type: 'string', short: 'l', value: 'N', help: 'service level (default 0)' },
  events: { type: 'boolean', short: 'e', help: 'sleep between completions instead of polling' },
  chk: { type: 'boolean', short: 'c', help: 'check the bytes received' },
  ...HOST_FLAGS,
  'gid-idx': { type: 'string', short: 'g', value: 'N', help: IGNORED },
  ...DEVICE_FLAGS,
} as const;

// The ibv tools fill their messages with this byte, and under -c they start each page with a zero.
const FILL = 0x7b;
const PAGE_BYTES = 4096;

function fillMessage(message: Buffer): void {
  message.fill(FILL);
  for (let offset = 0; offset < message.length; offset += PAGE_BYTES) message[offset] = 0;
}

function checkMessage(message: Buffer): void {
  const wrong = message.findIndex(
    (byte, offset) => byte !== FILL && (byte !== 0 || offset % PAGE_BYTES !== 0),
  );
  if (wrong >= 0) throw new Failure(`byte ${wrong} of the last message is wrong`);
}

function readOptions(args: string[]) {
  const { values, positionals } = parse(args, { usage: USAGE, flags: FLAGS, positionals: 2 });
  const named = QP_TYPES.find((type) => type === positionals[0]?.toUpperCase());
  const [host, extra] = positionals.slice(named ? 1 : 0) as (string | undefined)[];
  if (extra !== undefined) throw new UsageError(`the type is '${host}'; it must be rc, uc or ud`);
  const qpType = named ?? 'RC';
  const bytes = size(1, MAX_MESSAGE_BYTES)('--size', values.size) ?? (qpType === 'UD' ? 1024 : 4096);
  if (qpType === 'UD') checkDatagramFits(bytes, Mtu.MTU_4096);
  return {
    values,
    host,
    qpType,
    bytes,
    iterations: integer(1, 2 ** 31 - 1)('--iters', values.iters) ?? 1000,
    mtu: readMtu(values.mtu) ?? Mtu.MTU_1024,
    rxDepth: integer(1, LIMITS.max_qp_wr)('--rx-depth', values['rx-depth']) ?? 500,
    sl: integer(0, 15)('--sl', values.sl),
  };
}

function describe({ qp_num, psn, gid }: QpAddress): string {
  return `QPN ${hex(qp_num)}, PSN ${hex(psn)}, GID ${gid}`;
}

/** Trades addresses with the peer and connects to it. Gives the peer's. */
export async function introduce(side: Side, exchange: Exchange, path: PathOptions): Promise<QpAddress> {
  const ours = side.address();
  if (exchange.isClient) exchange.write(PINGPONG_ADDRESS, ours);
  const theirs = await exchange.read(PINGPONG_ADDRESS);
  // The client sends as soon as it has the server's answer, so the server must be ready before it answers.
  side.connect(theirs, path);
  if (exchange.isClient) {
    exchange.write(DONE, undefined);
  } else {
    exchange.write(PINGPONG_ADDRESS, ours);
    await exchange.read(DONE);
  }
  return theirs;
}

async function play(
  device: Device,
  exchange: Exchange,
  options: ReturnType<typeof readOptions>,
): Promise<void> {
  const { values, qpType, bytes, iterations, mtu, rxDepth, sl } = options;
  if (qpType === 'UD') checkDatagramFits(bytes, device.query_port().active_mtu);
  const sizes = { outBytes: bytes, inBytes: bytes, inlineBytes: 0 };
  const side = new Side(device, { qpType, memory: 'alloc', txDepth: 16, rxDepth, ...sizes });
  fillMessage(side.source);
  side.receives.expect(bytes);

  const ours = side.address();
  const theirs = await introduce(side, exchange, { mtu, sl });
  console.log(`  local address:  ${describe(ours)}\n  remote address: ${describe(theirs)}`);
  const loop = new DrivenBounce(side, {
    opcode: WrOpcode.SEND,
    size: bytes,
    limit: iterations,
    leads: exchange.isClient,
  });
  const seconds = await new Driver().run(loop, { events: values.events });
  if (values.chk) checkMessage(side.destination.subarray(0, bytes));
  const total = 2 * bytes * iterations;
  const elapsed = `in ${seconds.toFixed(2)} seconds`;
  console.log(`${total} bytes ${elapsed} = ${((total * 8) / seconds / 1e6).toFixed(2)} Mbit/sec`);
  console.log(`${iterations} iters ${elapsed} = ${((seconds * 1e6) / iterations).toFixed(2)} usec/iter`);
}

export async function pingpong(args: string[]): Promise<void> {
  const options = readOptions(args);
  const peer = await connectToPeer(options.host, options.values);
  using exchange = peer.exchange;
  using device = open_device(peer.device);
  await play(device, exchange, options);
}
