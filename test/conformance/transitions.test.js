import { Access, MigState, Mtu, QpState } from 'soft-rdma';
import { expect } from 'vitest';
import { TYPES, onRoutes, onSim, once } from '../support/index.js';

const STATES = ['RESET', 'INIT', 'RTR', 'RTS', 'SQD', 'SQE', 'ERR'];

// Each cell is 'required / optional'.
const toInit = 'pkey_index port_num qp_access_flags';
const toRtr = 'ah_attr path_mtu dest_qp_num rq_psn';
const inRtr = 'alt_ah_attr qp_access_flags pkey_index';
const inRts = 'cur_qp_state qp_access_flags alt_ah_attr path_mig_state';
const inSqd = 'ah_attr alt_ah_attr qp_access_flags pkey_index path_mig_state';
const stayInRts = { RC: `/ ${inRts} min_rnr_timer`, UC: `/ ${inRts}`, UD: '/ cur_qp_state qkey' };
const all = (cell) => ({ RC: cell, UC: cell, UD: cell });
const TABLE = [
  ['TR-1', 'RESET', 'INIT', { ...all(`${toInit} /`), UD: 'pkey_index port_num qkey /' }],
  ['TR-2', 'INIT', 'INIT', { ...all(`/ ${toInit}`), UD: '/ pkey_index port_num qkey' }],
  [
    'TR-3',
    'INIT',
    'RTR',
    {
      RC: `${toRtr} max_dest_rd_atomic min_rnr_timer / ${inRtr}`,
      UC: `${toRtr} / ${inRtr}`,
      UD: '/ pkey_index qkey',
    },
  ],
  [
    'TR-4',
    'RTR',
    'RTS',
    {
      RC: `sq_psn timeout retry_cnt rnr_retry max_rd_atomic ${stayInRts.RC}`,
      UC: `sq_psn ${stayInRts.UC}`,
      UD: `sq_psn ${stayInRts.UD}`,
    },
  ],
  ['TR-5', 'RTS', 'RTS', stayInRts],
  ['TR-5', 'SQD', 'RTS', stayInRts],
  ['TR-6', 'RTS', 'SQD', all('/ en_sqd_async_notify')],
  [
    'TR-7',
    'SQD',
    'SQD',
    {
      RC: `/ ${inSqd} port_num timeout retry_cnt rnr_retry max_rd_atomic max_dest_rd_atomic min_rnr_timer`,
      UC: `/ ${inSqd}`,
      UD: '/ pkey_index qkey',
    },
  ],
  ['TR-8', 'SQE', 'RTS', { UC: '/ cur_qp_state qp_access_flags', UD: '/ cur_qp_state qkey' }],
  ...STATES.map((from) => ['TR-9', from, 'RESET', all('/')]),
  ...STATES.slice(1).map((from) => ['TR-9', from, 'ERR', all('/')]),
];

/** A valid value for every attribute. */
const values = (side, from) => ({
  cur_qp_state: QpState[from],
  en_sqd_async_notify: true,
  qp_access_flags: Access.REMOTE_READ,
  pkey_index: 1,
  port_num: 1,
  qkey: 7,
  ah_attr: side.peer.host.path(),
  alt_ah_attr: side.peer.host.path(2),
  path_mig_state: MigState.MIGRATED,
  path_mtu: Mtu.MTU_512,
  timeout: 20,
  retry_cnt: 1,
  rnr_retry: 2,
  rq_psn: 3,
  sq_psn: 4,
  max_rd_atomic: 5,
  max_dest_rd_atomic: 6,
  min_rnr_timer: 7,
  dest_qp_num: 8,
});

async function enter(side, state) {
  side.moveTo('RESET');
  side.climbTo(STATES.indexOf(state) > STATES.indexOf('RTS') ? 'RTS' : state);
  if (state === 'SQE') await side.perform('RDMA_READ');
  if (state === 'SQD' || state === 'ERR') side.moveTo(state);
  expect(side.state).toBe(state);
}

const statesOf = (type) => STATES.filter((state) => type !== 'RC' || state !== 'SQE');

// On the simulator, whose devices have alternate paths.
for (const [rule, from, to, cells] of TABLE) {
  for (const type of TYPES.filter((candidate) => statesOf(candidate).includes(from))) {
    onSim(`${rule} QP-1 ${type} from ${from} to ${to} takes just its attributes`, async ({ pair }) => {
      const { a } = pair({ type });
      const [required, optional] = cells[type].split('/').map((list) => list.match(/\w+/g) ?? []);
      const valid = values(a, from);
      const pick = (keys) => Object.fromEntries(keys.map((key) => [key, valid[key]]));

      await enter(a, from);
      const before = a.qp.query_qp();
      for (const key of Object.keys(valid).filter((candidate) => !optional.includes(candidate))) {
        const keys = required.includes(key) ? required.filter((other) => other !== key) : [...required, key];
        expect(() => a.moveTo(to, pick(keys)), key).toRefuse('EINVAL', {
          message: expect.stringContaining(key),
        });
      }
      expect(a.qp.query_qp()).toEqual(before);

      for (const extra of [[], optional, ...optional.map((key) => [key])]) {
        await enter(a, from);
        const attr = pick([...required, ...extra]);
        // Without qp_state the target is the present state.
        a.qp.modify_qp({ ...(from !== to && { qp_state: QpState[to] }), ...attr });
        const lasting = Object.keys(attr).filter(
          (key) => !['cur_qp_state', 'en_sqd_async_notify'].includes(key),
        );
        expect(a.qp.query_qp()).toMatchObject({ qp_state: QpState[to], ...pick(lasting) });
      }
    });
  }
}

for (const type of TYPES) {
  once(`QP-1 ${type} refuses every pair of states that the table lacks`, async ({ pair }) => {
    const { a } = pair({ type });
    for (const from of statesOf(type)) {
      await enter(a, from);
      for (const to of STATES.filter((state) => !TABLE.some((row) => row[1] === from && row[2] === state))) {
        const needed = ['INIT', 'RTR', 'RTS'].includes(to) ? a.requiredFor(to) : {};
        for (const attr of [{}, needed])
          expect(() => a.moveTo(to, attr), `${from} to ${to}`).toRefuse('EINVAL');
      }
      expect(a.state).toBe(from);
    }
  });
}

once('QP-1 a cur_qp_state that is not the real state is refused', ({ pair }) => {
  const { a } = pair();
  expect(() => a.qp.modify_qp({ cur_qp_state: QpState.SQD, min_rnr_timer: 3 })).toRefuse('EINVAL');
  expect(a.qp.query_qp().min_rnr_timer).toBe(12);
});

once('QP-1 QP-2 a value out of range is refused by name, and nothing changes', async ({ pair }) => {
  const { a } = pair();
  const { max_qp_rd_atom, max_qp_init_rd_atom } = a.device.query_device();
  const ranges = [
    ['RESET', 'INIT', { pkey_index: [0, a.device.query_port().pkey_tbl_len - 1], port_num: [1, 1] }],
    [
      'INIT',
      'RTR',
      {
        min_rnr_timer: [0, 31],
        dest_qp_num: [0, 2 ** 24 - 1],
        max_dest_rd_atomic: [0, max_qp_rd_atom],
        path_mtu: [Mtu.MTU_256, Mtu.MTU_4096],
      },
    ],
    [
      'RTR',
      'RTS',
      { timeout: [0, 31], retry_cnt: [0, 7], rnr_retry: [0, 7], max_rd_atomic: [0, max_qp_init_rd_atom] },
    ],
  ];
  for (const [from, to, attributes] of ranges) {
    for (const [key, [least, most]] of Object.entries(attributes)) {
      const move = (value) => a.moveTo(to, { ...a.requiredFor(to), [key]: value });
      await enter(a, from);
      const before = a.qp.query_qp();
      for (const value of [least - 1, most + 1, least + 0.5, NaN, '1']) {
        expect(() => move(value), `${key} ${value}`).toRefuse('EINVAL', {
          message: expect.stringContaining(key),
        });
      }
      expect(a.qp.query_qp()).toEqual(before);
      for (const value of [least, most]) {
        await enter(a, from);
        move(value);
        expect(a.qp.query_qp()[key]).toBe(value);
      }
    }
  }
});

once('QP-2 PSNs are cut to 24 bits', ({ pair }) => {
  const { a } = pair({ state: 'RTS', attr: { sq_psn: 0xab123456, rq_psn: 0x1000001 } });
  expect(a.qp.query_qp()).toMatchObject({ sq_psn: 0x123456, rq_psn: 1 });
});

for (const type of ['RC', 'UC']) {
  onRoutes(({ name }) => ['self', 'sim'].includes(name))(`QP-2 ${type} needs a unicast GID`, ({ pair }) => {
    const { a } = pair({ type, a: { state: 'INIT' } });
    for (const ah_attr of [{}, { dgid: 'not a GID' }, { dgid: 'ff0e::1' }, { dgid: '239.1.1.1' }]) {
      expect(() => a.moveTo('RTR', { ...a.requiredFor('RTR'), ah_attr })).toRefuse('EINVAL');
    }
    expect(a.state).toBe('INIT');
  });
}
