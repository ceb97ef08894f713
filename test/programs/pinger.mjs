// rping on the JavaScript API: `node pinger.mjs listen|connect OWN_ADDRESS [PEER_ADDRESS]`, for three pings.
// A client names a buffer, which the server READs; then another, to which the server WRITEs that text.
import assert from 'node:assert/strict';
import {
  Access,
  connectQp,
  listenQp,
  open_device,
  QpState,
  QpType,
  SendFlags,
  WcOpcode,
  WrOpcode,
} from 'soft-rdma';

const [role, address, host] = process.argv.slice(2);
const RIGHTS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ;
const port = 7174;

const device = open_device(role === 'listen' ? { address } : { address, udp_port: 14791 });
const pd = device.alloc_pd();
const cq = device.create_cq(16);
const qp = pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq });
const [inbox, text, echo] = [16, 64, 64].map((length) => pd.reg_mr(Buffer.alloc(length), RIGHTS));
qp.modify_qp({ qp_state: QpState.INIT, pkey_index: 0, port_num: 1, qp_access_flags: RIGHTS });
qp.post_recv({ sg_list: [inbox.sge()] });

async function complete(opcode) {
  const wc = await cq.next();
  assert.deepEqual([wc.reason, wc.opcode], [undefined, opcode]);
}

function send(mr) {
  const record = Buffer.alloc(16);
  record.writeBigUInt64BE(BigInt(mr.addr));
  record.writeUInt32BE(mr.rkey, 8);
  record.writeUInt32BE(mr.length, 12);
  qp.post_send({ opcode: WrOpcode.SEND, sg_list: [record], send_flags: SendFlags.INLINE });
}

async function receive() {
  await complete(WcOpcode.RECV);
  const remote = { remote_addr: inbox.buffer.readBigUInt64BE(0), rkey: inbox.buffer.readUInt32BE(8) };
  qp.post_recv({ sg_list: [inbox.sge()] });
  return remote;
}

if (role === 'listen') {
  const listener = await listenQp({ device, port });
  console.log('listening');
  const connection = await (await listener.accept()).accept(qp);
  for (let ping = 0; ping < 3; ping++) {
    for (const [opcode, done] of [
      [WrOpcode.RDMA_READ, WcOpcode.RDMA_READ],
      [WrOpcode.RDMA_WRITE, WcOpcode.RDMA_WRITE],
    ]) {
      qp.post_send({ opcode, sg_list: [text.sge()], ...(await receive()) });
      await complete(done);
      send(text);
    }
  }
  await connection.closed;
  console.log('closed');
  await listener.close();
} else {
  const connection = await connectQp(qp, { host, port });
  for (let ping = 0; ping < 3; ping++) {
    text.buffer.write(`from JavaScript ${ping}\0`);
    for (const mr of [text, echo]) {
      send(mr);
      await receive();
    }
    assert.equal(echo.buffer.toString('latin1', 0, 18), `from JavaScript ${ping}\0`);
  }
  await connection.close();
}
device.close();
