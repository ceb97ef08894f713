import { Access, SendFlags, WrOpcode } from '../../base/constants.js';
import { alloc } from '../../verbs/alloc.js';
import type { Mr } from '../../verbs/objects.js';
import type { RemoteMemory } from '../../verbs/work-requests.js';
import { checkIntact, Operation, Step } from './operation.js';
import type { Operand, Wire } from './wire.js';

/** On this host a request is copied as it is posted. Pieces let the event loop run between them. */
const PIECE_BYTES = 4 << 20;
/** Reads and writes up to this size pass through a scratch slot, which is cheaper than pinning the caller's bytes. */
const SCRATCH_BYTES = 4096;
const SCRATCH_SLOTS = 64;

/** What the reads, writes and atomics of one connection share. */
export class OneSided {
  /** Reads that are posted and not yet complete, and how many of them pass through a scratch slot. */
  reads = 0;
  scratchReads = 0;
  readonly scratch: Mr<Buffer>;
  readonly freeSlots = Array.from({ length: SCRATCH_SLOTS }, (_, slot) => slot * SCRATCH_BYTES);

  constructor(readonly wire: Wire) {
    this.scratch = wire.pd.reg_mr(alloc(SCRATCH_SLOTS * SCRATCH_BYTES), Access.LOCAL_WRITE);
  }
}

/** A one-sided read or write. */
export class Transfer<T> extends Operation<T> {
  private readonly reads: boolean;
  private readonly length: number;
  private mr: Mr | undefined;
  private posted = 0;
  private slot = 0;

  constructor(
    private readonly shared: OneSided,
    direction: 'read' | 'write',
    private readonly bytes: Uint8Array,
    private readonly remote: RemoteMemory,
    private readonly result: T,
  ) {
    super();
    this.reads = direction === 'read';
    this.length = bytes.length;
  }

  step(): Step {
    const opcode = this.reads ? WrOpcode.RDMA_READ : WrOpcode.RDMA_WRITE;
    // Without the fence, an earlier atomic could see this write.
    const flags = this.reads ? 0 : SendFlags.FENCE;
    if (this.wouldOvertakeRead()) return Step.BLOCKED;
    if (!this.begun) checkIntact(this.bytes, this.length);
    if (this.length > SCRATCH_BYTES) {
      this.postPiece(opcode, flags);
      if (this.posted < this.length) return Step.MORE;
    } else if (this.shared.freeSlots.length === 0) return Step.BLOCKED;
    else this.postThroughScratch(opcode, flags);
    this.countRead(1);
    return Step.POSTED;
  }

  complete(): void {
    this.countRead(-1);
    try {
      if (this.mr) this.shared.wire.giveBack(this.mr);
      else this.leaveScratch();
      this.resolve(this.result);
    } catch (error) {
      this.reject(error);
    }
  }

  /** An earlier read may be into the same bytes, and through a scratch slot it fills them only as it completes. */
  private wouldOvertakeRead(): boolean {
    const { reads, scratchReads } = this.shared;
    return this.reads ? scratchReads > 0 && this.length > SCRATCH_BYTES : reads > 0;
  }

  private countRead(change: number): void {
    if (!this.reads) return;
    this.shared.reads += change;
    if (this.length <= SCRATCH_BYTES) this.shared.scratchReads += change;
  }

  private postPiece(opcode: WrOpcode, flags: number): void {
    const { wire } = this.shared;
    const { remote, posted: offset } = this;
    const length = Math.min(PIECE_BYTES, this.length - offset);
    this.mr ??= wire.borrow(this.bytes, this.reads ? Access.LOCAL_WRITE : 0);
    this.posted += length;
    this.begun = true;
    wire.gather(this.mr, offset, length);
    wire.post(
      opcode,
      flags,
      remote.addr + offset,
      remote.rkey,
      this.posted === this.length ? this : undefined,
    );
  }

  private postThroughScratch(opcode: WrOpcode, flags: number): void {
    const { wire, scratch, freeSlots } = this.shared;
    this.slot = freeSlots.pop()!;
    if (!this.reads && this.length > 0) scratch.buffer.set(this.bytes, this.slot);
    wire.gather(scratch, this.slot, this.length);
    wire.post(opcode, flags, this.remote.addr, this.remote.rkey, this);
  }

  private leaveScratch(): void {
    const { scratch, freeSlots } = this.shared;
    freeSlots.push(this.slot);
    if (!this.reads) return;
    checkIntact(this.bytes, this.length);
    scratch.buffer.copy(this.bytes, 0, this.slot, this.slot + this.length);
  }
}

export class Atomic extends Operation<bigint> {
  private slot = 0;

  /** Without `swap` it is a fetch-and-add. */
  constructor(
    private readonly shared: OneSided,
    private readonly remote: RemoteMemory,
    private readonly compareAdd: Operand,
    private readonly swap?: Operand,
  ) {
    super();
  }

  step(): Step {
    const { wire, scratch, freeSlots } = this.shared;
    if (freeSlots.length === 0) return Step.BLOCKED;
    const opcode = this.swap === undefined ? WrOpcode.ATOMIC_FETCH_AND_ADD : WrOpcode.ATOMIC_CMP_AND_SWP;
    this.slot = freeSlots.pop()!;
    wire.gather(scratch, this.slot, 8);
    wire.operands(this.compareAdd, this.swap ?? 0n);
    wire.post(opcode, 0, this.remote.addr, this.remote.rkey, this);
    return Step.POSTED;
  }

  complete(): void {
    this.shared.freeSlots.push(this.slot);
    this.resolve(this.shared.scratch.buffer.readBigUInt64LE(this.slot));
  }
}
