import { Access, inc_rkey, Mtu, open_device, QpType, WcStatus, WrOpcode } from 'soft-rdma';
import { Network } from 'soft-rdma/sim';
import { expect, test } from 'vitest';
import { IPV6 } from './guest.js';
import { captureFile, decodeCapture } from './tshark.js';

const RIGHTS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC;
const SENDS = ['SEND', 'SEND_WITH_IMM'];
const WRITES = ['RDMA_WRITE', 'RDMA_WRITE_WITH_IMM'];
const OPERATIONS = {
  RC: [...SENDS, ...WRITES, 'SEND_WITH_INV', 'RDMA_READ', 'ATOMIC_CMP_AND_SWP', 'ATOMIC_FETCH_AND_ADD'],
  UC: [...SENDS, ...WRITES],
  UD: SENDS,
};

const range = (first, last) => Array.from({ length: last - first + 1 }, (_, index) => first + index);
const EVERY_OPCODE = [...range(0x00, 0x14), 0x16, 0x17, ...range(0x20, 0x2b), 0x64, 0x65];

function openEnd(device, type) {
  const pd = device.alloc_pd();
  const cq = device.create_cq(16);
  const qp = pd.create_qp({ qp_type: QpType[type], send_cq: cq, recv_cq: cq });
  return { pd, cq, qp, mr: pd.reg_mr(Buffer.alloc(4096, 'soft-rdma '), RIGHTS) };
}

async function complete({ cq }, status = WcStatus.SUCCESS) {
  expect(await cq.next()).toMatchObject({ status });
}

async function keyToInvalidate(end) {
  const mr = end.pd.alloc_mr(1);
  const segments = [Buffer.alloc(8)];
  end.qp.post_send({ opcode: WrOpcode.REG_MR, mr, segments, key: inc_rkey(mr.rkey), access: RIGHTS });
  await complete(end);
  return mr.rkey;
}

/** Every operation of every transport, in one packet with each padding and in several, and then a NAK. */
async function sendEverything(devices, route) {
  for (const [type, names] of Object.entries(OPERATIONS)) {
    const [a, b] = devices.map((device) => openEnd(device, type));
    const endpoints = [a, b].map(({ qp }) => qp.endpoint());
    const attr = type === 'UD' ? { route } : { route, path_mtu: Mtu.MTU_1024 };
    a.qp.connect(endpoints[1], attr);
    b.qp.connect(endpoints[0], attr);
    const { addr: remote_addr, rkey } = b.mr.remote();
    const { address: dgid, qp_num: remote_qpn, qkey: remote_qkey } = endpoints[1];
    const datagram = type === 'UD' && { ah: a.pd.create_ah({ dgid }), remote_qpn, remote_qkey };
    const fields = { remote_addr, rkey, imm_data: 7, compare_add: 1, swap: 2, ...datagram };

    for (const name of names) {
      const lengths = name.startsWith('ATOMIC') ? [8] : [0, 101, 102, 103, type === 'UD' ? 1024 : 3001];
      for (const length of lengths) {
        const usesReceive = /SEND|IMM/.test(name);
        const invalidate_rkey = name === 'SEND_WITH_INV' ? await keyToInvalidate(b) : undefined;
        if (usesReceive) b.qp.post_recv({ sg_list: [b.mr.sge()] });
        a.qp.post_send({
          ...fields,
          opcode: WrOpcode[name],
          sg_list: [a.mr.sge(0, length)],
          invalidate_rkey,
        });
        await complete(a);
        if (usesReceive) await complete(b);
      }
    }
    if (type !== 'RC') continue;
    a.qp.post_send({
      ...fields,
      opcode: WrOpcode.RDMA_WRITE,
      sg_list: [a.mr.sge(0, 8)],
      rkey: inc_rkey(rkey),
    });
    await complete(a, WcStatus.REM_ACCESS_ERR);
  }
}

async function expectWellFormed(file) {
  expect(await decodeCapture(file, 'infiniband.bth.opcode')).toEqual(new Set(EVERY_OPCODE));
}

test.each([
  ['IPv4', ['127.0.0.1', '127.0.0.2']],
  ['IPv6', ['::1', IPV6.host]],
])('tshark decodes every opcode in captures of UDP over %s', async (_, addresses) => {
  const files = [captureFile(), captureFile()];
  const devices = files.map((capture, index) => open_device({ address: addresses[index], capture }));
  try {
    await sendEverything(devices, 'udp');
  } finally {
    for (const device of devices) device.close();
  }
  for (const file of files) await expectWellFormed(file);
});

test('tshark decodes every opcode in captures of the simulator', async () => {
  const files = [captureFile(), captureFile()];
  const network = new Network({ seed: 1 });
  const devices = files.map((capture) => network.open_device({ capture }));
  await network.run(() => sendEverything(devices, 'sim'));
  network.close();
  for (const file of files) await expectWellFormed(file);
});
