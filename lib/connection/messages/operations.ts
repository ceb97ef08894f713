import { Access, SendFlags, WrOpcode } from '../../base/constants.js';
import { invalid } from '../../base/errors.js';
import type { Mr } from '../../verbs/mr.js';
import type { RemoteMemory } from '../../verbs/work-requests.js';
import { Deferred } from '../../base/deferred.js';
import type { Outbox } from './outbox.js';
import { Frame } from './protocol.js';
import { type Completable, type Operand, SCRATCH_BYTES, type Wire } from './wire.js';

/** On this host a request is copied as it is posted. Pieces let the event loop run between them. */
const PIECE_BYTES = 4 << 20;

export enum Step {
  /** Nothing can be done until the peer answers. */
  BLOCKED,
  MORE,
  /** The last request is posted, and its completion settles the operation. */
  POSTED,
  SETTLED,
}

/** One call on a connection, from its place in the queue to its completion. */
export abstract class Operation<T = void> extends Deferred<T> implements Completable {
  /** Part of it has gone to the peer, so it can no longer be called off. */
  begun = false;

  /** Posts at most one request. The send queue has room. */
  abstract step(wire: Wire, outbox: Outbox): Step;
  abstract complete(): void;
}

/** The caller's bytes, which must not shrink while they wait. */
abstract class BytesOperation<T = void> extends Operation<T> {
  protected readonly length: number;
  protected mr: Mr | undefined;
  protected posted = 0;

  constructor(private readonly bytes: Uint8Array) {
    super();
    this.length = bytes.length;
  }

  protected intactBytes(): Uint8Array {
    if (this.bytes.length !== this.length) throw invalid('the buffer was detached or resized while in use');
    return this.bytes;
  }

  /** `last` is told when the last piece has completed. */
  protected postPiece(
    wire: Wire,
    opcode: WrOpcode,
    flags: number,
    to: RemoteMemory,
    last?: Completable,
  ): void {
    const offset = this.posted;
    const length = Math.min(PIECE_BYTES, this.length - offset);
    this.posted += length;
    this.begun = true;
    wire.gather(this.mr, offset, length);
    wire.post(opcode, flags, to.addr + offset, to.rkey, this.posted === this.length ? last : undefined);
  }
}

/** A small message that could not be packed at once. */
export class SmallSend extends BytesOperation {
  step(_wire: Wire, outbox: Outbox): Step {
    if (!outbox.pack(this.intactBytes())) return Step.BLOCKED;
    this.complete();
    return Step.SETTLED;
  }

  complete(): void {
    this.resolve();
  }
}

export class LargeSend extends BytesOperation {
  private target: RemoteMemory | undefined;

  step(wire: Wire, outbox: Outbox): Step {
    this.mr ??= wire.pd.reg_mr(this.intactBytes(), 0);
    this.target ??= outbox.takeGrant(this.length);
    if (this.target === undefined) {
      if (!this.begun) wire.postFrame(Frame.ASK, this.length);
      this.begun = true;
      return Step.BLOCKED;
    }
    if (this.posted < this.length) {
      this.postPiece(wire, WrOpcode.RDMA_WRITE, 0, this.target);
      return Step.MORE;
    }
    wire.postFrame(Frame.LANDED, this.length, this);
    outbox.countDelivery();
    return Step.POSTED;
  }

  complete(): void {
    this.mr?.close();
    this.resolve();
  }
}

/** A one-sided read or write. */
export class Transfer<T> extends BytesOperation<T> {
  private readonly reads: boolean;
  private scratch = 0;

  constructor(
    private readonly wire: Wire,
    direction: 'read' | 'write',
    bytes: Uint8Array,
    private readonly remote: RemoteMemory,
    private readonly result: T,
  ) {
    super(bytes);
    this.reads = direction === 'read';
  }

  step(wire: Wire): Step {
    const opcode = this.reads ? WrOpcode.RDMA_READ : WrOpcode.RDMA_WRITE;
    // Without the fence, an earlier atomic could see this write.
    const flags = this.reads ? 0 : SendFlags.FENCE;
    if (this.wouldOvertakeRead()) return Step.BLOCKED;
    if (this.length > SCRATCH_BYTES) {
      this.mr ??= wire.pd.reg_mr(this.intactBytes(), this.reads ? Access.LOCAL_WRITE : 0);
      this.postPiece(wire, opcode, flags, this.remote, this);
      if (this.posted < this.length) return Step.MORE;
    } else this.postThroughScratch(opcode, flags);
    this.countRead(1);
    return Step.POSTED;
  }

  complete(): void {
    this.countRead(-1);
    try {
      if (this.mr) this.mr.close();
      else this.leaveScratch();
      this.resolve(this.result);
    } catch (error) {
      this.reject(error);
    }
  }

  /** An earlier read may be into the same bytes, and through a scratch slot it fills them only as it completes. */
  private wouldOvertakeRead(): boolean {
    const { reads, scratchReads } = this.wire;
    return this.reads ? scratchReads > 0 && this.length > SCRATCH_BYTES : reads > 0;
  }

  private countRead(change: number): void {
    if (!this.reads) return;
    this.wire.reads += change;
    if (this.length <= SCRATCH_BYTES) this.wire.scratchReads += change;
  }

  private postThroughScratch(opcode: WrOpcode, flags: number): void {
    const { wire } = this;
    const bytes = this.intactBytes();
    this.scratch = wire.takeScratch();
    if (!this.reads && this.length > 0) wire.memory.set(bytes, this.scratch);
    wire.gather(undefined, this.scratch, this.length);
    wire.post(opcode, flags, this.remote.addr, this.remote.rkey, this);
  }

  private leaveScratch(): void {
    this.wire.releaseScratch(this.scratch);
    if (this.reads) this.wire.memory.copy(this.intactBytes(), 0, this.scratch, this.scratch + this.length);
  }
}

export class Atomic extends Operation<bigint> {
  private scratch = 0;

  /** Without `swap` it is a fetch-and-add. */
  constructor(
    private readonly wire: Wire,
    private readonly remote: RemoteMemory,
    private readonly compareAdd: Operand,
    private readonly swap?: Operand,
  ) {
    super();
  }

  step(wire: Wire): Step {
    const opcode = this.swap === undefined ? WrOpcode.ATOMIC_FETCH_AND_ADD : WrOpcode.ATOMIC_CMP_AND_SWP;
    this.scratch = wire.takeScratch();
    wire.gather(undefined, this.scratch, 8);
    wire.operands(this.compareAdd, this.swap ?? 0n);
    wire.post(opcode, 0, this.remote.addr, this.remote.rkey, this);
    return Step.POSTED;
  }

  complete(): void {
    this.wire.releaseScratch(this.scratch);
    this.resolve(this.wire.memory.readBigUInt64LE(this.scratch));
  }
}

/** END or CLOSE, behind everything called before it. */
export class Marker extends Operation {
  constructor(private readonly kind: typeof Frame.END | typeof Frame.CLOSE) {
    super();
  }

  step(wire: Wire, outbox: Outbox): Step {
    // The peer may leave as soon as it sees CLOSE, and then nothing could be asked for again.
    if (this.kind === Frame.CLOSE && outbox.awaitsCompletion) return Step.BLOCKED;
    wire.postFrame(this.kind, outbox.inbox.deliveries, this);
    return Step.POSTED;
  }

  complete(): void {
    this.resolve();
  }
}
