import { Memory } from '../../core/memory/memory.js';
import { FRAME_HEADER_BYTES, MAX_BODY_BYTES } from './frames.js';

const MAX_FRAME_BYTES = FRAME_HEADER_BYTES + MAX_BODY_BYTES;

/** A link that has bytes in one of the buffers. */
export interface BufferHolder {
  /** Another link needs the buffer, so this one has to send its bytes or copy them out. */
  vacate(buffer: SharedBuffer): void;
}

/** All the TCP links of a thread take turns with one buffer in each direction, so an idle link has none. */
export class SharedBuffer {
  readonly bytes: Buffer;
  readonly view: DataView;
  readonly memory: Memory;
  /** The holder's bytes. */
  start = 0;
  end = 0;
  holder: BufferHolder | undefined = undefined;

  constructor(frames: number) {
    const buffer = new ArrayBuffer(frames * MAX_FRAME_BYTES);
    this.bytes = Buffer.from(buffer);
    this.view = new DataView(buffer);
    this.memory = Memory.own(buffer);
  }

  handTo(holder: BufferHolder | undefined): void {
    if (this.start !== this.end) this.holder?.vacate(this);
    this.start = this.end = 0;
    this.holder = holder;
  }

  /** Makes room for the rest of the frame at `start`. */
  compact(): void {
    if (this.start !== this.end && this.bytes.length - this.start >= 2 * MAX_FRAME_BYTES) return;
    if (this.start !== this.end) this.bytes.copyWithin(0, this.start, this.end);
    this.end -= this.start;
    this.start = 0;
  }
}

let buffers: { input: SharedBuffer; output: SharedBuffer } | undefined;

export function sharedBuffers(): { input: SharedBuffer; output: SharedBuffer } {
  return (buffers ??= { input: new SharedBuffer(6), output: new SharedBuffer(4) });
}
