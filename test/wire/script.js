// A queue pair whose peer is played by the test, packet by packet.
import { Access, EventType, Mtu, QpState, QpType, WcStatus, WrOpcode } from 'soft-rdma';
import { Aeth, decode, encode, Op } from './codec.js';

export const MTU = 256;
export const PEER_QPN = 0x123;
/** Where the scripted peer pretends to have memory. */
export const PEER_MEMORY = { remote_addr: 0x7f1122334450, rkey: 0x0a0b0c0d };
export const ALL_RIGHTS =
  Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC;

export const ack = (psn, syndrome = Aeth.NO_CREDITS) => ({ opcode: Op.ACK, psn, syndrome });
export const psnsOf = (packets) => packets.map(({ psn }) => psn);

/** The counters that have grown, and by how much. */
function growth(before, after) {
  const changes = Object.keys(after).map((name) => [name, after[name] - before[name]]);
  return Object.fromEntries(changes.filter(([, change]) => change !== 0));
}

/**
 * Both directions start at PSN 0 and the path MTU is 256. There is no ACK timeout unless `attr` sets one, so nothing
 * is sent that the script did not cause.
 */
export async function script(medium, { type = QpType.RC, attr, srq: usesSrq, local, bytes = 1 << 16 } = {}) {
  const world = medium.open();
  const { device } = world;
  const socket = await world.socket(local);
  const pd = device.alloc_pd();
  const cq = device.create_cq(4096);
  const memory = Buffer.alloc(bytes);
  const mr = pd.reg_mr(memory, ALL_RIGHTS);
  const srq = usesSrq ? pd.create_srq({ max_wr: 64, max_sge: 1 }) : undefined;
  const events = [];
  device.on('event', ({ event_type }) => events.push(EventType[event_type]));

  function connectedQp() {
    const cap = { max_send_wr: 512, max_recv_wr: 1024 };
    const made = pd.create_qp({ qp_type: type, send_cq: cq, recv_cq: cq, srq, cap });
    const { dgid: gid, udp_port } = socket.ah_attr;
    const defaults = { path_mtu: Mtu.MTU_256, sq_psn: 0, timeout: 0 };
    made.connect({ qp_num: PEER_QPN, psn: 0, gid, udp_port }, { ...defaults, ...attr });
    return made;
  }

  const qp = connectedQp();
  const toBytes = (packet) => (Buffer.isBuffer(packet) ? packet : encode({ destQp: qp.qp_num, ...packet }));
  let counted = device.counters();
  let sends = 0;
  let receives = 0;

  /** What has reached a socket since the last look. */
  async function heard(at = socket) {
    await world.settle();
    return at.received.splice(0).map(decode);
  }

  return {
    ...world,
    peer: socket,
    pd,
    cq,
    qp,
    mr,
    srq,
    memory,
    events,
    connectedQp,
    toBytes,
    heard,
    /** Sends packets, given as fields or as bytes, in one batch. Gives what comes back. */
    say(...packets) {
      socket.send(packets.map(toBytes));
      return heard();
    },
    sayFrom(from, packet, how) {
      from.send([toBytes(packet)], how);
      return heard(from);
    },
    /** Lets time pass until the device sends something. */
    async awaitPackets() {
      while (socket.received.length === 0) await world.tick();
      return heard();
    },
    /** Posts requests, numbered from 0, each with `length` bytes at `offset`. Gives the packets that they cause. */
    post(...requests) {
      qp.post_send(
        requests.map(({ length = 8, offset = 0, opcode = WrOpcode.SEND, ...rest }) => ({
          wr_id: sends++,
          opcode,
          sg_list: [mr.sge(offset, length)],
          ...PEER_MEMORY,
          compare_add: 1,
          ...rest,
        })),
      );
      return heard();
    },
    /** Posts receives named r0, r1... that lie end to end from offset 0. */
    receive(count = 1, length = 4 * MTU) {
      for (const end = receives + count; receives < end; receives++) {
        const wr = { wr_id: `r${receives}`, sg_list: [mr.sge(receives * length, length)] };
        if (srq) srq.post_srq_recv(wr);
        else qp.post_recv(wr);
      }
    },
    /** The RETH or atomic target for part of `memory`. */
    at: (offset, length) => ({ va: mr.addr + offset, rkey: mr.rkey, length }),
    /** New completions, as "wr_id STATUS". */
    completed: () => cq.poll_cq().map(({ wr_id, status }) => `${wr_id} ${WcStatus[status]}`),
    state: () => QpState[qp.query_qp().qp_state],
    /** The counters matching `names` that have grown since the last call. By default, all but the traffic totals. */
    counted(names = /^(?!port_|unicast_|copy_|working_)/) {
      const grown = growth(counted, (counted = device.counters()));
      return Object.fromEntries(Object.entries(grown).filter(([name]) => names.test(name)));
    },
  };
}
