import { Access, alloc, QpType, SendFlags, WrOpcode } from '../index.js';
import type { Ah, Cq, Device, Mr, Mtu, Pd, Qp, SendWr } from '../index.js';
import { GRH_BYTES } from '../base/limits.js';
import { mtuBytes } from '../verbs/port.js';
import { UsageError } from './errors.js';
import { checkReachable } from './hosts.js';
import { Receives } from './loops.js';
import type { Keys, QpAddress } from './records.js';

/** The Q_Key of perftest and ibv_ud_pingpong alike. */
const QKEY = 0x11111111;

/** perftest spreads small messages over a page, and of the two sides' pages takes the larger. */
export const PAGE_BYTES = 65_536;

const RECEIVE_BATCH = 32;
const ALL_RIGHTS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC;

export const QP_TYPES = ['RC', 'UC', 'UD'] as const;
export type QpTypeName = (typeof QP_TYPES)[number];

export interface SideOptions {
  qpType: QpTypeName;
  memory: 'alloc' | 'buffer';
  /** The longest message that leaves this side, and the longest that arrives; 0 for none. */
  outBytes: number;
  inBytes: number;
  txDepth: number;
  /** 0 posts no receives. */
  rxDepth: number;
  /** Messages up to this size are sent inline. */
  inlineBytes: number;
}

export interface PathOptions {
  mtu: Mtu;
  sl?: number;
  timeout?: number;
  /** How many READs and atomics this side takes at once. */
  reads?: number;
}

export function checkDatagramFits(size: number, mtu: Mtu): void {
  if (size <= mtuBytes(mtu)) return;
  throw new UsageError(`--size is ${size}; a UD message must fit the MTU of ${mtuBytes(mtu)} bytes`);
}

/** One end of a test: a queue pair, the memory that messages leave from and land in, and its posted receives. */
export class Side {
  readonly cq: Cq;
  readonly qp: Qp;
  readonly source: Buffer;
  readonly destination: Buffer;
  readonly sourceMr: Mr;
  readonly destinationMr: Mr;
  readonly receives: Receives;

  private readonly pd: Pd;
  private peer: Partial<Keys> = {};
  private ah: Ah | undefined;

  constructor(
    private readonly device: Device,
    private readonly options: SideOptions,
  ) {
    const { qpType, memory, outBytes, inBytes, txDepth, rxDepth, inlineBytes } = options;
    const allocate = memory === 'alloc' ? alloc : (length: number) => Buffer.alloc(length);
    this.pd = device.alloc_pd();
    this.cq = device.create_cq(txDepth + rxDepth);
    this.qp = this.pd.create_qp({
      qp_type: QpType[qpType],
      send_cq: this.cq,
      recv_cq: this.cq,
      cap: { max_send_wr: txDepth, max_recv_wr: rxDepth, max_inline_data: inlineBytes },
    });
    this.source = allocate(Math.max(outBytes, PAGE_BYTES));
    this.destination = allocate(Math.max(inBytes, PAGE_BYTES));
    this.sourceMr = this.pd.reg_mr(this.source, Access.REMOTE_READ);
    this.destinationMr = this.pd.reg_mr(this.destination, ALL_RIGHTS);

    const sg_list = [this.destinationMr.sge()];
    if (qpType === 'UD') sg_list.unshift(this.pd.reg_mr(allocate(GRH_BYTES), Access.LOCAL_WRITE).sge());
    const list = Math.max(1, Math.min(RECEIVE_BATCH, rxDepth >> 2));
    const works = [Array.from({ length: list }, () => ({ wr_id: 0, sg_list }))];
    const headerBytes = qpType === 'UD' ? GRH_BYTES : 0;
    this.receives = new Receives(this, { works, list, depth: rxDepth, headerBytes });
  }

  /** The device's network address if it has one, and otherwise its same-host GID. */
  address(): QpAddress {
    const { qp_num, psn, gid, address, udp_port } = this.qp.endpoint();
    return { qp_num, psn, gid: address ?? gid, udp_port: udp_port ?? 0 };
  }

  connect(peer: QpAddress & Partial<Keys>, { mtu, sl, timeout, reads }: PathOptions): void {
    const { qp_num, psn, gid } = peer;
    const onNetwork = this.device.address !== undefined;
    if (onNetwork) checkReachable(this.address().gid, gid);
    const udp_port = onNetwork ? peer.udp_port : undefined;
    const { qpType } = this.options;
    const max_rd_atomic = peer.reads && Math.min(peer.reads, this.device.query_device().max_qp_init_rd_atom);
    const attributes = {
      RC: { path_mtu: mtu, ah_attr: { sl }, timeout, max_rd_atomic, max_dest_rd_atomic: reads },
      UC: { path_mtu: mtu, ah_attr: { sl } },
      UD: { qkey: QKEY },
    };
    this.qp.connect({ qp_num, psn, gid, udp_port, mtu }, attributes[qpType]);
    if (qpType === 'UD') this.ah = this.pd.create_ah({ dgid: gid, udp_port, sl });
    this.peer = peer;
    this.receives.refill();
  }

  /** A signaled request that moves `size` bytes between this side's memory and the peer's. */
  request(opcode: WrOpcode, size: number): Request {
    const gathers = opcode === WrOpcode.SEND || opcode === WrOpcode.RDMA_WRITE;
    const inline = gathers && size <= this.options.inlineBytes;
    const { addr = 0n, rkey, qp_num } = this.peer;
    // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- it has the fields of every opcode
    return {
      wr_id: 1,
      opcode,
      sg_list: [(gathers ? this.sourceMr : this.destinationMr).sge(0, size)],
      send_flags: SendFlags.SIGNALED | (inline ? SendFlags.INLINE : 0),
      remote_addr: addr <= Number.MAX_SAFE_INTEGER ? Number(addr) : addr,
      rkey,
      compare_add: 1,
      swap: 0,
      ah: this.ah,
      remote_qpn: qp_num,
      remote_qkey: QKEY,
    } as Request;
  }
}

/** A work request with the fields of every opcode, so that all have one shape and the loops can reuse them. */
export type Request = SendWr & { wr_id: number; send_flags: number; compare_add: number; swap: number };
