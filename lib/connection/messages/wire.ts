import { Access, QpState, QpType, SendFlags, WrOpcode } from '../../base/constants.js';
import { VerbsError } from '../../base/errors.js';
import { native } from '../../base/native.js';
import type { Runtime } from '../../core/runtime.js';
import { alloc } from '../../verbs/alloc.js';
import type { Cq } from '../../verbs/cq.js';
import type { Device } from '../../verbs/device.js';
import type { Mr } from '../../verbs/mr.js';
import type { Pd } from '../../verbs/pd.js';
import type { Qp } from '../../verbs/qp.js';
import type { SendWr, Sge } from '../../verbs/work-requests.js';
import { Alarm } from '../../runtime/alarm.js';
import {
  Frame,
  FRAME_BYTES,
  MAX_PRIVATE_DATA_BYTES,
  MIN_BATCH_COST,
  RING_BYTES,
  WINDOW_BYTES,
  writeFrame,
} from './protocol.js';

/** What is told when a request has completed. */
export interface Completable {
  complete(): void;
}

/** A receive's `wr_id` is its offset in `memory`. */
export type WrId = number | Completable | undefined;

export type Operand = bigint | number;

/** Reads and writes up to this size pass through a scratch slot, which is cheaper than registering. */
export const SCRATCH_BYTES = 4096;

/** So that the keys decide. */
const ALL_RIGHTS = Access.REMOTE_READ | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC;
const SEND_DEPTH = 64;
const SIGNAL_EVERY = 16;
const STOPPED_PEER_RETRY_US = 30e6;
/** One for each batch in the window, and some for frames. Past that, the transport waits for us. */
const RECEIVES = WINDOW_BYTES / MIN_BATCH_COST + 16;
const HELLO_BYTES = FRAME_BYTES + MAX_PRIVATE_DATA_BYTES;

// One allocation, whose pages are touched only as they are used.
const HELLO_IN = 0;
const HELLO_OUT = HELLO_IN + HELLO_BYTES;
const FRAMES_IN = HELLO_OUT + HELLO_BYTES;
const RING = Math.ceil((FRAMES_IN + RECEIVES * FRAME_BYTES) / 64) * 64;
const STAGING = Math.ceil((RING + RING_BYTES) / 4096) * 4096;
const SCRATCH = STAGING + RING_BYTES;
const MEMORY_BYTES = SCRATCH + SEND_DEPTH * SCRATCH_BYTES;

// Requests are copied as they are posted, so every connection of a thread can fill in the same ones.
const sge: Sge = { addr: 0, length: 0, lkey: 0 };
const oneSge = [sge];
const frame = new DataView(new ArrayBuffer(FRAME_BYTES));
const oneFrame = [new Uint8Array(frame.buffer)];
const receive = { wr_id: 0, sg_list: oneSge };
const request = {
  wr_id: undefined as WrId,
  opcode: WrOpcode.SEND,
  send_flags: 0,
  sg_list: oneSge as (Sge | Uint8Array)[],
  remote_addr: 0,
  rkey: 0,
  imm_data: 0,
  compare_add: 0 as Operand,
  swap: 0 as Operand,
};

/** The verbs objects and the memory of one connection. */
export class Wire {
  readonly runtime: Runtime;
  readonly pd: Pd;
  readonly cq: Cq<WrId>;
  readonly qp: Qp;
  readonly memory = alloc(MEMORY_BYTES);
  /** `memory`, for reading frames. */
  readonly view = new DataView(this.memory.buffer);
  /** Where the peer's batches arrive. */
  readonly ring = this.memory.subarray(RING, RING + RING_BYTES);
  readonly ringWords = new Int32Array(this.memory.buffer, RING, RING_BYTES / 4);
  /** Where our batches are packed, each at the place that it will have in the peer's ring. */
  readonly staging = this.memory.subarray(STAGING, STAGING + RING_BYTES);
  /** Reads that are posted and not yet complete, and how many of them pass through a scratch slot. */
  reads = 0;
  scratchReads = 0;
  private readonly mr: Mr;
  private readonly ringMr: Mr;
  private readonly freeScratch: number[] = [];
  private scratchUsed = 0;
  private unsignaled = 0;

  constructor(device: Device) {
    this.runtime = device.context.runtime;
    this.pd = device.alloc_pd();
    let cq: Cq<WrId> | undefined;
    try {
      this.cq = cq = device.create_cq<WrId>(SEND_DEPTH + RECEIVES);
      this.qp = this.pd.create_qp({
        qp_type: QpType.RC,
        send_cq: cq,
        recv_cq: cq,
        cap: {
          max_send_wr: SEND_DEPTH,
          max_recv_wr: RECEIVES,
          max_send_sge: 1,
          max_recv_sge: 1,
          max_inline_data: FRAME_BYTES,
        },
      });
      this.mr = this.pd.reg_mr(this.memory, Access.LOCAL_WRITE);
      this.ringMr = this.pd.reg_mr(this.ring, Access.LOCAL_WRITE | Access.REMOTE_WRITE);
      this.qp.modify_qp({ qp_state: QpState.INIT, pkey_index: 0, port_num: 1, qp_access_flags: ALL_RIGHTS });
      this.postFirstReceives();
    } catch (error) {
      this.pd[Symbol.dispose]();
      cq?.close();
      throw error;
    }
  }

  /** Whether a request can be posted now. If not, a completion is on its way. */
  get hasRoom(): boolean {
    return this.qp.sq_free > 0;
  }

  /** Whether the peer is on this host, and so the same user. */
  get isLocal(): boolean {
    return this.qp.route === 'self' || this.qp.route === 'host';
  }

  /** Resolves once timers and I/O have had a turn. */
  nextTurn(): Promise<void> {
    return new Promise((resolve) => this.runtime.nextTurn(resolve));
  }

  private postFirstReceives(): void {
    this.postReceive(HELLO_IN, HELLO_BYTES);
    for (let index = 1; index < RECEIVES; index++) this.postReceive(FRAMES_IN + index * FRAME_BYTES);
  }

  postReceive(offset: number, length = FRAME_BYTES): void {
    this.gather(this.mr, offset, length);
    receive.wr_id = offset;
    this.qp.post_recv(receive);
  }

  postHello(maxMessageSize: number, privateData: Uint8Array): void {
    const hello = new DataView(this.memory.buffer, HELLO_OUT);
    writeFrame(hello, Frame.HELLO, maxMessageSize, this.ringMr.addr, this.ringMr.rkey);
    this.memory.set(privateData, HELLO_OUT + FRAME_BYTES);
    this.gather(this.mr, HELLO_OUT, FRAME_BYTES + privateData.length);
    this.post(WrOpcode.SEND, 0, 0, 0, undefined);
  }

  postFrame(kind: number, length: number, done?: Completable, addr = 0, rkey = 0): void {
    writeFrame(frame, kind, length, addr, rkey);
    request.sg_list = oneFrame;
    this.post(WrOpcode.SEND, SendFlags.INLINE, 0, 0, done);
  }

  postBatch(position: number, length: number, ringAddr: number, rkey: number, credit: number): void {
    this.gather(this.mr, STAGING + position, length);
    request.imm_data = credit;
    this.post(WrOpcode.RDMA_WRITE_WITH_IMM, 0, ringAddr + position, rkey, undefined);
  }

  /** Chooses the local bytes of the next `post`. Without `mr`, `offset` is a scratch slot. */
  gather(mr: Mr | undefined, offset: number, length: number): void {
    mr ??= this.mr;
    sge.addr = mr.addr + offset;
    sge.length = length;
    sge.lkey = mr.lkey;
    request.sg_list = oneSge;
  }

  /** Chooses the operands of the next `post`. */
  operands(compareAdd: Operand, swap: Operand): void {
    request.compare_add = compareAdd;
    request.swap = swap;
  }

  post(opcode: WrOpcode, flags: number, addr: number, rkey: number, done: Completable | undefined): void {
    const signaled = done !== undefined || ++this.unsignaled === SIGNAL_EVERY;
    if (signaled) this.unsignaled = 0;
    request.wr_id = done;
    request.opcode = opcode;
    request.send_flags = signaled ? flags | SendFlags.SIGNALED : flags;
    request.remote_addr = addr;
    request.rkey = rkey;
    // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- it has the fields of every opcode that we use
    this.qp.post_send(request as SendWr);
    request.wr_id = undefined;
  }

  /** An offset in `memory`. There is a slot for every request that can be posted. */
  takeScratch(): number {
    return this.freeScratch.pop() ?? SCRATCH + this.scratchUsed++ * SCRATCH_BYTES;
  }

  releaseScratch(offset: number): void {
    this.freeScratch.push(offset);
  }

  /** Closes the queue pair and every region, exposed ones included. */
  async close(): Promise<void> {
    try {
      this.pd[Symbol.dispose]();
    } catch (error) {
      // A peer that was stopped in mid-copy pins the memory until it goes on, or dies.
      if (!(error instanceof VerbsError) || error.code !== 'EBUSY') throw error;
      await new Promise<void>((resolve) => new Alarm(this.runtime, resolve).start(STOPPED_PEER_RETRY_US));
      await this.close();
    }
    this.cq.close();
    native.discard(this.memory.buffer);
  }
}
