import { LIMITS, MAX_MESSAGE_BYTES } from '../../base/limits.js';
import { type Device, type Mtu, type Route, WrOpcode } from '../../index.js';
import { mtuBytes } from '../../verbs/port.js';
import { type DriveOptions, Driver } from '../driver.js';
import { Failure, PeerLeft } from '../errors.js';
import type { Exchange } from '../exchange.js';
import { DrivenBounce, Laps, type Loop, DrivenSink, DrivenStream } from '../driven-loops.js';
import { KEYS, type Keys, MTU, NOTE, SYSTEM_SIZE, VERSION } from '../records.js';
import { PAGE_BYTES, Side } from '../side.js';
import { bounces, latencyOf, type Length, opcodeOf, rates, type Row, type Test, USE_RUN } from './test.js';

const DEFAULT_TX_DEPTH = 128;
const DEFAULT_RX_DEPTH = 512;
const DEFAULT_LIST = 32;
const CACHE_LINE_BYTES = 64;

/** More than this in flight adds no speed, and keeps a timed run going long after its time. */
const WINDOW_BYTES = 16 << 20;

/** Two soft-rdma programs check that they mean the same test, and the server learns how much memory it needs. */
async function agreeOnSize(exchange: Exchange, test: Test): Promise<number> {
  const word = `${test.operation}-${test.latency ? 'latency' : 'bandwidth'}-${test.qpType ?? 'RC'}`;
  const theirs = await exchange.swap(NOTE, { word, count: test.maxSize });
  if (theirs.word !== word) throw new Failure(`the peer runs ${theirs.word} and this side runs ${word}`);
  if (theirs.count > MAX_MESSAGE_BYTES)
    throw new Failure(`the peer asks for messages of ${theirs.count} bytes`);
  return exchange.isClient ? test.maxSize : theirs.count;
}

function openSide(device: Device, test: Test, isClient: boolean, maxSize: number): Side {
  const dataLeavesClient = test.operation === 'send' || test.operation === 'write';
  const gives = bounces(test) || isClient === dataLeavesClient;
  const takes = bounces(test) || !gives;
  return new Side(device, {
    qpType: test.qpType ?? 'RC',
    memory: test.memory ?? 'alloc',
    outBytes: gives ? maxSize : 0,
    inBytes: takes ? maxSize : 0,
    txDepth: Math.max(test.txDepth ?? DEFAULT_TX_DEPTH, test.list ?? 0),
    rxDepth: takes && test.operation === 'send' ? (test.rxDepth ?? DEFAULT_RX_DEPTH) : 0,
    inlineBytes: test.inlineBytes ?? 0,
  });
}

/** One end of a perf test, connected to its peer. */
export class Session {
  private constructor(
    readonly test: Test,
    readonly exchange: Exchange,
    readonly side: Side,
    private readonly driver: Driver,
    private readonly keys: Keys,
    readonly peerKeys: Keys,
    /** Otherwise it is perftest. */
    readonly peerIsSoftRdma: boolean,
    readonly mtu: Mtu,
    readonly maxSize: number,
  ) {}

  /** Goes through perftest's opening steps, whoever the peer is. Two ends in one thread share a driver. */
  static async open(device: Device, exchange: Exchange, test: Test, driver = new Driver()): Promise<Session> {
    const { isSoftRdma } = await exchange.swap(VERSION, { isSoftRdma: true });
    const page = await exchange.swap(SYSTEM_SIZE, 4096);
    if (page > PAGE_BYTES)
      throw new Failure(`the peer has pages of ${page} bytes; the most is ${PAGE_BYTES}`);
    await exchange.swap(SYSTEM_SIZE, CACHE_LINE_BYTES);
    const ourMtu: Mtu = test.mtu ?? device.query_port().active_mtu;
    const theirMtu = await exchange.swap(MTU, ourMtu);
    const mtu = theirMtu < ourMtu ? theirMtu : ourMtu;
    const wanted = isSoftRdma ? await agreeOnSize(exchange, test) : test.maxSize;
    const maxSize = test.qpType === 'UD' ? Math.min(wanted, mtuBytes(mtu)) : wanted;

    const side = openSide(device, test, exchange.isClient, maxSize);
    const { addr, rkey } = (test.operation === 'read' ? side.sourceMr : side.destinationMr).remote();
    const reads = test.reads ?? LIMITS.max_qp_rd_atom;
    const keys = { ...side.address(), reads, rkey, addr: BigInt(addr) };
    const theirs = await exchange.swap(KEYS, keys);
    const { sl, timeout } = test;
    side.connect({ ...theirs, reads: Math.min(reads, theirs.reads) }, { mtu, sl, timeout, reads });
    const session = new Session(test, exchange, side, driver, keys, theirs, isSoftRdma, mtu, maxSize);
    await session.barrier();
    return session;
  }

  get route(): Route {
    return this.side.qp.route!;
  }

  /** perftest waits for its peer by trading the keys again. */
  async barrier(): Promise<void> {
    const { qp_num } = await this.exchange.swap(KEYS, this.keys);
    if (qp_num !== this.peerKeys.qp_num)
      throw new Failure(`the peer uses several queue pairs (-q); ${USE_RUN}`);
  }

  /** The client's traffic for one size. `mayStop` says when to give up on what is still in flight. */
  async measure(size: number, length: Length, leads = true, mayStop = (_loop: Loop) => false): Promise<Row> {
    const { test, side } = this;
    const laps = test.latency ? new Laps() : undefined;
    const limit = length.iterations ?? Infinity;
    const loop = bounces(test)
      ? this.bounce(size, limit, leads, laps)
      : new DrivenStream(side, { opcode: opcodeOf(test), size, limit, laps, ...this.pacing(size) });
    const seconds = await this.drive(loop, {
      seconds: length.seconds,
      until: () => {
        if (mayStop(loop)) return true;
        if (this.exchange.ended) throw new PeerLeft(`the peer left after ${loop.count} messages`);
        return false;
      },
    });
    return { ...rates(size, loop.count, seconds), lost: 0, latencyUs: laps && latencyOf(test, laps) };
  }

  /** The server's traffic for one size. */
  responder(size: number, limit = Infinity, leads = false): Loop {
    return bounces(this.test) ? this.bounce(size, limit, leads) : new DrivenSink(this.side, size);
  }

  /** Runs the server's traffic until the client takes its next step. */
  async serve(loop: Loop, until = () => this.exchange.hasNews): Promise<void> {
    const isIdle = loop instanceof DrivenSink && this.route === 'self' && this.test.operation !== 'send';
    if (isIdle) return;
    await this.drive(loop, { waitsForever: true, until });
    while (loop.step());
  }

  private drive(loop: Loop, options: DriveOptions): Promise<number> {
    return this.driver.run(loop, { ...options, events: this.test.events });
  }

  private bounce(size: number, limit: number, leads: boolean, laps?: Laps): DrivenBounce {
    const opcode = this.test.operation === 'send' ? WrOpcode.SEND : WrOpcode.RDMA_WRITE;
    return new DrivenBounce(this.side, { opcode, size, limit, leads, laps });
  }

  private pacing(size: number): { window: number; list: number; signalEvery: number } {
    const { latency, txDepth, list, signalEvery = 1 } = this.test;
    if (latency) return { window: 1, list: 1, signalEvery: 1 };
    const depth = txDepth ?? Math.max(2, Math.min(DEFAULT_TX_DEPTH, Math.floor(WINDOW_BYTES / size)));
    const window = Math.max(depth, list ?? 0);
    return { window, list: list ?? Math.min(DEFAULT_LIST, Math.ceil(window / 2)), signalEvery };
  }
}
