import ipaddr from 'ipaddr.js';
import { WcFlags } from 'soft-rdma';
import { expect } from 'vitest';
import {
  IMPATIENT,
  QKEY,
  TYPES,
  everywhere,
  onNetworks,
  onOneHost,
  once,
  outcomes,
  range,
} from '../support/index.js';

const UD = { type: 'UD' };
const UDP_PROTOCOL = 17;
const gidBytes = (gid) => Buffer.from(ipaddr.parse(gid).toByteArray());

/** Whether a datagram from `a` reaches `b`; if not, it must raise the counter named. */
async function arrives(a, b, counter, fields) {
  const before = b.device.counters()[counter];
  if (b.qp.rq_free === b.qp.cap.max_recv_wr) b.receive();
  a.post('SEND', fields);
  const { until } = a.host.world;
  return (await until(() => b.recvCq.poll_cq()[0] ?? b.device.counters()[counter] > before)) !== true;
}

everywhere(
  'UD-1 each request names its own destination, and PSNs do not matter',
  async ({ pair, openFar }) => {
    const { a, b } = pair({ ...UD, a: { attr: { sq_psn: 77 } } });
    const { a: second, b: elsewhere } = pair({ ...UD, b: { host: openFar(), attr: { qkey: 9 } } });
    [b, b, elsewhere].forEach((side) => side.receive());
    a.post('SEND', { length: 4096 });
    a.post('SEND', { length: 1, ah: second.ah, remote_qpn: elsewhere.qp_num, remote_qkey: 9 });
    expect(await b.received()).toMatchObject([{ byte_len: 4136, src_qp: a.qp_num }]);
    expect(await elsewhere.received()).toMatchObject([{ byte_len: 41, src_qp: a.qp_num }]);
    second.post('SEND', { length: 0, ah: a.ah, remote_qpn: b.qp_num });
    expect(await b.received()).toMatchObject([{ byte_len: 40, src_qp: second.qp_num }]);
  },
);

everywhere('UD-2 the GRH takes the first 40 bytes of a receive, across SGEs', async ({ pair }) => {
  const { a, b } = pair(UD);
  b.receive('whole', b.mem.sge(0, 104));
  b.receive('split', b.mem.sge(1000, 25), b.mem.sge(2000, 20), b.mem.sge(3000, 59));
  range(2).forEach(() => a.post('SEND'));
  expect(await b.received(2)).toMatchObject(range(2).map(() => ({ byte_len: 104, wc_flags: WcFlags.GRH })));
  const split = Buffer.concat([b.mem.read(1000, 25), b.mem.read(2000, 20), b.mem.read(3000, 59)]);
  // The addresses; an IPv4 header's other fields may differ between packets.
  expect(split.subarray(32)).toEqual(Buffer.concat([b.mem.read(32, 8), a.mem.read(0, 64)]));
  expect(b.mem).toHold(
    ...[
      [0, 104],
      [1000, 25],
      [2000, 20],
      [3000, 59],
    ].map(([at, n]) => [at, b.mem.read(at, n)]),
  );
});

everywhere(
  'UD-2 U-3 a receive with no room for the GRH takes not even an empty message',
  async ({ pair }) => {
    const { a, b } = pair(UD);
    b.receive('short', b.mem.sge(0, 39));
    a.post('SEND', { length: 0 });
    await b.host.counted('drop_too_long');
    expect(await b.leftovers()).toEqual([]);
    expect(b.mem).toBeUntouched();
  },
);

async function grhOf({ a, b }, attr) {
  b.receive();
  a.post('SEND', { ah: a.pd.create_ah({ ...b.host.path(), ...attr }) });
  await b.received();
  return b.mem.read(0, 40);
}

onOneHost('UD-3 between same-host GIDs the GRH is an IPv6 header', async ({ pair }) => {
  const { a, b } = pair(UD);
  const grh = await grhOf({ a, b }, { traffic_class: 0xa4, hop_limit: 9 });
  expect([grh.readUInt16BE(0) >> 4, grh[6], grh[7]]).toEqual([0x6a4, UDP_PROTOCOL, 9]);
  expect(grh.subarray(8)).toEqual(Buffer.concat([a, b].map(({ device }) => gidBytes(device.query_gid(0)))));
});

onNetworks('UD-3 over IPv4 the header fills bytes 20 to 39, with a valid checksum', async ({ pair }) => {
  const { a, b } = pair(UD);
  const grh = await grhOf({ a, b }, { traffic_class: 0xa4 });
  const ip = grh.subarray(20);
  expect(grh.subarray(0, 20)).toEqual(Buffer.alloc(20));
  const [IP, UDP, BTH, DETH, ICRC] = [20, 8, 12, 8, 4];
  expect([ip[0], ip[1], ip.readUInt16BE(2), ip[9]]).toEqual([
    0x45,
    0xa4,
    IP + UDP + BTH + DETH + 64 + ICRC,
    UDP_PROTOCOL,
  ]);
  expect(ip.subarray(12)).toEqual(
    Buffer.concat([a, b].map(({ device }) => gidBytes(device.query_gid(1)).subarray(12))),
  );
  expect(range(10).reduce((sum, n) => sum + ip.readUInt16BE(2 * n), 0) % 0xffff).toBe(0);
});

everywhere('UD-3 a completion and its GRH are enough to reply', async ({ pair }) => {
  const { a, b } = pair(UD);
  [a, b].forEach((side) => side.receive());
  a.post('SEND');
  const wc = await b.recvCq.next();
  b.post('SEND', { ah: b.pd.create_ah_from_wc(wc, b.mem.read(0, 40)), remote_qpn: wc.src_qp });
  expect(await a.received()).toMatchObject([{ status: 'SUCCESS', src_qp: b.qp_num }]);
});

everywhere(
  "UD-4 CT-1 a Q_Key must match, and one with the top bit stands for the sender's own",
  async ({ pair }) => {
    const controlled = 0x80010000;
    const { a, b } = pair(UD);
    const results = [await arrives(a, b, 'drop_qkey', { remote_qkey: QKEY + 1 })];
    results.push(await arrives(a, b, 'drop_qkey', { remote_qkey: 0x80000000 }));
    b.qp.modify_qp({ qkey: controlled });
    results.push(await arrives(a, b, 'drop_qkey', { remote_qkey: controlled }));
    a.qp.modify_qp({ qkey: controlled });
    results.push(await arrives(a, b, 'drop_qkey', { remote_qkey: 0xffffffff }));
    expect(results).toEqual([false, true, false, true]);
    expect(b.device.query_port().qkey_viol_cntr).toBe(2);
  },
);

once('UD-5 index 0 holds the default P_Key', ({ near: { device } }) => {
  expect(range(4).map((index) => device.query_pkey(index))).toEqual([0xffff, 0x8001, 0x0001, 0x8002]);
  expect(() => device.query_pkey(device.query_port().pkey_tbl_len)).toRefuse('EINVAL');
});

for (const type of TYPES) {
  everywhere(`UD-5 CT-1 ${type} needs one partition, and a full member at one end`, async ({ pair, far }) => {
    const [FULL, LIMITED, OTHER] = [1, 2, 3];
    for (const [from, to, expected] of [
      [FULL, FULL, true],
      [FULL, LIMITED, true],
      [LIMITED, FULL, true],
      [LIMITED, LIMITED, false],
      [OTHER, FULL, false],
    ]) {
      const { a, b } = pair({ type, a: { attr: { pkey_index: from } }, b: { attr: { pkey_index: to } } });
      expect(await arrives(a, b, 'drop_pkey'), `index ${from} to ${to}`).toBe(expected);
      a.qp.close();
    }
    const { bad_pkey_cntr } = far.device.query_port();
    expect(bad_pkey_cntr).toBeGreaterThanOrEqual(2);
  });
}

everywhere(
  'UD-5 a P_Key whose low 15 bits are zero matches nothing, not even itself',
  async ({ pair, openFar }) => {
    const { a } = pair({
      host: openFar({ pkeys: [0x8000] }),
      attr: { ...IMPATIENT, pkey_index: 1 },
      state: 'RTS',
    });
    expect(outcomes([await a.perform('RDMA_WRITE')])).toEqual(['RDMA_WRITE RETRY_EXC_ERR']);
  },
);
