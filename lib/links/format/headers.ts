import { Range } from '../../core/memory/range.js';
import { ACKNOWLEDGE, BTH_BYTES, Has, KINDS, type PacketKind } from './opcodes.js';

const TWO_TO_32 = 2 ** 32;
/** Where bit 53 of an address lies in its high word. */
const TOP_SHIFT = 21;

/** The transport headers of one packet. Which fields count depends on `kind`; 32-bit ones are signed. */
export class Headers {
  kind: PacketKind = ACKNOWLEDGE;
  solicited = false;
  migRequest = false;
  ackRequest = false;
  pkey = 0;
  destQp = 0;
  psn = 0;
  qkey = 0;
  srcQp = 0;
  readonly remote = new Range();
  addressHigh = 0;
  addressLow = 0;
  /** The first 64-bit operand: what to swap in, what to add, or in an answer the old value. */
  valueHigh = 0;
  valueLow = 0;
  compareHigh = 0;
  compareLow = 0;
  syndrome = 0;
  msn = 0;
  immediate = 0;
  payloadBytes = 0;

  /** From the BTH to the padding. */
  get packetBytes(): number {
    return this.kind.headerBytes + ((this.payloadBytes + 3) & ~3);
  }

  setAddress({ addr, addrTop }: Range, offset: number): void {
    const high = Math.floor(addr / TWO_TO_32);
    const low = addr - high * TWO_TO_32 + offset;
    this.addressHigh = ((addrTop << TOP_SHIFT) + high + (low >= TWO_TO_32 ? 1 : 0)) | 0;
    this.addressLow = low | 0;
  }

  /** Writes the headers and the padding. The payload is copied in later. */
  encode(view: DataView, start: number): void {
    const { bits, opcode } = this.kind;
    const padding = -this.payloadBytes & 3;
    const flags = (this.solicited ? 0x80 : 0) | (this.migRequest ? 0x40 : 0) | (padding << 4);
    view.setInt32(start, (opcode << 24) | (flags << 16) | this.pkey);
    view.setInt32(start + 4, this.destQp);
    view.setInt32(start + 8, (this.ackRequest ? 1 << 31 : 0) | (this.psn & 0xffffff));
    let at = start + BTH_BYTES;
    if (bits & Has.DETH) at = writePair(view, at, this.qkey, this.srcQp);
    if (bits & (Has.RETH | Has.ATOMIC_ETH)) {
      at = writePair(view, at, this.addressHigh, this.addressLow);
      at = writeWord(view, at, this.remote.key);
      if (bits & Has.RETH) at = writeWord(view, at, this.remote.length);
      else
        at = writePair(
          view,
          writePair(view, at, this.valueHigh, this.valueLow),
          this.compareHigh,
          this.compareLow,
        );
    }
    if (bits & Has.AETH) at = writeWord(view, at, (this.syndrome << 24) | (this.msn & 0xffffff));
    if (bits & Has.ATOMIC_ACK_ETH) at = writePair(view, at, this.valueHigh, this.valueLow);
    if (bits & Has.IMMEDIATE) at = writeWord(view, at, this.immediate);
    if (padding !== 0) view.setInt32(at + (this.payloadBytes & ~3), 0);
  }

  /** Reads a packet of `bytes` bytes without its ICRC. False if it is malformed (PK-9). */
  decode(view: DataView, start: number, bytes: number): boolean {
    if (bytes < BTH_BYTES || (bytes & 3) !== 0) return false;
    const head = view.getInt32(start);
    const kind = KINDS[head >>> 24];
    if (kind === undefined || (head & 0xf0000) !== 0) return false;
    const { bits } = kind;
    const payloadBytes = bytes - kind.headerBytes - ((head >> 20) & 3);
    if (payloadBytes < 0 || (payloadBytes > 0 && (bits & Has.PAYLOAD) === 0)) return false;
    const sequence = view.getInt32(start + 8);
    this.kind = kind;
    this.payloadBytes = payloadBytes;
    this.solicited = (head & 0x800000) !== 0;
    this.migRequest = (head & 0x400000) !== 0;
    this.pkey = head & 0xffff;
    this.destQp = view.getInt32(start + 4) & 0xffffff;
    this.ackRequest = sequence < 0;
    this.psn = sequence & 0xffffff;
    const at = start + BTH_BYTES;
    if (bits & Has.DETH) {
      this.qkey = view.getInt32(at);
      this.srcQp = view.getInt32(at + 4) & 0xffffff;
    } else if (bits & (Has.RETH | Has.ATOMIC_ETH)) this.decodeRemote(view, at, (bits & Has.RETH) === 0);
    else if (bits & Has.AETH) this.decodeAnswer(view, at, (bits & Has.ATOMIC_ACK_ETH) !== 0);
    if (bits & Has.IMMEDIATE) this.immediate = view.getInt32(start + kind.headerBytes - 4);
    return true;
  }

  private decodeRemote(view: DataView, at: number, atomic: boolean): void {
    const { remote } = this;
    this.addressHigh = view.getInt32(at);
    this.addressLow = view.getInt32(at + 4);
    remote.addrTop = this.addressHigh >>> TOP_SHIFT;
    remote.addr = (this.addressHigh & ((1 << TOP_SHIFT) - 1)) * TWO_TO_32 + (this.addressLow >>> 0);
    remote.key = view.getInt32(at + 8);
    remote.length = atomic ? 8 : view.getUint32(at + 12);
    if (!atomic) return;
    this.valueHigh = view.getInt32(at + 12);
    this.valueLow = view.getInt32(at + 16);
    this.compareHigh = view.getInt32(at + 20);
    this.compareLow = view.getInt32(at + 24);
  }

  private decodeAnswer(view: DataView, at: number, atomic: boolean): void {
    const word = view.getInt32(at);
    this.syndrome = word >>> 24;
    this.msn = word & 0xffffff;
    if (!atomic) return;
    this.valueHigh = view.getInt32(at + 4);
    this.valueLow = view.getInt32(at + 8);
  }
}

function writeWord(view: DataView, at: number, word: number): number {
  view.setInt32(at, word);
  return at + 4;
}

function writePair(view: DataView, at: number, first: number, second: number): number {
  return writeWord(view, writeWord(view, at, first), second);
}
