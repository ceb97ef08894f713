// A peer that speaks the message protocol by hand, written apart from the product's own, so that it can also lie.
import { Access, connectQp, QpType, WcOpcode, WrOpcode } from 'soft-rdma';

export const Frame = {
  HELLO: 0x326d7273,
  CREDIT: 1,
  OFFER: 2,
  WANT: 3,
  BEGIN: 4,
  END: 5,
  CLOSE: 6,
  STARVED: 7,
  RECALL: 8,
};
export const FIRST_BLOCK_BYTES = 16 << 10;

const RECEIVES = 256;
const RECEIVE_BYTES = 576;

export function frame({ kind, length = 0, addr = 0, rkey = 0 }) {
  const bytes = Buffer.alloc(20);
  bytes.writeUInt32LE(kind, 0);
  bytes.writeUInt32LE(length, 4);
  bytes.writeDoubleLE(addr, 8);
  bytes.writeUInt32LE(rkey, 16);
  return bytes;
}

/** A bare queue pair, for as many requests as a test makes. */
export function bareQp(device) {
  const pd = device.alloc_pd();
  const cq = device.create_cq(4 * RECEIVES);
  const cap = { max_send_wr: RECEIVES, max_recv_wr: RECEIVES };
  return { pd, cq, qp: pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq, cap }) };
}

/** Connects, and says nothing yet. */
export async function impostor(device, address) {
  const { pd, cq, qp } = bareQp(device);
  const bond = await connectQp(qp, address);
  const incoming = pd.reg_mr(Buffer.alloc(RECEIVES * RECEIVE_BYTES), Access.LOCAL_WRITE);
  const ring = pd.reg_mr(Buffer.alloc(512 << 10), Access.LOCAL_WRITE | Access.REMOTE_WRITE).remote();
  for (let at = 0; at < incoming.length; at += RECEIVE_BYTES) {
    qp.post_recv({ wr_id: at, sg_list: [incoming.sge(at, RECEIVE_BYTES)] });
  }
  const post = (bytes, request) =>
    qp.post_send({ sg_list: bytes.length > 0 ? [pd.reg_mr(bytes, 0).sge()] : [], ...request });
  const frames = [];
  let position = 0;

  /** The frames that have come so far. */
  function heard() {
    for (const { wr_id: at, status, opcode, wc_flags: flags } of cq.poll_cq(cq.cqe)) {
      if (status !== 0 || opcode !== WcOpcode.RECV || flags !== 0) continue;
      const bytes = incoming.buffer.subarray(at);
      const [kind, length, rkey] = [0, 4, 16].map((offset) => bytes.readUInt32LE(offset));
      frames.push({ kind, length, rkey, addr: bytes.readDoubleLE(8) });
    }
    return frames;
  }

  return {
    heard,
    ring,
    close: () => bond.close(),
    send: (bytes) => post(bytes, { opcode: WrOpcode.SEND }),
    greet: (length = 1 << 20) =>
      post(frame({ ...ring, kind: Frame.HELLO, length }), { opcode: WrOpcode.SEND }),
    /** Sends a message of up to 256 bytes. */
    small: (bytes, credit = 0) => post(bytes, { opcode: WrOpcode.SEND_WITH_IMM, imm_data: credit }),
    /** Writes over the start of the first block of the peer's greeting. */
    scribble(bytes) {
      const [{ addr, rkey }] = heard();
      post(bytes, { opcode: WrOpcode.RDMA_WRITE, remote_addr: addr, rkey });
    },
    /** Writes to the next place in the first block of the peer's greeting, and says what it likes of that. */
    span(bytes, { length = bytes.length, skip = 0, credit = 0 } = {}) {
      const { addr = 0, rkey = 0 } = heard()[0] ?? {};
      post(bytes, {
        opcode: WrOpcode.RDMA_WRITE_WITH_IMM,
        remote_addr: addr + position,
        rkey,
        imm_data: (((length - 1) & 0x3fffff) | (skip << 22) | (credit << 27)) >>> 0,
      });
      position += 64 * Math.ceil(bytes.length / 64);
    },
  };
}
