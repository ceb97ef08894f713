import { Summary } from '../../core/queues/completion-queue.js';
import type { Context } from '../../core/context.js';
import { orThrow } from '../../base/errors.js';
import { Gid } from '../../base/gid.js';
import { MAX_MTU_BYTES, ROCE_PORT } from '../../base/limits.js';
import { Memory } from '../../core/memory/memory.js';
import { native } from '../../base/native.js';
import type { Path } from '../../core/path.js';
import { loadAcquire, storeRelease } from '../../base/shared-words.js';
import { Arrival, type Deliver } from '../format/arrival.js';
import { fence } from '../../base/barrier.js';
import { BatchingLink } from '../batching-link.js';
import { reactor, type MemorySource } from '../../runtime/reactor.js';
import type { Imports } from './imports.js';
import { Segment, LinkWord } from './layout.js';
import { Record, recordBytes, RING_BYTES, RingWriter, type RingReader } from './ring.js';

/** Writer and reader hand over this much at a time, so that both copy at once. */
const STRIDE_BYTES = 32_768;
/** Longer than a healthy peer waits for a core or for its collector. */
const CLOGGED_US = 50_000;
const PACKET_AT = 8;
const GROUP_PACKET_AT = PACKET_AT + 16;
/** What a record may say of a completion: one of the two receive opcodes, immediate data, solicited. */
const SUMMARY_BITS = (0x81 << Summary.OPCODE_SHIFT) | (2 << Summary.FLAGS_SHIFT) | Summary.SOLICITED;

/** Packets, and records of receives filled directly, between two devices through a ring in each direction. */
export abstract class RingLink extends BatchingLink implements MemorySource {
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
  private readonly writer = new RingWriter(this.words);
  /** Undefined until the peer's greeting has been read. */
  imports: Imports | undefined = undefined;
  private arrival: Arrival | undefined = undefined;
  /** One of the two lacks membarrier. */
  protected fences = true;
  private sleepsAnswered = 0;
  private readonly group = new Gid();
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

  abstract progress(): void;
  protected abstract sendWake(): void;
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
    return this.fits(recordBytes(GROUP_PACKET_AT + bytes));
  }

  fits(bytes: number): boolean {
    return this.writer.fits(bytes) || this.fitsByNow(bytes);
  }

  isClogged(): boolean {
    const nowUs = reactor.nowUs();
    if (this.fullAt !== this.writer.consumed) {
      this.fullAt = this.writer.consumed;
      this.fullSinceUs = nowUs;
    }
    return nowUs - this.fullSinceUs >= CLOGGED_US;
  }

  private fitsByNow(bytes: number): boolean {
    this.readConsumed();
    return this.writer.fits(bytes);
  }

  add(path: Path, bytes: number): number {
    const toGroup = path.destination.isMulticast;
    const packetAt = toGroup ? GROUP_PACKET_AT : PACKET_AT;
    const at = this.writer.add(
      (bytes << 8) | (toGroup ? Record.GROUP_PACKET : Record.PACKET),
      recordBytes(packetAt + bytes),
    );
    this.words[at + 1] = path.trafficClass | (path.hopLimit << 8);
    if (toGroup) path.destination.write(this.words, at + 2);
    return (at << 2) + packetAt;
  }

  explainRefusal(qpn: number, reason: string): void {
    const size = recordBytes(PACKET_AT + reason.length);
    if (this.closed || !this.fits(size)) return;
    const at = this.writer.add((reason.length << 8) | Record.REASON, size);
    this.words[at + 1] = qpn;
    Buffer.from(this.buffer).write(reason, (at << 2) + PACKET_AT, 'latin1');
  }

  /** Tells of a receive that we have filled. The room has been checked. */
  addReceived(qpn: number, summary: number, bytes: number, immediate: number): void {
    this.writer.addReceived(summary, qpn, bytes, immediate);
  }

  sleep(): void {
    storeRelease(this.words, LinkWord.SLEEPS, this.words[LinkWord.SLEEPS] + 1);
  }

  /** One system call for each time that the peer goes to sleep, and none while it polls. */
  wakePeer(): void {
    if (this.fences) fence();
    const sleeps = this.imports === undefined ? -1 : loadAcquire(this.imports.words, LinkWord.SLEEPS);
    if (sleeps === this.sleepsAnswered && sleeps !== -1) return;
    this.sleepsAnswered = sleeps;
    this.sendWake();
  }

  protected attach(imports: Imports): void {
    this.imports = imports;
    this.arrival = new Arrival(this, new DataView(imports.buffer), imports.memory);
    this.arrival.envelope.source = this.peerGid;
    this.arrival.envelope.destinationPort = ROCE_PORT;
  }

  protected transmit(): void {
    if (this.writer.publish()) this.wakePeer();
  }

  protected awaitRoom(): void {
    this.triedAt = this.writer.consumed;
    if (this.words[LinkWord.WANTS_ROOM] !== 0) return;
    storeRelease(this.words, LinkWord.WANTS_ROOM, 1);
    reactor.markAwake(this); // going to sleep looks once more, behind a barrier
  }

  protected serveWaiting(): void {
    if (this.receiving || (this.readConsumed() === this.triedAt && this.triedAt !== this.position)) return;
    this.resumeWaiting();
    if (this.waiting.size === 0) storeRelease(this.words, LinkWord.WANTS_ROOM, 0);
  }

  /** Reads all that was there when it began. A peer that keeps writing cannot hold it for longer. */
  protected drain({ ring, words: peerWords }: Imports): void {
    const start = ring.position;
    while (!this.receiving && ((ring.position - start) | 0) < RING_BYTES && ring.peek() !== 0) {
      reactor.noteArrival();
      this.beginReceiving();
      const sound = this.readStride(ring);
      this.endReceiving();
      storeRelease(this.words, LinkWord.CONSUMED, ring.position);
      if (!sound) {
        this.lose('the peer wrote nonsense to its ring');
        return;
      }
      if (this.fences) fence();
      if (loadAcquire(peerWords, LinkWord.WANTS_ROOM) !== 0) this.wakePeer();
    }
  }

  private readConsumed(): number {
    if (this.imports !== undefined) this.writer.consumed = loadAcquire(this.imports.words, LinkWord.CONSUMED);
    return this.writer.consumed;
  }

  private readStride(ring: RingReader): boolean {
    const { words } = ring;
    for (let read = 0, first = ring.peek(); first !== 0 && read < STRIDE_BYTES; first = ring.peek()) {
      const { at } = ring;
      // oxlint-disable-next-line typescript/no-unsafe-enum-assignment -- `readPacket` refuses any other number
      const kind: Record = first & Record.KIND;
      let bytes: number = Record.RECEIVED_BYTES;
      if (kind === Record.RECEIVED)
        this.onReceived(first & SUMMARY_BITS, words[at + 1], words[at + 2], words[at + 3]);
      else if (kind === Record.REASON) bytes = this.readReason(ring, first >>> 8);
      else bytes = kind === Record.WRAP ? ring.bytesToEnd : this.readPacket(ring, kind, first >>> 8);
      if (bytes === 0) return false;
      ring.skip(bytes);
      read += bytes;
    }
    return true;
  }

  private onReceived(summary: number, qpn: number, bytes: number, last: number): void {
    const qp = this.context.queuePairs.get(qpn);
    if (qp?.exposure === undefined || qp.path?.link !== this || qp.ownRq.held === 0)
      this.context.counters.drop_no_qp++;
    else qp.reportReceive(qp.ownRq.claim(), summary, bytes, last, 0, 0);
  }

  /** Returns the size of the record, or 0 if it is none. */
  private readReason({ at, words, bytesToEnd }: RingReader, bytes: number): number {
    const size = recordBytes(PACKET_AT + bytes);
    if (size > bytesToEnd) return 0;
    const qp = this.context.queuePairs.get(words[at + 1]);
    if (qp?.path?.link === this)
      qp.peerReason = Buffer.from(words.buffer, (at << 2) + PACKET_AT, bytes).toString('latin1');
    return size;
  }

  /** Returns the size of the record, or 0 if it is none. */
  private readPacket(ring: RingReader, kind: Record, bytes: number): number {
    const { arrival, context } = this;
    const { at, words } = ring;
    const packetAt = kind === Record.PACKET ? PACKET_AT : GROUP_PACKET_AT;
    const size = recordBytes(packetAt + bytes);
    if (
      arrival === undefined ||
      (kind !== Record.PACKET && kind !== Record.GROUP_PACKET) ||
      size > ring.bytesToEnd
    )
      return 0;
    const { envelope } = arrival;
    if (kind === Record.GROUP_PACKET) this.group.read(words, at + 2);
    envelope.destination = kind === Record.PACKET ? context.hostGid : this.group;
    envelope.trafficClass = words[at + 1] & 0xff;
    envelope.hopLimit = (words[at + 1] >> 8) & 0xff;
    this.deliver(arrival, (at << 2) + packetAt, bytes);
    return size;
  }
}
