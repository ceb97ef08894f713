import type { Context } from '../core/context.js';
import { copies } from '../core/memory/copy-queue.js';
import type { Gid } from '../base/gid.js';
import { Envelope, ipHeaderBytes, ipPacket, UDP_HEADER_BYTES } from '../core/ip-header.js';
import { MAX_MTU_BYTES, ROCE_PORT } from '../base/limits.js';
import { Memory } from '../core/memory/memory.js';
import { native } from '../base/native.js';
import type { Path } from '../core/path.js';
import type { Timer } from '../core/timers.js';
import { BatchingLink } from '../links/batching-link.js';
import type { Capture } from '../links/capture.js';
import type { NetworkLink } from '../links/network.js';
import { Arrival } from '../links/format/arrival.js';
import { dispatcher } from '../engines/dispatch.js';
import { BTH_BYTES, ICRC_BYTES } from '../links/format/opcodes.js';

/** A packet on the simulated wire. */
export interface Frame {
  envelope: Envelope;
  /** The whole IP packet. */
  ip: Buffer;
  resend: boolean;
}

/** What carries a link's packets. */
export interface Medium {
  carry(frame: Frame, path: Path): void;
  remove(station: Station): void;
}

/** Whatever has an address on a simulated network. */
export interface Station {
  readonly gid: Gid;
  isMember(group: Gid): boolean;
  /** The packets that arrive at one moment. */
  receive(frames: Frame[]): void;
}

export const MAX_PACKET_BYTES = 2 * MAX_MTU_BYTES;
const BUFFER_BYTES = 4 * MAX_PACKET_BYTES;

/** Wraps a packet that has no ICRC yet. */
export function frameOf(envelope: Envelope, packet: Uint8Array, resend: boolean): Frame {
  envelope.sourcePort ||= ROCE_PORT;
  envelope.udpPayloadBytes = packet.length + ICRC_BYTES;
  const ip = ipPacket(envelope, packet);
  if (packet.length >= BTH_BYTES) ip.writeUInt32LE(native.icrc(ip) >>> 0, ip.length - ICRC_BYTES);
  return { envelope, ip, resend };
}

/** From the BTH to the padding. */
export function packetOf({ envelope, ip }: Frame): Buffer {
  return ip.subarray(ipHeaderBytes(envelope.source) + UDP_HEADER_BYTES, -ICRC_BYTES);
}

export function isIntact(frame: Frame): boolean {
  const { ip } = frame;
  return (
    packetOf(frame).length >= BTH_BYTES && native.icrc(ip) >>> 0 === ip.readUInt32LE(ip.length - ICRC_BYTES)
  );
}

/** One address of a simulated device. */
export class SimLink extends BatchingLink implements NetworkLink, Station {
  readonly route = 'sim';
  readonly lossless = false;
  readonly bufferBytes = 1 << 22;
  readonly port = ROCE_PORT;
  readonly view = new DataView(new ArrayBuffer(BUFFER_BYTES + MAX_PACKET_BYTES));
  readonly memory = Memory.own(this.view.buffer).collectable();
  private readonly arrival: Arrival;
  private readonly groups = new Set<string>();
  private readonly resumer: Timer;
  private outgoing: { path: Path; offset: number; bytes: number; resend: boolean }[] = [];
  private used = 0;

  constructor(
    context: Context,
    readonly gid: Gid,
    readonly mtuBytes: number,
    private readonly medium: Medium,
    private readonly capture: Capture | undefined,
  ) {
    super(context, dispatcher(context));
    this.arrival = new Arrival(this, this.view, this.memory);
    this.resumer = context.runtime.timer(() => {
      this.resumeWaiting();
      if (this.waiting.size > 0) this.awaitRoom();
    });
  }

  hasRoom(bytes: number): boolean {
    if (this.used + bytes > BUFFER_BYTES) this.sendBatch();
    return true;
  }

  add(path: Path, bytes: number, resend: boolean): number {
    const offset = this.used;
    this.outgoing.push({ path, offset, bytes, resend });
    this.used += bytes;
    return offset;
  }

  receive(frames: Frame[]): void {
    const { context, arrival } = this;
    this.idlePeriod++;
    this.beginReceiving();
    for (const frame of frames) {
      const packet = packetOf(frame);
      this.capture?.record(frame.ip);
      if (!isIntact(frame))
        context.counters[packet.length < BTH_BYTES ? 'drop_malformed' : 'drop_bad_icrc']++;
      else {
        copies.flush(); // the last packet's payload is still to be copied from here
        this.memory.bytes.set(packet, BUFFER_BYTES);
        Object.assign(arrival.envelope, frame.envelope);
        this.deliver(arrival, BUFFER_BYTES, packet.length);
      }
    }
    this.flushAfterBatch();
    this.endReceiving();
  }

  isMember(group: Gid): boolean {
    return this.groups.has(group.toString());
  }

  join(group: Gid): void {
    this.groups.add(group.toString());
  }

  leave(group: Gid): void {
    this.groups.delete(group.toString());
  }

  close(): void {
    this.flush();
    this.closed = true;
    this.resumer.stop();
    this.memory.release();
    this.medium.remove(this);
  }

  protected awaitRoom(): void {
    if (!this.resumer.running) this.resumer.start(1);
  }

  protected transmit(): void {
    const { outgoing } = this;
    this.outgoing = [];
    this.used = 0;
    for (const { path, offset, bytes, resend } of outgoing) {
      const envelope = new Envelope();
      envelope.follow(path);
      const frame = frameOf(envelope, this.memory.bytes.subarray(offset, offset + bytes), resend);
      this.capture?.record(frame.ip);
      this.medium.carry(frame, path);
    }
  }
}
