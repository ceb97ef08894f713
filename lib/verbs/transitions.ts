import { QpState, QpType } from '../base/constants.js';
import { invalid } from '../base/errors.js';
import type { QpAttr } from './attributes.js';

export type AttrName = keyof QpAttr;

interface Cell {
  required?: AttrName[];
  optional?: AttrName[];
}

const { RESET, INIT, RTR, RTS, SQD, SQE, ERR } = QpState;
const { RC, UC, UD } = QpType;

export const ALT_PATH: AttrName[] = ['alt_ah_attr', 'alt_pkey_index', 'alt_port_num', 'alt_timeout'];
const CONNECTED_INIT: AttrName[] = ['pkey_index', 'port_num', 'qp_access_flags'];
const DATAGRAM_INIT: AttrName[] = ['pkey_index', 'port_num', 'qkey'];
const PEER: AttrName[] = ['ah_attr', 'path_mtu', 'dest_qp_num', 'rq_psn'];
const WHILE_CONNECTING: AttrName[] = [...ALT_PATH, 'qp_access_flags', 'pkey_index'];
const RC_SENDING: AttrName[] = ['timeout', 'retry_cnt', 'rnr_retry', 'max_rd_atomic'];
const RC_RESPONDING: AttrName[] = ['max_dest_rd_atomic', 'min_rnr_timer'];
const UC_RUNNING: AttrName[] = ['cur_qp_state', 'qp_access_flags', ...ALT_PATH, 'path_mig_state'];
const UC_DRAINED: AttrName[] = ['ah_attr', ...WHILE_CONNECTING, 'path_mig_state'];

type CellsByType = Partial<Record<QpType, Cell>>;

const RUNNING = {
  [RC]: { optional: [...UC_RUNNING, 'min_rnr_timer'] },
  [UC]: { optional: UC_RUNNING },
  [UD]: { optional: ['cur_qp_state', 'qkey'] },
} satisfies CellsByType;

function forAll(cell: Cell): CellsByType {
  return { [RC]: cell, [UC]: cell, [UD]: cell };
}

/** The attributes that each transition needs and takes, by type of queue pair (TR-1 to TR-9). */
const TRANSITIONS: [from: QpState[], to: QpState, CellsByType][] = [
  [[RESET], INIT, { ...forAll({ required: CONNECTED_INIT }), [UD]: { required: DATAGRAM_INIT } }],
  [[INIT], INIT, { ...forAll({ optional: CONNECTED_INIT }), [UD]: { optional: DATAGRAM_INIT } }],
  [
    [INIT],
    RTR,
    {
      [RC]: { required: [...PEER, ...RC_RESPONDING], optional: WHILE_CONNECTING },
      [UC]: { required: PEER, optional: WHILE_CONNECTING },
      [UD]: { optional: ['pkey_index', 'qkey'] },
    },
  ],
  [
    [RTR],
    RTS,
    {
      [RC]: { required: ['sq_psn', ...RC_SENDING], ...RUNNING[RC] },
      [UC]: { required: ['sq_psn'], ...RUNNING[UC] },
      [UD]: { required: ['sq_psn'], ...RUNNING[UD] },
    },
  ],
  [[RTS, SQD], RTS, RUNNING],
  [[RTS], SQD, forAll({ optional: ['en_sqd_async_notify'] })],
  [
    [SQD],
    SQD,
    {
      [RC]: { optional: ['port_num', ...UC_DRAINED, ...RC_SENDING, ...RC_RESPONDING] },
      [UC]: { optional: UC_DRAINED },
      [UD]: { optional: ['pkey_index', 'qkey'] },
    },
  ],
  [[SQE], RTS, { [UC]: { optional: ['cur_qp_state', 'qp_access_flags'] }, [UD]: RUNNING[UD] }],
  [[RESET, INIT, RTR, RTS, SQD, SQE, ERR], RESET, forAll({})],
  [[INIT, RTR, RTS, SQD, SQE, ERR], ERR, forAll({})],
];

function cellOf(type: QpType, from: QpState, to: QpState): Cell | undefined {
  return TRANSITIONS.find((row) => row[1] === to && row[0].includes(from))?.[2][type];
}

/** The attributes that a transition takes. */
export function attributesOf(type: QpType, from: QpState, to: QpState): AttrName[] {
  const { required = [], optional = [] } = cellOf(type, from, to) ?? {};
  return [...required, ...optional];
}

/** Throws unless the table has this transition with these attributes, and says all that is wrong with them. */
export function checkTransition(type: QpType, from: QpState, to: QpState, given: AttrName[]): void {
  const cell = cellOf(type, from, to);
  const step = `${QpState[from]} to ${QpState[to]}`;
  if (cell === undefined) {
    const targets = TRANSITIONS.filter((row) => row[0].includes(from)).map((row) => QpState[row[1]]);
    throw invalid(`a queue pair cannot go from ${step}; from there it can go to ${targets.join(', ')}`);
  }
  const allowed = attributesOf(type, from, to);
  const missing = cell.required?.filter((name) => !given.includes(name)) ?? [];
  const extra = given.filter((name) => name !== 'qp_state' && !allowed.includes(name));
  const problems = [
    ...(missing.length > 0 ? [`needs ${missing.join(', ')}`] : []),
    ...(extra.length > 0
      ? [`does not take ${extra.join(', ')} (it takes ${allowed.join(', ') || 'nothing'})`]
      : []),
  ];
  if (problems.length > 0) throw invalid(`${step} on ${QpType[type]} ${problems.join(', and ')}`);
}
