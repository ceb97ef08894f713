import { inspect } from 'node:util';
import { alloc, MwType, open_device, QpType } from 'soft-rdma';
import { expect, test } from 'vitest';

test('an object prints its public fields only, open or closed', () => {
  const device = open_device();
  const pd = device.alloc_pd();
  const cq = device.create_cq(4);
  const qp = pd.create_qp({ qp_type: QpType.RC, send_cq: cq, recv_cq: cq });
  const mr = pd.reg_mr(alloc(8), 0);
  const others = [pd.alloc_mw(MwType.TYPE_1), pd.alloc_mr(1), pd.create_srq({ max_wr: 1 })];
  expect(inspect(cq)).toBe('Cq { cqe: 4, closed: false }');
  expect(inspect(qp)).toContain(`qp_num: ${qp.qp_num}`);
  expect(inspect(mr)).toContain(`rkey: ${mr.rkey}`);
  device.close();
  for (const object of [device, pd, cq, qp, mr, ...others]) {
    expect(inspect(object)).toContain('closed: true');
    expect(inspect(object)).not.toContain('lifetime');
  }
});
