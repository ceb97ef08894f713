import { Access, QpState, QpType, SendFlags, WrOpcode } from '../../base/constants.js';
import { native } from '../../base/native.js';
import { Right } from '../../core/memory/grant.js';
import { Memory } from '../../core/memory/memory.js';
import { release } from '../../core/rules/rebinding.js';
import type { Runtime } from '../../core/runtime.js';
import { alloc } from '../../verbs/alloc.js';
import type { Cq, Mr, Pd, Qp } from '../../verbs/objects.js';
import type { Device } from '../../verbs/device.js';
import type { SendWr, Sge } from '../../verbs/work-requests.js';
import { BlockPool } from './blocks.js';
import {
  FIRST_CREDIT,
  Frame,
  FRAME_BYTES,
  LEAVING_AT,
  MAX_CREDIT,
  MAX_SMALL_BYTES,
  RESERVED_RECEIVES,
  writeFrame,
} from './protocol.js';
import { HELLO_SLOT, Receives, ReceiveSlots } from './receives.js';
import { type Progress, Staging } from './staging.js';

/** What is told when a request has completed. */
export interface Completable {
  complete(): void;
}

/** A receive's `wr_id` is its slot. */
export type WrId = number | Completable | undefined;

export type Operand = bigint | number;

/** So that the keys decide. */
const ALL_RIGHTS = Access.REMOTE_READ | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC;
const PEER_WRITES = Access.LOCAL_WRITE | Access.REMOTE_WRITE;
const FIRST_RECEIVES = FIRST_CREDIT + RESERVED_RECEIVES;
/** On this host requests complete as they are posted. On a network the queues have to span a round trip. */
const HOST_QUEUES = { max_send_wr: 128, max_recv_wr: 512 };
const NETWORK_QUEUES = { max_send_wr: MAX_CREDIT, max_recv_wr: MAX_CREDIT };

// One allocation, whose pages are touched only as they are used. It begins with the first blocks.
const STAGING_AT = LEAVING_AT + 64;
const STAGING_BYTES = 2048;
const SLOTS_AT = STAGING_AT + STAGING_BYTES - HELLO_SLOT * MAX_SMALL_BYTES;
const MEMORY_BYTES = SLOTS_AT + FIRST_RECEIVES * MAX_SMALL_BYTES;

// Requests are copied as they are posted, so every connection of a thread can fill in the same one.
const sge: Sge = { addr: 0, length: 0, lkey: 0 };
const request = {
  wr_id: undefined as WrId,
  opcode: WrOpcode.SEND,
  send_flags: 0,
  sg_list: [sge],
  remote_addr: 0,
  rkey: 0,
  imm_data: 0,
  compare_add: 0 as Operand,
  swap: 0 as Operand,
};

/** The verbs objects and the memory of one connection. */
export class Wire implements Progress {
  readonly runtime: Runtime;
  readonly pd: Pd;
  readonly cq: Cq<WrId>;
  readonly qp: Qp;
  readonly memory = alloc(MEMORY_BYTES);
  /** The part of it that the peer may write. */
  readonly firstBlocks: Mr;
  readonly receives: Receives;
  readonly staging: Staging;
  /** For the blocks that the peer writes to. */
  readonly blocks: BlockPool;
  posted = 0;
  /** Whether the peer is on this host, and so the same user. */
  isLocal = false;
  /** Whether the link never sends a request a second time. */
  lossless = false;
  private readonly mr: Mr;
  private readonly stagingBlocks: BlockPool;
  private readonly spareRegions: Mr[] = [];
  private unsignaled = 0;
  /** How much of the send queue is used, and so has room in the completion queue. */
  private depth = HOST_QUEUES.max_send_wr;
  private readonly leaving = new Int32Array(this.memory.buffer, LEAVING_AT, 1);

  constructor(device: Device, onThisHost: boolean) {
    const queues = onThisHost ? HOST_QUEUES : NETWORK_QUEUES;
    this.runtime = device.context.runtime;
    this.pd = device.alloc_pd();
    let cq: Cq<WrId> | undefined;
    try {
      this.cq = cq = device.create_cq<WrId>(FIRST_RECEIVES + this.depth);
      this.qp = this.pd.create_qp({
        qp_type: QpType.RC,
        send_cq: cq,
        recv_cq: cq,
        cap: { ...queues, max_send_sge: 1, max_recv_sge: 1, max_inline_data: 0 },
      });
      this.mr = this.pd.reg_mr(this.memory, Access.LOCAL_WRITE);
      this.firstBlocks = this.pd.reg_mr(this.memory.subarray(0, STAGING_AT), PEER_WRITES);
      this.qp.modify_qp({ qp_state: QpState.INIT, pkey_index: 0, port_num: 1, qp_access_flags: ALL_RIGHTS });
      this.receives = new Receives(this.qp, new ReceiveSlots(this.memory, this.mr, SLOTS_AT), FIRST_RECEIVES);
    } catch (error) {
      this.pd[Symbol.dispose]();
      cq?.close();
      throw error;
    }
    this.stagingBlocks = new BlockPool(this.runtime, (bytes) => this.pd.reg_mr(bytes, 0));
    this.staging = new Staging(this, this.stagingBlocks, this.memory, this.mr, STAGING_AT, STAGING_BYTES);
    this.blocks = new BlockPool(this.runtime, (bytes) => {
      // A page is charged to the container that touches it first.
      if (this.isLocal) for (let at = 0; at < bytes.length; at += 4096) bytes[at] = 0;
      return this.pd.reg_mr(bytes, PEER_WRITES);
    });
  }

  onConnected(): void {
    const { route } = this.qp;
    this.isLocal = route === 'self' || route === 'host';
    this.lossless = route !== 'udp' && route !== 'sim';
  }

  /** Whether a request can be posted now. If not, a completion is on its way. */
  get hasRoom(): boolean {
    return this.fits(1);
  }

  /** The same for several. */
  fits(requests: number): boolean {
    return this.pending + requests <= this.depth || this.deepen();
  }

  get finished(): number {
    return this.lossless && this.qp.allSent ? this.posted : (this.posted - this.pending) | 0;
  }

  /** Whether the peer has closed, and may be gone without having seen what we post. */
  get peerIsLeaving(): boolean {
    return this.leaving[0] !== 0;
  }

  /** Whether all that was posted needs nothing more from this thread, unless the network loses it. */
  checkAllSent(): boolean {
    if (!this.qp.allSent) return false;
    if (this.lossless) this.staging.rewind();
    return true;
  }

  signalNext(): void {
    this.unsignaled = this.depth;
  }

  /** Resolves once timers and I/O have had a turn. */
  nextTurn(): Promise<void> {
    return new Promise((resolve) => this.runtime.nextTurn(resolve));
  }

  /** Returns how many receives it has added. */
  addReceives(): number {
    this.cq.resize_cq(this.cq.cqe + this.qp.cap.max_recv_wr - FIRST_RECEIVES);
    return this.receives.grow();
  }

  postHello(maxMessageSize: number, privateData: Uint8Array): void {
    const { addr, rkey } = this.firstBlocks;
    const at = this.stage(FRAME_BYTES + privateData.length);
    writeFrame(this.staging.bytes, at, { kind: Frame.HELLO, length: maxMessageSize, addr, rkey });
    this.staging.bytes.set(privateData, at + FRAME_BYTES);
    this.post(WrOpcode.SEND, 0, 0, 0, undefined);
  }

  postFrame(kind: number, length: number, addr = 0, rkey = 0, done?: Completable): void {
    const at = this.stage(FRAME_BYTES);
    writeFrame(this.staging.bytes, at, { kind, length, addr, rkey });
    this.post(WrOpcode.SEND, 0, 0, 0, done);
  }

  /** Chooses bytes of `staging` for the next `post`, and returns their offset for the caller to fill them. */
  stage(length: number): number {
    const { staging } = this;
    const at = staging.take(length);
    this.gather(staging.mr, at, length);
    return at;
  }

  /** Chooses the local bytes of the next `post`. Without `mr`, `length` has to be 0. */
  gather(mr: Mr | undefined, offset: number, length: number): void {
    const { grant } = mr ?? this.mr;
    sge.addr = grant.start + offset;
    sge.length = length;
    sge.lkey = grant.key;
  }

  /** Chooses the immediate data of the next `post`. */
  immediate(bits: number): void {
    request.imm_data = bits;
  }

  /** Chooses the operands of the next `post`. */
  operands(compareAdd: Operand, swap: Operand): void {
    request.compare_add = compareAdd;
    request.swap = swap;
  }

  post(opcode: WrOpcode, flags: number, addr: number, rkey: number, done: Completable | undefined): void {
    const signaled = done !== undefined || ++this.unsignaled >= this.depth >> 1;
    if (signaled) this.unsignaled = 0;
    request.wr_id = done;
    request.opcode = opcode;
    request.send_flags = signaled ? flags | SendFlags.SIGNALED : flags;
    request.remote_addr = addr;
    request.rkey = rkey;
    // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- it has the fields of every opcode that we use
    this.qp.post_send(request as SendWr);
    request.wr_id = undefined;
    this.posted = (this.posted + 1) | 0;
  }

  /** Points a fast region at the caller's bytes, until `giveBack`. No peer hears of it, so it costs no system call. */
  borrow(bytes: Uint8Array, access: number): Mr {
    const mr = this.spareRegions.pop() ?? this.pd.alloc_mr(1);
    mr.grant.cover(Memory.borrow(bytes), 0, mr.grant.start, bytes.length, access | Right.GATHER);
    return mr;
  }

  giveBack(mr: Mr): void {
    release(mr.grant);
    this.spareRegions.push(mr);
  }

  /** Closes the queue pair and every region, exposed ones included, once the peer is not in mid-copy. */
  async close(): Promise<void> {
    await this.qp.shutDown();
    this.pd[Symbol.dispose]();
    this.cq.close();
    this.staging.close();
    this.stagingBlocks.close();
    this.blocks.close();
    this.receives.discard();
    native.discard(this.memory.buffer);
  }

  private get pending(): number {
    return this.qp.cap.max_send_wr - this.qp.sq_free;
  }

  private deepen(): boolean {
    const more = this.qp.cap.max_send_wr - this.depth;
    if (more === 0) return false;
    this.cq.resize_cq(this.cq.cqe + more);
    this.depth += more;
    return true;
  }
}
