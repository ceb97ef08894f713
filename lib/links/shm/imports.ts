import { QpType } from '../../base/constants.js';
import { KeyTable } from '../../core/memory/keys.js';
import { LIMITS } from '../../base/limits.js';
import { ALWAYS_THERE, Memory, UNPINNED } from '../../core/memory/memory.js';
import { native } from '../../base/native.js';
import { ReceiveRing } from '../../core/queues/receive-ring.js';
import { Responder } from '../../core/rules/responder.js';
import { loadAcquire } from '../../base/shared-words.js';
import { Segment, LinkWord } from './layout.js';
import { PeerQueuePair } from './peer-queue-pair.js';
import { RingReader } from './ring.js';
import { SharedKeys } from './shared-keys.js';
import { BELL_BYTES, MAX_LINKS } from '../../runtime/bell.js';

const MOST_VIEWED_BYTES = 2 ** 27;

function importMemory(fd: number): Memory | undefined {
  const mapped = fd < 0 ? fd : native.importSegment(fd);
  if (typeof mapped === 'number') return undefined;
  const { slot, bytes } = mapped;
  // V8 takes a view for so much memory of its own, and answers a huge one with full collections.
  const view = (): Uint8Array | undefined => {
    const buffer = bytes > MOST_VIEWED_BYTES ? undefined : viewOf(memory, 0, bytes);
    return buffer && new Uint8Array(buffer);
  };
  const memory = new Memory(ALWAYS_THERE, bytes, { ...UNPINNED, slot }, view);
  return memory;
}

function viewOf(memory: Memory | undefined, offset: number, bytes: number): ArrayBuffer | undefined {
  if (memory === undefined || offset < 0 || offset % 8 !== 0 || offset + bytes > memory.length)
    return undefined;
  const view = native.viewSegment(memory.slot, offset, bytes, false);
  return typeof view === 'number' ? undefined : view;
}

/** All that we have mapped of one peer. What is missing or makes no sense is simply not used directly. */
export class Imports {
  readonly words: Int32Array;
  readonly ring: RingReader;
  readonly keys: KeyTable;
  /** The bell of the peer's thread, once it is mapped, and our bit in it. */
  bell: Int32Array | undefined = undefined;
  bellBit = 0;
  private bellMemory: Memory | undefined = undefined;
  private readonly segments = new Map<number, Memory>();
  private readonly queuePairs = new Map<number, PeerQueuePair>();
  private keysVersion = 0;

  private constructor(
    readonly memory: Memory,
    readonly buffer: ArrayBuffer,
    disguise: number,
  ) {
    const shared = new SharedKeys(buffer);
    this.words = new Int32Array(buffer);
    this.ring = new RingReader(this.words);
    this.keys = new KeyTable(disguise, (key) => shared.read(this.keys.slotOf(key), key, this.segments));
  }

  /** Takes the descriptor of the peer's link segment. */
  static open(fd: number, disguise: number): Imports | undefined {
    const memory = importMemory(fd);
    const buffer = viewOf(memory, 0, Segment.BYTES);
    if (memory !== undefined && buffer !== undefined) return new Imports(memory, buffer, disguise);
    memory?.release();
    return undefined;
  }

  /** Drops our copies of keys if the peer has withdrawn any. False if it has withdrawn all, for good. */
  refreshKeys(): boolean {
    const version = loadAcquire(this.words, LinkWord.KEYS_VERSION);
    if (version !== this.keysVersion) this.forgetKeys(version);
    return version !== 0;
  }

  private forgetKeys(version: number): void {
    this.keysVersion = version;
    this.keys.forgetLoaded();
  }

  /** Without a bell, the peer is woken by its socket for all news. */
  addBell(bit: number, fd: number): void {
    this.bellMemory?.release();
    this.bellMemory = importMemory(fd);
    const buffer = bit >>> 0 < MAX_LINKS ? viewOf(this.bellMemory, 0, BELL_BYTES) : undefined;
    this.bell = buffer && new Int32Array(buffer);
    this.bellBit = bit;
  }

  addSegment(id: number, fd: number): void {
    this.removeSegment(id);
    const memory = importMemory(fd);
    if (memory !== undefined) this.segments.set(id, memory);
  }

  removeSegment(id: number): void {
    const memory = this.segments.get(id);
    if (memory === undefined) return;
    this.segments.delete(id);
    this.keys.forgetLoaded();
    memory.release();
  }

  addQueuePair([, qpn, type, pd, hasSrq, segment, offset, depth, maxSge]: Int32Array): void {
    this.removeQueuePair(qpn);
    const qpType = [QpType.RC, QpType.UC].find((known: number) => known === type);
    if (qpType === undefined || depth >>> 0 > LIMITS.max_qp_wr || maxSge >>> 0 > LIMITS.max_sge) return;
    const buffer = viewOf(this.segments.get(segment), offset, ReceiveRing.bytesFor(depth, maxSge));
    if (buffer === undefined) return;
    const ring = new ReceiveRing(depth, maxSge, buffer);
    // An owner does not wait for us to revoke a key that no receive names, and may name it afterwards.
    ring.onPosted = () => this.refreshKeys();
    const responder = new Responder(qpn, qpType, this.keys, pd, pd);
    this.queuePairs.set(qpn, new PeerQueuePair(responder, ring, hasSrq ? undefined : ring));
  }

  removeQueuePair(qpn: number): void {
    const peer = this.queuePairs.get(qpn);
    if (peer !== undefined) peer.gone = true;
    this.queuePairs.delete(qpn);
  }

  queuePair(qpn: number): PeerQueuePair | undefined {
    return this.queuePairs.get(qpn);
  }

  close(): void {
    for (const qpn of this.queuePairs.keys()) this.removeQueuePair(qpn);
    for (const id of this.segments.keys()) this.removeSegment(id);
    this.bellMemory?.release();
    this.memory.release();
  }
}
