import { setImmediate } from 'node:timers/promises';
import { alloc, open_device } from 'soft-rdma';

const MEMORY = {
  alloc,
  ordinary: (bytes) => Buffer.alloc(bytes),
  resizable: (bytes) => Buffer.from(new ArrayBuffer(bytes, { maxByteLength: bytes }), 0, bytes),
};

/** A thread that holds devices and memory: this one, or, through `RemotePlace`, another. */
export class Place {
  openDevice(options) {
    return open_device(options);
  }

  allocate(kind, bytes) {
    return MEMORY[kind](bytes);
  }

  copyOf(buffer) {
    return new Uint8Array(buffer);
  }

  transfer({ buffer }) {
    structuredClone(buffer, { transfer: [buffer] });
  }

  /** A byte stream detaches even the buffers that cannot be transferred. */
  detach(buffer) {
    return new ReadableStream({ type: 'bytes', start: (controller) => controller.enqueue(buffer) }).cancel();
  }

  shrink({ buffer }, bytes) {
    buffer.resize(bytes);
  }

  /** Returns at once, and then keeps this thread from its event loop. */
  async block(ms) {
    await undefined;
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
  }

  /** Resolves after a turn of this thread's event loop. */
  turn() {
    return setImmediate();
  }
}
