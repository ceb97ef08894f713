import type { Context } from '../../core/context.js';
import { orThrow } from '../../base/errors.js';
import type { Gid } from '../../base/gid.js';
import { MAX_MTU_BYTES } from '../../base/limits.js';
import { Memory } from '../../core/memory/memory.js';
import { native } from '../../base/native.js';
import type { Path } from '../../core/path.js';
import { loadAcquire, storeRelease } from '../../base/shared-words.js';
import type { Deliver } from '../format/arrival.js';
import { fence } from '../../base/barrier.js';
import { BatchingLink } from '../batching-link.js';
import { reactor } from '../../runtime/reactor.js';
import type { Imports } from './imports.js';
import { Segment, LinkWord } from './layout.js';
import {
  GROUP_PACKET_AT,
  PACKET_AT,
  recordBytes,
  RING_BYTES,
  RingRecord,
  RingWriter,
  STRIDE_BYTES,
} from './ring.js';
import { isMet, RecordReader } from './record-reader.js';
import { AT_OWNER } from './shared-keys.js';
import { StreamPacer } from './stream-pacer.js';
import { UnreadMessages } from './unread-messages.js';
import type { Range } from '../../core/memory/range.js';
import type { Demand } from '../../core/runtime.js';
import { ringBell } from '../../runtime/bell.js';

const ROOM_FOR_INLINE = Segment.RING_BYTES >> 2;

/** Packets, and records of receives filled directly, between two devices through a ring in each direction. */
export abstract class RingLink extends BatchingLink {
  readonly route = 'host';
  readonly lossless = true;
  readonly mtuBytes = MAX_MTU_BYTES;
  readonly bufferBytes = Segment.RING_BYTES;
  readonly view: DataView;
  protected readonly buffer = orThrow(
    native.alloc(Segment.BYTES, true),
    'make a link to a peer on this host',
  );
  readonly memory = Memory.own(this.buffer);
  protected readonly words = new Int32Array(this.buffer);
  protected readonly writer = new RingWriter(this.words);
  /** Undefined until the peer's greeting has been read. */
  imports: Imports | undefined = undefined;
  /** One of the two lacks membarrier. */
  protected fences = true;
  readonly records = new RecordReader(this, this.context, this.deliver);
  private readonly pacer = new StreamPacer();
  unread: UnreadMessages | undefined = undefined;
  /** The ring position at which those who wait for room last tried. */
  private triedAt = 0;
  /** Where the reader stood when the ring was last found full, and since when. */
  private fullAt = -1;
  private fullSinceUs = 0.5;

  constructor(
    context: Context,
    deliver: Deliver,
    readonly peerGid: Gid,
  ) {
    super(context, deliver);
    this.view = new DataView(this.buffer);
  }

  protected abstract sendWake(): void;
  /** Has the ring looked at once more, behind a barrier, before this thread stops polling it. */
  protected abstract startPolling(): void;
  protected abstract lose(reason: string): void;

  get position(): number {
    return this.writer.position;
  }

  /** Whether the peer has dealt with all that we wrote up to this position. */
  hasConsumed(position: number): boolean {
    const { writer } = this;
    // Measured back from the writer, so that a position of long ago does not look like a new one.
    const behind = (writer.position - position) >>> 0;
    return (
      behind >= ((writer.position - writer.consumed) | 0) ||
      behind >= ((writer.position - this.readConsumed()) | 0)
    );
  }

  /** Whether the peer has written, or is waiting to write, something that we have not read. */
  get hasNews(): boolean {
    const { imports } = this;
    return (
      imports !== undefined &&
      (loadAcquire(imports.words, LinkWord.WANTS_ROOM) !== 0 || imports.ring.peek() !== 0)
    );
  }

  hasRoom(bytes: number): boolean {
    if (this.writer.unpublishedBytes >= STRIDE_BYTES) this.sendBatch();
    return this.fits(recordBytes(GROUP_PACKET_AT + 4 + bytes));
  }

  fits(bytes: number): boolean {
    return this.writer.fits(bytes) || this.fitsByNow(bytes);
  }

  cloggedForUs(): number {
    const nowUs = reactor.nowUs();
    if (this.fullAt !== this.writer.consumed) {
      this.fullAt = this.writer.consumed;
      this.fullSinceUs = nowUs;
    }
    return nowUs - this.fullSinceUs;
  }

  private fitsByNow(bytes: number): boolean {
    this.readConsumed();
    return this.writer.fits(bytes);
  }

  add(path: Path, bytes: number, _resend: boolean, headerBytes: number): number {
    const toGroup = path.destination.isMulticast;
    const shift = headerBytes & 4;
    const packetAt = (toGroup ? GROUP_PACKET_AT : PACKET_AT) + shift;
    const at = this.writer.add(
      (bytes << 8) | (toGroup ? RingRecord.GROUP_PACKET : RingRecord.PACKET),
      recordBytes(packetAt + bytes),
    );
    this.words[at + 1] = path.trafficClass | (path.hopLimit << 8) | (shift === 0 ? 0 : RingRecord.SHIFTED);
    if (toGroup) path.destination.write(this.words, at + 2);
    return (at << 2) + packetAt;
  }

  explainRefusal(qpn: number, reason: string): void {
    const size = recordBytes(PACKET_AT + reason.length);
    if (this.closed || !this.fits(size)) return;
    const at = this.writer.add((reason.length << 8) | RingRecord.REASON, size);
    this.words[at + 1] = qpn;
    Buffer.from(this.buffer).write(reason, (at << 2) + PACKET_AT, 'latin1');
  }

  /** Tells of a receive that we have filled, and of `repeats` more like it. The room has been checked. */
  addReceived(qpn: number, summary: number, bytes: number, immediate: number, repeats: number): void {
    const first = summary | RingRecord.RECEIVED | (repeats << RingRecord.REPEATS_SHIFT);
    this.writer.addCompletion(first, RingRecord.HEADER_BYTES, qpn, bytes, immediate);
  }

  /** False if the peer is so far behind that its receives had better be filled directly. */
  hasRoomForInline(messages: number): boolean {
    return this.fits(ROOM_FOR_INLINE) && (this.unread ??= new UnreadMessages(this)).hasRoom(messages);
  }

  /** Adds a record for a checked SEND, so that one cache line brings both the news and the bytes. Returns where those go. */
  addInline(
    qpn: number,
    summary: number,
    bytes: number,
    immediate: number,
    target: Memory,
    offset: number,
  ): number {
    const { writer } = this;
    const size = recordBytes(RingRecord.HEADER_BYTES + bytes);
    writer.claimAhead();
    const payloadAt = writer.addCompletion(summary | RingRecord.INLINE, size, qpn, bytes, immediate);
    this.unread?.add(target, offset, bytes, writer.position);
    return payloadAt;
  }

  /** Whether only the peer can fill these bytes now: they are out of our reach, or an inline message has yet to land there. */
  needsOwnerAt(memory: Memory, offset: number, length: number): boolean {
    return memory === AT_OWNER || (this.unread !== undefined && this.unread.overlap(memory, offset, length));
  }

  /** The same for the first `bytes` of a checked list. */
  needsOwner(first: Range, bytes: number): boolean {
    for (let range = first, left = bytes; left > 0; range = range.extend()) {
      const length = Math.min(left, range.length);
      if (this.needsOwnerAt(range.memory, range.offset, length)) return true;
      if ((left -= length) === 0) break;
    }
    return false;
  }

  /** Shows the peer what has been added. False if that is nothing. */
  publish(): boolean {
    return this.writer.publish();
  }

  /** Costs nothing while the peer polls this link, and one system call for each time that it has gone to sleep. */
  wakePeer(): void {
    if (this.fences) fence();
    const { imports } = this;
    if (imports === undefined || loadAcquire(imports.words, LinkWord.POLLED) === 0) this.ringPeer(imports);
  }

  private ringPeer(imports: Imports | undefined): void {
    if (imports?.bell === undefined) this.sendWake();
    else if (
      Atomics.exchange(imports.words, LinkWord.RUNG, 1) === 0 &&
      ringBell(imports.bell, imports.bellBit)
    )
      this.sendWake();
  }

  protected attach(imports: Imports): void {
    this.imports = imports;
    storeRelease(imports.words, LinkWord.MAPPED, 1);
    this.records.attach(imports, this.peerGid);
  }

  protected transmit(): void {
    if (this.writer.publish()) this.wakePeer();
  }

  protected awaitRoom(): void {
    this.triedAt = this.writer.consumed;
    if (this.words[LinkWord.WANTS_ROOM] !== 0) return;
    storeRelease(this.words, LinkWord.WANTS_ROOM, 1);
    this.startPolling();
  }

  protected serveWaiting(): void {
    if (this.receiving || (this.readConsumed() === this.triedAt && this.triedAt !== this.position)) return;
    this.resumeWaiting();
    if (this.waiting.size === 0) storeRelease(this.words, LinkWord.WANTS_ROOM, 0);
  }

  /** False if there is no news. */
  protected look(imports: Imports, demand: Demand | undefined): boolean {
    const { ring } = imports;
    const { pacer, records } = this;
    pacer.pause();
    if (ring.peek() === 0) {
      pacer.onNothing();
      return false;
    }
    const start = ring.position;
    records.completions = 0;
    this.drain(imports, demand);
    const bytes = (ring.position - start) | 0;
    pacer.onNews(this.writer.position, records.hasCaughtUp, bytes, records.completions, records.receiveDepth);
    return true;
  }

  /** Reads all that was there when it began, or enough for `demand`. A peer that keeps writing cannot hold it for longer. */
  protected drain(imports: Imports, demand: Demand | undefined): void {
    const { ring } = imports;
    const start = ring.position;
    const enough = demand === undefined ? 0 : (demand.tail + demand.wanted) | 0;
    while (!this.receiving && ((ring.position - start) | 0) < RING_BYTES && ring.peek() !== 0) {
      reactor.noteArrival();
      this.beginReceiving();
      const sound = this.records.readStride(imports, demand, enough);
      this.endReceiving();
      storeRelease(this.words, LinkWord.CONSUMED, ring.position);
      if (!sound) {
        this.lose('the peer wrote nonsense to its ring');
        return;
      }
      if (this.fences) fence();
      if (loadAcquire(imports.words, LinkWord.WANTS_ROOM) !== 0) this.wakePeer();
      if (this.records.hasCaughtUp || isMet(demand, enough)) return;
    }
  }

  private readConsumed(): number {
    if (this.imports !== undefined) this.writer.consumed = loadAcquire(this.imports.words, LinkWord.CONSUMED);
    return this.writer.consumed;
  }
}
