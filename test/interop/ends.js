// Two RC queue pairs with the same methods, one on our device and one on the guest's, so that a test can swap them.
import { createHash } from 'node:crypto';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import ipaddr from 'ipaddr.js';
import { Access, alloc, open_device, QpType } from 'soft-rdma';
import { onTestFinished } from 'vitest';
import { inGuest } from './guest.js';

export const MEMORY_BYTES = 1 << 20;

const PEER = fileURLToPath(new URL('peer.py', import.meta.url));
const RIGHTS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC;
const DEPTH = 256;

/** What an end's memory holds after `fill(seed)`. */
export function noise(seed) {
  return createHash('shake128', { outputLength: MEMORY_BYTES }).update(seed).digest();
}

export function digestOf(bytes) {
  return createHash('sha256').update(bytes).digest('hex');
}

class OurEnd {
  constructor(address) {
    const device = open_device({ address });
    onTestFinished(() => device.close());
    const pd = device.alloc_pd();
    this.memory = alloc(MEMORY_BYTES);
    this.mr = pd.reg_mr(this.memory, RIGHTS);
    this.cq = device.create_cq(2 * DEPTH);
    const cap = { max_send_wr: DEPTH, max_recv_wr: DEPTH };
    this.qp = pd.create_qp({ qp_type: QpType.RC, send_cq: this.cq, recv_cq: this.cq, cap });
  }

  describe() {
    const { qp_num, psn, address } = this.qp.endpoint();
    // pyverbs reads a GID only when it is written out in full.
    const gid = ipaddr.parse(address).toFixedLengthString();
    return { endpoint: { qp_num, psn, gid }, memory: this.mr.remote() };
  }

  connect(peer, mtu) {
    this.qp.connect({ ...peer, mtu });
  }

  fill(seed) {
    noise(seed).copy(this.memory);
  }

  digest() {
    return digestOf(this.memory);
  }

  receive(pieces) {
    this.qp.post_recv(
      pieces.map(({ offset, length }, wr_id) => ({ wr_id, sg_list: [this.mr.sge(offset, length)] })),
    );
  }

  post(requests) {
    this.qp.post_send(
      requests.map(({ offset, length, ...fields }, wr_id) => ({
        wr_id,
        sg_list: [this.mr.sge(offset, length)],
        ...fields,
      })),
    );
  }

  async completions(count) {
    const found = [];
    while (found.length < count) found.push(await this.cq.next());
    return found;
  }
}

function guestEnd(gidIndex) {
  const { child, ended } = inGuest('/usr/bin/python3', PEER, gidIndex, MEMORY_BYTES);
  const answers = createInterface(child.stdout)[Symbol.asyncIterator]();
  const call = async (...words) => {
    child.stdin.write(
      `${JSON.stringify(words, (_, value) => (typeof value === 'bigint' ? `${value}` : value))}\n`,
    );
    const { done, value } = await answers.next();
    if (done) throw new Error(`peer.py ended:\n${(await ended).stderr}`);
    return JSON.parse(value);
  };
  const names = Object.getOwnPropertyNames(OurEnd.prototype).filter((name) => name !== 'constructor');
  return Object.fromEntries(names.map((name) => [name, call.bind(null, name)]));
}

/** Gives `ours` and `linux`, connected. Each has the other's memory as `remote`. */
export async function connectEnds(family, mtu) {
  const ends = [new OurEnd(family.host), guestEnd(family.gidIndex)];
  for (const [end, other] of [ends, ends.toReversed()]) {
    const { endpoint, memory } = await other.describe();
    await end.connect(endpoint, mtu);
    end.remote = memory;
  }
  return { ours: ends[0], linux: ends[1] };
}
