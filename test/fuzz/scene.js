// Two connected devices in this thread, and what has to hold whatever is done to them.
import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Access, alloc, open_device, QpType, WrOpcode } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { removeNeighbour } from '../../dist/engines/loopback/neighbours.js';
import { ALL_RIGHTS, Side } from '../host/side.js';
import { detach } from './spoil.js';

export const ROUTES = ['self', 'host', 'sim'];
export const REGION_BYTES = 10_240;
const GUARD = Buffer.alloc(64, 0xee);
const WHOLE_BYTES = REGION_BYTES + 2 * GUARD.length;

/** Too large for an arena, so that the two sides share no segment, as two processes do not. */
const OWN_SEGMENT_BYTES = 17 * 2 ** 20;

/** A region's bytes, with a guard before and after them. */
class Guarded {
  #left = undefined;

  constructor(buffer) {
    this.whole = Buffer.from(buffer, 0, WHOLE_BYTES).fill(GUARD);
    this.bytes = this.whole.subarray(GUARD.length, -GUARD.length).fill(1);
  }

  /** Shrinks or detaches the buffer. */
  takeAway() {
    if (this.#left !== undefined) return;
    const { buffer } = this.whole;
    if (buffer.resizable) buffer.resize(GUARD.length);
    const moved = Buffer.from(buffer.resizable ? buffer : detach(buffer));
    this.#left = [moved, Buffer.from(moved)];
  }

  check() {
    if (this.#left !== undefined)
      return assert(this.#left[0].equals(this.#left[1]), 'bytes changed after a detach');
    assert(GUARD.equals(this.whole.subarray(0, GUARD.length)), 'a write before a region');
    assert(GUARD.equals(this.whole.subarray(-GUARD.length)), 'a write behind a region');
    return assert(!this.bytes.includes(GUARD.subarray(0, 6)), 'a read outside a region');
  }
}

/** A work request's `wr_id`. */
export class Ticket {
  completed = false;
}

export class Scene {
  memories = [];

  /** No device has an address on a real network, so no argument can send a packet anywhere. */
  constructor(route) {
    this.network = route === 'sim' ? new Network({ seed: 1, loss: 0.02 }) : undefined;
    this.sides = [0, 1].map(() => new Side(undefined, this.network?.open_device() ?? open_device()));
    // Devices that do not know of each other meet as those of two processes do.
    if (route === 'host') for (const { device } of this.sides) removeNeighbour(device.context);
    for (const side of this.sides) {
      const buffers = [
        alloc(side === this.sides[0] ? WHOLE_BYTES : OWN_SEGMENT_BYTES).buffer,
        new ArrayBuffer(WHOLE_BYTES),
        new ArrayBuffer(WHOLE_BYTES, { maxByteLength: WHOLE_BYTES }),
      ];
      const memories = buffers.map((buffer) => new Guarded(buffer));
      this.memories.push(...memories);
      side.mrs = memories.map(({ bytes }) => side.pd.reg_mr(bytes, ALL_RIGHTS | Access.MW_BIND));
    }
  }

  /** A queue pair on each side, connected. */
  pair(qp_type = QpType.RC, cap = {}) {
    const qps = this.sides.map((side) => side.createQp({ qp_type, cap }));
    const endpoints = qps.map((qp) => qp.endpoint());
    for (const [index, qp] of qps.entries()) qp.connect(endpoints[1 - index], { min_rnr_timer: 1 });
    return qps;
  }

  async pass() {
    this.network?.advance(300);
    await nextTurn();
  }

  /** Every completion has to be of a request that has had none. */
  note(completions) {
    for (const { wr_id: ticket, status, reason } of completions) {
      assert.equal(typeof reason, status === 0 ? 'undefined' : 'string');
      if (!(ticket instanceof Ticket)) continue;
      assert(!ticket.completed, 'a request completed twice');
      ticket.completed = true;
    }
    return completions;
  }

  /** Each device that is still open has to carry a message between new objects. */
  expectHealthy() {
    for (const memory of this.memories) memory.check();
    this.network?.configure({ loss: 0 });
    for (const { device } of this.sides.filter((side) => !side.device.closed)) {
      const side = new Side(undefined, device);
      const [qp, mr] = [side.createQp(), side.register(10, 'ordinary')];
      qp.connect(qp.endpoint());
      mr.buffer.write('hello');
      qp.post_recv({ sg_list: [mr.sge(5)] });
      qp.post_send({ opcode: WrOpcode.SEND, sg_list: [mr.sge(0, 5)] });
      this.network?.advance(100);
      assert.equal(side.cq.poll_cq().length, 2);
      assert.equal(mr.buffer.toString(), 'hellohello');
    }
  }

  close() {
    for (const side of this.sides) side.close();
  }
}

/** Runs `play` on a new scene, and checks the scene afterwards. */
export async function inScene(route, play) {
  const scene = new Scene(route);
  try {
    await play(scene);
    await scene.pass();
    scene.expectHealthy();
  } finally {
    scene.close();
  }
}
