import { Access, open_device, QpType, SendFlags, WrOpcode } from 'soft-rdma';
import { expect, onTestFinished, test } from 'vitest';

test('WR-5: inline data at an address that two regions have needs its lkey', () => {
  const device = open_device();
  onTestFinished(() => device.close());
  const pd = device.alloc_pd();
  const cq = device.create_cq(8);
  const qp = pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq });
  qp.connect(qp.endpoint());
  const inbox = pd.reg_mr(Buffer.alloc(4), Access.LOCAL_WRITE);
  const [first, second] = ['AAAA', 'BBBB'].map((text) => pd.reg_mr(Buffer.from(text), Access.ZERO_BASED));
  function send(lkey) {
    const sg_list = [{ addr: 0, length: 4, lkey }];
    qp.post_send({ opcode: WrOpcode.SEND, send_flags: SendFlags.INLINE, sg_list });
    qp.post_recv({ sg_list: [inbox.sge()] });
    return String(inbox.buffer);
  }

  expect(() => send(0)).toThrow(/2 regions hold 4 bytes/);
  expect([send(second.lkey), send(first.lkey)]).toEqual(['BBBB', 'AAAA']);
  first.close();
  expect(send(0)).toBe('BBBB');
});
