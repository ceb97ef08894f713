// Random work requests, as plain data. A piece of memory is `{ region, offset, length }`. Each side has two regions
// that its own requests use and two that its peer's use, so the two directions never race.

/** Random pieces lie in so many bytes of a region. Two words for atomics follow. */
export const SPACE = 12_288;
/** Only FETCH_AND_ADDs of 1 touch it, so it ends as their count if each ran once. */
export const COUNTER = { region: 0, offset: SPACE, length: 8 };
/** It holds small values, so that a CMP_AND_SWP often finds what it looks for. */
export const SWITCH = { region: 0, offset: SPACE + 8, length: 8 };
export const REGION_BYTES = SPACE + 16;

const WHOLE = { offset: 0, length: SPACE };
const ALIKE = ['SEND', 'RDMA_WRITE', 'RDMA_READ'];
const TRANSFERS = [...ALIKE, ...ALIKE, 'SEND_WITH_IMM', 'RDMA_WRITE_WITH_IMM'];
const ATOMICS = ['ATOMIC_FETCH_AND_ADD', 'ATOMIC_CMP_AND_SWP'];

export const isFetch = ({ opcode }) => /READ|ATOMIC_[FC]/.test(opcode);
export const bytesIn = (pieces) => pieces.reduce((sum, { length }) => sum + length, 0);

export class Requests {
  #dice;
  #mtu;

  constructor(dice, mtu) {
    this.#dice = dice;
    this.#mtu = mtu;
  }

  /** A request, or a run of alike ones. `grants` are the peer's windows and fast regions that they may go through. */
  next(grants) {
    const dice = this.#dice;
    if (dice.chance(0.1)) return this.#run();
    if (dice.chance(0.05)) return [this.#atomicWrite()];
    if (dice.chance(0.25)) return [this.#atomic()];
    return [this.transfer(dice.pick(TRANSFERS), dice.chance(0.5) ? dice.pick(grants) : undefined)];
  }

  transfer(opcode, grant) {
    const dice = this.#dice;
    const length = Math.min(this.#size(), grant?.length ?? SPACE);
    const isInline = length <= 256 && opcode !== 'RDMA_READ' && dice.chance(0.2);
    return {
      ...this.#flags(),
      opcode,
      local: isInline ? [] : this.#list(length),
      inline: isInline ? dice.bytes(length) : undefined,
      imm_data: dice.between(0, 2 ** 32 - 1),
      ...(opcode.startsWith('SEND')
        ? { receive: this.#list(Math.min(SPACE, length + dice.pick([0, 1, 100]))) }
        : { remote: this.#piece(length, grant?.region, grant), through: grant?.id }),
      ...(opcode === 'RDMA_WRITE_WITH_IMM' && { receive: [] }),
    };
  }

  /** Opens part of one of the regions that the peer uses, under a key of its own. */
  grant(id) {
    const piece = this.#piece(this.#dice.between(2, SPACE));
    return {
      ...this.#flags(),
      opcode: this.#dice.pick(['BIND_MW', 'REG_MR']),
      local: [],
      grant: { id, ...piece },
    };
  }

  revoke(id) {
    return { ...this.#flags(), opcode: 'LOCAL_INV', local: [], invalidates: id };
  }

  #word() {
    return { region: this.#dice.between(0, 1), offset: 8 * this.#dice.between(0, SPACE / 8 - 1), length: 8 };
  }

  #atomicWrite() {
    return { ...this.#flags(), opcode: 'ATOMIC_WRITE', local: this.#list(8), remote: this.#word() };
  }

  #atomic() {
    const dice = this.#dice;
    const anywhere = this.#word();
    const wide = () => new BigUint64Array(dice.bytes(8).buffer)[0];
    const small = () => BigInt(dice.between(0, 2));
    const fields = dice.pick([
      () => ({ opcode: ATOMICS[0], remote: COUNTER, compare_add: 1n }),
      () => ({ opcode: ATOMICS[1], remote: SWITCH, compare_add: small(), swap: small() }),
      () => ({ opcode: dice.pick(ATOMICS), remote: anywhere, compare_add: wide(), swap: wide() }),
    ])();
    return { ...this.#flags(), local: this.#list(8), ...fields };
  }

  /** A stream of small requests: one opcode, one key at each end, and one entry of at most a packet. */
  #run() {
    const dice = this.#dice;
    const [opcode, here, there] = [dice.pick(ALIKE), dice.between(0, 1), dice.between(0, 1)];
    const longest = dice.pick([8, 64, 64, this.#mtu]);
    const { fence, solicited } = this.#flags();
    return dice.some(2, dice.pick([8, 40, 100]), () => {
      const length = dice.between(1, longest);
      const target = this.#piece(length, there);
      const far = opcode === 'SEND' ? { receive: [target] } : { remote: target };
      return {
        opcode,
        signaled: dice.chance(0.5),
        fence,
        solicited,
        local: [this.#piece(length, here)],
        ...far,
      };
    });
  }

  #flags() {
    const dice = this.#dice;
    return { signaled: dice.chance(0.6), fence: dice.chance(0.1), solicited: dice.chance(0.2) };
  }

  #size() {
    const dice = this.#dice;
    const nearPackets = dice.between(1, 2) * this.#mtu + dice.between(-9, 9);
    return dice.pick([dice.between(0, 9), dice.between(1, 300), nearPackets, dice.between(1, SPACE)]);
  }

  #piece(length, region = this.#dice.between(0, 1), within = WHOLE) {
    const offset = within.offset + this.#dice.between(0, within.length - length);
    // Small copies between aligned places take a way of their own.
    const aligned = offset - (offset % 8);
    return { region, offset: aligned >= within.offset && this.#dice.chance(0.7) ? aligned : offset, length };
  }

  /** Up to four pieces, which may be empty. */
  #list(length) {
    const dice = this.#dice;
    const cuts = dice.some(0, dice.pick([0, 3]), () => dice.between(0, length));
    const edges = [0, ...cuts.toSorted((a, b) => a - b), length];
    const region = dice.pick([0, undefined]);
    return edges.slice(1).map((edge, index) => this.#piece(edge - edges[index], region));
  }
}

const overlap = (a, b) =>
  a.region === b.region && a.offset < b.offset + b.length && b.offset < a.offset + a.length;

/** Fences just those requests whose result WR-9 would leave open. */
export function fenceHazards(list) {
  let unfinished = [];
  for (const request of list) {
    const gathered = isFetch(request) ? [] : request.local;
    const changed = request.opcode === 'RDMA_READ' ? [] : [request.remote ?? request.receive ?? []].flat();
    request.fence ||= unfinished.some(
      (fetch) =>
        fetch.local.some((filled) => gathered.some((piece) => overlap(piece, filled))) ||
        (fetch.opcode === 'RDMA_READ' && changed.some((piece) => overlap(piece, fetch.remote))) ||
        (fetch.through !== undefined && fetch.through === request.invalidates),
    );
    if (request.fence) unfinished = [];
    if (isFetch(request)) unfinished.push(request);
  }
}
