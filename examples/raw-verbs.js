// The verbs, step by step: SEND, RDMA WRITE, RDMA READ and an atomic. Both sides are in this thread, but they share
// only JSON, so either could be in another thread or process.
//
//     node examples/raw-verbs.js
import { Access, alloc, open_device, QpType, WcStatus, WrOpcode } from 'soft-rdma';

function createSide() {
  // 1. A protection domain says which queue pairs may use which memory.
  const device = open_device();
  const pd = device.alloc_pd();
  // 2. Requests name only registered memory. The rights say what a peer that has the key may do.
  const rights = Access.LOCAL_WRITE | Access.REMOTE_READ | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC;
  const mr = pd.reg_mr(alloc(4096), rights);
  // 3. Requests go into a queue pair, and their results come out of a completion queue.
  const cq = device.create_cq(16);
  const qp = pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq });
  return { device, mr, cq, qp, memory: mr.buffer };
}

async function completion({ cq }) {
  const wc = await cq.next();
  if (wc.status !== WcStatus.SUCCESS) throw new Error(`${wc.wr_id} failed: ${wc.reason}`);
  return wc;
}

const [client, server] = [createSide(), createSide()];

// 4. The sides trade their endpoints, and the server tells where its memory is.
client.qp.connect(server.qp.endpoint());
server.qp.connect(client.qp.endpoint());
const { addr, rkey } = server.mr.remote();

// 5. A SEND lands in a receive that the peer has posted. Both sides get a completion.
server.qp.post_recv({ wr_id: 'recv', sg_list: [server.mr.sge(0, 64)] });
client.qp.post_send({
  wr_id: 'send',
  opcode: WrOpcode.SEND,
  sg_list: [client.mr.sge(0, client.memory.write('hello'))],
});
const [{ byte_len }] = await Promise.all([completion(server), completion(client)]);
console.log(`SEND: the server received "${server.memory.toString('utf8', 0, byte_len)}"`);

// 6. A WRITE and a READ name the peer's memory. The peer posts nothing, and gets no completion.
const length = client.memory.write('one-sided');
const there = { remote_addr: addr + 64, rkey };
client.qp.post_send({
  wr_id: 'write',
  opcode: WrOpcode.RDMA_WRITE,
  sg_list: [client.mr.sge(0, length)],
  ...there,
});
await completion(client);
console.log(`WRITE: the server's memory holds "${server.memory.toString('utf8', 64, 64 + length)}"`);

client.qp.post_send({
  wr_id: 'read',
  opcode: WrOpcode.RDMA_READ,
  sg_list: [client.mr.sge(64, length)],
  ...there,
});
await completion(client);
console.log(`READ: the client fetched "${client.memory.toString('utf8', 64, 64 + length)}"`);

// 7. An atomic changes an aligned 64-bit word, and fetches its old value.
server.memory.writeBigUInt64LE(40n, 128);
client.qp.post_send({
  wr_id: 'add',
  opcode: WrOpcode.ATOMIC_FETCH_AND_ADD,
  sg_list: [client.mr.sge(128, 8)],
  remote_addr: addr + 128,
  rkey,
  compare_add: 2n,
});
await completion(client);
console.log(
  `FETCH_AND_ADD: ${client.memory.readBigUInt64LE(128)} became ${server.memory.readBigUInt64LE(128)}`,
);

// 8. Closing a device closes all that was made from it.
client.device.close();
server.device.close();
