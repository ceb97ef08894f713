// Every failed completion in the suite is checked for having a reason. These tests read what the reasons say.
import { Access } from 'soft-rdma';
import { expect } from 'vitest';
import { IMPATIENT, everywhere, isNetwork, once, wrongTag } from '../support/index.js';

const hex = (value) => `0x${value.toString(16)}`;

/** Each gives a request that fails by itself, and what its reason must mention. */
const LOCAL_FAULTS = {
  'an unknown key': (a) => [
    'SEND',
    { sg_list: [{ ...a.mem.sge(), lkey: 0x1234 }] },
    /0x1234.*no live region/,
  ],
  'a range too long': () => [
    'SEND',
    { offset: 100, length: 20000 },
    '20000 bytes at offset 100 of a 16384-byte region',
  ],
  'another PD': (a) => {
    const sg_list = [a.host.region({ pd: a.device.alloc_pd() }).sge()];
    return ['SEND', { sg_list }, 'another protection domain'];
  },
  'a missing right': (a) => [
    'RDMA_READ',
    { sg_list: [a.host.region({ access: 0 }).sge()] },
    'lacks LOCAL_WRITE',
  ],
  'a transferred buffer': (a) => {
    const region = a.host.region({ kind: 'ordinary' });
    region.transfer();
    return ['SEND', { sg_list: [region.sge()] }, 'detached'];
  },
  "an atomic's length": () => ['ATOMIC_FETCH_AND_ADD', { length: 4 }, '4 bytes, not 8'],
  'the key that cannot be invalidated': (a) => [
    'LOCAL_INV',
    { invalidate_rkey: a.mem.rkey },
    hex(a.mem.rkey),
  ],
};

everywhere(
  'the reason for a local fault names it, and the flushes that follow repeat it',
  async ({ pair }) => {
    for (const [fault, make] of Object.entries(LOCAL_FAULTS)) {
      const { a } = pair();
      const [opcode, fields, mention] = make(a);
      const { reason } = await a.perform(opcode, fields);
      expect(reason, fault).toMatch(mention);
      expect((await a.perform('SEND')).reason, fault).toContain(reason);
    }
  },
);

/** Each gives a request that `b` refuses, and what the reason must mention. */
const REMOTE_FAULTS = {
  'a range too long': (b) => {
    const target = b.host.region({ size: 4096 }).target();
    return [
      'RDMA_WRITE',
      { length: 8192, ...target },
      'write of 8192 bytes at offset 0 of a 4096-byte region',
    ];
  },
  'a wrong key': ({ mem }) => ['RDMA_READ', { rkey: wrongTag(mem.rkey) }, hex(wrongTag(mem.rkey))],
  "the key's rights": (b) => [
    'RDMA_WRITE',
    b.host.region({ access: Access.REMOTE_READ }).target(),
    'lacks REMOTE_WRITE',
  ],
  "the QP's rights": (b) => {
    b.qp.modify_qp({ qp_access_flags: 0 });
    return ['RDMA_READ', {}, 'qp_access_flags lack REMOTE_READ'];
  },
  misalignment: () => ['ATOMIC_FETCH_AND_ADD', { at: 4 }, 'multiple of 8'],
  'a short receive': (b) => {
    b.receive('short', b.mem.sge(0, 10));
    return ['SEND', {}, /64 bytes into a 10-byte receive/];
  },
};

for (const [fault, make] of Object.entries(REMOTE_FAULTS)) {
  everywhere(
    `the reason for ${fault} reaches the responder, and a requester on this host`,
    async ({ pair, route, until }) => {
      const { a, b } = pair();
      const [opcode, fields, mention] = make(b);
      const { reason } = await a.perform(opcode, fields);
      const report = await until(() => b.recvCq.poll_cq()[0] ?? b.host.events[0]);
      expect(report.reason).toMatch(mention);
      expect(reason).toMatch(
        isNetwork(route) ? new RegExp(`peer QP ${b.qp_num} refused .* \\d+ bytes`) : mention,
      );
    },
  );
}

everywhere('the reason for RNR_RETRY_EXC_ERR names the peer and the limit', async ({ pair }) => {
  const { a, b } = pair({ attr: { rnr_retry: 0 } });
  expect((await a.perform('SEND')).reason).toBe(`peer QP ${b.qp_num} has no receive posted (rnr_retry 0)`);
});

for (const [state, mention] of [
  ['INIT', /is in INIT|not yet in RTR/],
  ['ERR', /in ERR/],
]) {
  everywhere(
    `the reason for silence from a peer in ${state} names the peer and the limits`,
    async ({ pair, route }) => {
      const { a, b } = pair({ attr: IMPATIENT, b: { state: state === 'INIT' ? state : 'RTS' } });
      b.moveTo(state);
      const { reason } = await a.perform('SEND');
      for (const part of [mention, `QP ${b.qp_num}`, 'retry_cnt 7, timeout 8']) expect(reason).toMatch(part);
      if (route.route === 'self') expect(reason).toContain(`peer QP ${b.qp_num} is in ${state}`);
    },
  );
}

once('a refused call names the argument, its value and what is allowed', ({ pair }) => {
  const { a } = pair();
  for (const [call, message] of [
    [() => a.qp.modify_qp({ min_rnr_timer: 32 }), /min_rnr_timer is 32; .* 0 to 31/],
    [() => a.device.create_cq(0), /cqe is 0; .* from 1 to/],
    [() => a.post('RDMA_WRITE', { rkey: undefined }), /rkey is undefined; /],
    [() => a.qp.modify_qp({ min_rnr_time: 1 }), /min_rnr_time.*min_rnr_timer/],
    [() => pair({ state: 'INIT' }).a.post('SEND'), /INIT.*RTS/],
  ]) {
    expect(call).toRefuse('EINVAL', { message: expect.stringMatching(message) });
  }
});
