// What the fuzzer does to a `Target`. Random bytes would stop at the first check, so most packets start out as part of
// a sound request or answer, and then have a field or two spoiled.
import fc from 'fast-check';
import { Aeth, encode, Op, pattern, UC, UD } from '../../wire/codec.js';
import { MTU } from '../../wire/script.js';
import { AREA_BYTES, AREA_NAMES } from './target.js';

const mostly = (usual, odd) => fc.oneof({ weight: 5, arbitrary: usual }, odd);
const sizeUpTo = (most) => fc.oneof(fc.constantFrom(0, 1, 8, MTU, MTU + 1, 2 * MTU), fc.nat(most));
const word = fc.oneof(fc.constantFrom(0, 1, 2 ** 31 - 1, 2 ** 31, 2 ** 32 - 1), fc.nat(2 ** 32 - 1));
const wide = fc.oneof(fc.constantFrom(0n, -1n, -8n, 2n ** 53n, 2n ** 63n), fc.bigInt(0n, 2n ** 64n - 1n));
const one = (name, value) => fc.record({ [name]: value });

const damage = fc.oneof(
  one('opcode', fc.oneof(fc.nat(0x17), fc.nat(0xff))),
  one(
    'psnShift',
    fc.oneof(fc.integer({ min: -6, max: 6 }), fc.constantFrom(2 ** 23 - 1, 2 ** 23), fc.nat(2 ** 24)),
  ),
  one('vaShift', fc.constantFrom(-1n, 1n, 2n ** 32n, -(2n ** 32n), 2n ** 53n, 2n ** 63n)),
  one('va', wide),
  one('rkey', word),
  one('length', fc.oneof(sizeUpTo(2 * AREA_BYTES), word)),
  one('payloadBytes', fc.oneof(sizeUpTo(2 * MTU), fc.constantFrom(4096, 4097, 8000))),
  one('syndrome', fc.nat(0xff)),
  one('destQp', fc.constantFrom(0, 1, 3, 0xffffff)),
  one('pkey', fc.constantFrom(0, 0x7fff, 0x8001)),
  one('qkey', word),
  one('migReq', fc.boolean()),
  one('ackReq', fc.boolean()),
  one('keepBytes', fc.integer({ min: 12, max: 48 })),
  one('flip', fc.record({ at: fc.nat(47), bit: fc.nat(7) })),
  one('copies', fc.constantFrom(0, 2, 70)),
);
const damages = fc.array(fc.record({ index: fc.nat(3), damage }), { maxLength: 2 });
const maybeDamages = fc.oneof(fc.constant([]), damages);

const request = fc.record({
  does: fc.constant('request'),
  name: fc.constantFrom('SEND', 'WRITE', 'READ', 'COMPARE_SWAP', 'FETCH_ADD'),
  ending: fc.constantFrom('', '', '_IMM', '_IMM', '_INV'),
  area: mostly(fc.constant('open'), fc.constantFrom(...AREA_NAMES)),
  /** How far its end lies from the end of the area. */
  slack: mostly(fc.constantFrom(0, 8, 64), fc.integer({ min: -9, max: AREA_BYTES + 9 })),
  bytes: sizeUpTo(3 * MTU),
  damages: maybeDamages,
});

const answer = fc.record({
  does: fc.constant('answer'),
  /** Of the requests that the device has sent and that are not yet answered, so many are passed over. */
  skip: mostly(fc.constant(0), fc.nat(3)),
  syndrome: mostly(
    fc.constantFrom(Aeth.NO_CREDITS, 0, 2),
    fc.constantFrom(...Object.values(Aeth), Aeth.RNR + 1),
  ),
  damages: maybeDamages,
});

const OPCODES = ['SEND', 'RDMA_WRITE', 'RDMA_READ', 'RDMA_READ', 'ATOMIC_FETCH_AND_ADD'];

const action = (does, fields) => fc.record({ does: fc.constant(does), ...fields });

/** Steps that lean, by their weights, on the responder or on the requester. */
function steps([responder, requester]) {
  const step = fc.oneof(
    { weight: 2 * responder, arbitrary: request },
    { weight: responder, arbitrary: action('postReceive', { bytes: sizeUpTo(2 * MTU) }) },
    { weight: requester, arbitrary: answer },
    {
      weight: requester,
      arbitrary: action('postSend', { name: fc.constantFrom(...OPCODES), bytes: sizeUpTo(2 * MTU) }),
    },
    { weight: 3, arbitrary: action('revive') },
    action('noise', { bytes: fc.uint8Array({ minLength: 12, maxLength: 64, max: 0x7f }) }),
    action('wait', { us: fc.constantFrom(20, 1100) }),
  );
  return fc.array(step, { maxLength: 30, size: 'max' });
}

export const scripts = fc.oneof(steps([5, 1]), steps([1, 8]), steps([3, 3]));

/** The packets of a message whose opcodes are named `${name}_FIRST` and so on. */
function segments(name, bytes, ending = '') {
  const count = Math.max(1, Math.ceil(bytes / MTU));
  return Array.from({ length: count }, (_, index) => {
    const isLast = index === count - 1;
    const place = [
      ['MIDDLE', 'LAST'],
      ['FIRST', 'ONLY'],
    ][Number(index === 0)][Number(isLast)];
    const opcode = (isLast && Op[`${name}_${place}${ending}`]) || Op[`${name}_${place}`];
    return { opcode, payloadBytes: Math.min(MTU, bytes - index * MTU), psnShift: index, ackReq: isLast };
  });
}

function toBytes({ psnShift = 0, vaShift = 0n, payloadBytes = 0, keepBytes, flip, copies = 1, ...fields }) {
  const payload = pattern(payloadBytes).map((byte) => byte & 0x7f);
  const va = BigInt(fields.va ?? 0) + vaShift;
  const bytes = encode({ ...fields, psn: fields.psn + psnShift, va, payload }).subarray(0, keepBytes);
  if (flip) bytes[flip.at % bytes.length] ^= 1 << flip.bit;
  return Array.from({ length: copies }, () => bytes);
}

/** Plays steps against a target, and keeps the requests that it hears in order to answer them. */
export class Peer {
  #target;
  #transport;
  #unanswered = [];

  constructor(target, type) {
    this.#target = target;
    this.#transport = { RC: 0, UC, UD }[type];
  }

  revive() {
    this.#target.reviveIfFailed();
  }

  postReceive({ bytes }) {
    this.#target.postReceive(bytes);
  }

  postSend({ name, bytes }) {
    // Only RC has a read depth, and only once it has been in RTS.
    this.#target.postSend(this.#target.qp.query_qp().max_rd_atomic > 0 ? name : 'SEND', bytes);
    this.wait({ us: 2 });
  }

  wait({ us }) {
    this.#note(this.#target.wait(us));
  }

  noise({ bytes }) {
    const packet = Buffer.from(bytes);
    packet[1] &= 0xf0;
    packet.writeUInt16BE(0xffff, 2);
    packet.writeUIntBE(this.#target.qp.qp_num, 5, 3);
    this.#note(this.#target.receive([packet]));
  }

  request({ name, ending, area, slack, bytes, damages: spoils }) {
    const { addr, rkey } = this.#target.regions[area];
    const length = name in Op && name !== 'READ' ? 8 : bytes;
    const packets = name in Op ? [{ opcode: Op[name] }] : segments(name, bytes, ending);
    for (const packet of packets) packet.opcode += this.#transport;
    const va = addr + AREA_BYTES - slack - length;
    const psn = this.#target.qp.query_qp().rq_psn;
    this.#send(packets, { psn, va, rkey, length, imm: rkey, qkey: 1, value: 1n }, spoils);
  }

  answer({ skip, syndrome, damages: spoils }) {
    const { opcode, psn = 0, length } = this.#unanswered.splice(0, skip + 1).at(-1) ?? {};
    const isAtomic = opcode === Op.FETCH_ADD;
    const fetches = (isAtomic || opcode === Op.READ) && syndrome < Aeth.RNR;
    const single = [{ opcode: fetches ? Op.ATOMIC_ACK : Op.ACK }];
    this.#send(fetches && !isAtomic ? segments('READ', length) : single, { psn, syndrome }, spoils);
  }

  #send(packets, shared, spoils) {
    for (const spoil of spoils) Object.assign(packets[spoil.index % packets.length], spoil.damage);
    const destQp = this.#target.qp.qp_num;
    this.#note(this.#target.receive(packets.flatMap((packet) => toBytes({ destQp, ...shared, ...packet }))));
  }

  #note(heard) {
    this.#unanswered.push(...heard.filter(({ opcode }) => opcode <= Op.READ || opcode === Op.FETCH_ADD));
  }
}
