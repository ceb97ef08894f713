import { Access, Mtu, QpState, QpType, type Route } from '../base/constants.js';
import { invalid, VerbsError } from '../base/errors.js';
import { MAX_MTU_BYTES } from '../base/limits.js';
import type { QueuePair } from '../core/queues/queue-pair.js';
import { FOR_EVER } from '../core/rules/retries.js';
import { PacketEngine } from '../engines/packet/packet-engine.js';
import type { TcpLink } from '../links/tcp/tcp-link.js';
import { isHostGid } from '../links/shm/layout.js';
import { fields, gid, integer, object, oneOf, type Unchecked } from './arguments.js';
import type { Endpoint } from './attributes.js';
import { applyChanges, ATTR_NAMES, checkChanges, readChanges, type Changes } from './modify-qp.js';
import { AH_KEYS, mtuBytes, mtuCode, type Port } from './port.js';
import { attributesOf, type AttrName } from './transitions.js';

export const DEFAULT_QKEY = 0x11111111;

const DEFAULTS = {
  pkey_index: 0,
  port_num: 1,
  qkey: DEFAULT_QKEY,
  qp_access_flags: Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC,
  retry_cnt: 7,
  rnr_retry: FOR_EVER,
  min_rnr_timer: 12,
  max_rd_atomic: 16,
  max_dest_rd_atomic: 16,
} satisfies Changes;

/** Eight of these pass before a silent peer is given up: 2 s in this thread, and 8.6 s elsewhere. */
const TIMEOUT = { self: 16, elsewhere: 18 };

const ROUTES: Route[] = ['self', 'host', 'udp', 'sim'];
const CONNECT_KEYS = [
  'route',
  ...ATTR_NAMES.filter((name) => name !== 'qp_state' && name !== 'cur_qp_state'),
] as const;

interface Choice {
  route: Route;
  ah_attr: { dgid: string; udp_port?: unknown };
  mtu: Mtu;
}

/** The fastest route that reaches the peer, among those allowed. */
function chooseRoute(port: Port, peer: Unchecked<Endpoint>, wanted: Route | undefined): Choice {
  const first = gid('endpoint.gid', peer.gid);
  const onHost = isHostGid(first);
  const address =
    peer.address === undefined ? (onHost ? undefined : first) : gid('endpoint.address', peer.address);
  const network = port.networks.at(0);
  const obstacles: string[] = [];
  if (wanted !== 'udp' && wanted !== 'sim' && onHost && port.host !== undefined) {
    const ah_attr = { dgid: first.toString() };
    const { route, unreachable } = port.resolve(port.parse('endpoint', ah_attr));
    if (unreachable === undefined && (wanted ?? route) === route)
      return { route, ah_attr, mtu: mtuCode(MAX_MTU_BYTES) };
    obstacles.push(unreachable ?? `the route to it is '${route}', not '${wanted}'`);
  }
  if (network === undefined) obstacles.push('this device was opened without an address');
  else if (address === undefined) obstacles.push("the peer's device was opened without an address");
  else if (wanted !== undefined && wanted !== network.route)
    obstacles.push(`the network route is '${network.route}'`);
  else {
    const theirs = integer<Mtu>('endpoint.mtu', peer.mtu ?? Mtu.MTU_1024, Mtu.MTU_256, Mtu.MTU_4096);
    const mtu = mtuCode(Math.min(mtuBytes(theirs), mtuBytes(port.mtuTo(1, address))));
    return { route: network.route, ah_attr: { dgid: address.toString(), udp_port: peer.udp_port }, mtu };
  }
  throw new VerbsError('EHOSTUNREACH', `no route to the peer: ${obstacles.join('; and ')}`);
}

function pick(changes: Changes, names: AttrName[]): Changes {
  return Object.fromEntries(names.filter((name) => name in changes).map((name) => [name, changes[name]]));
}

/** Reads what `connect` was given. What it returns makes the steps to RTS, all of them checked before any is taken. */
export function planConnection(
  qp: QueuePair,
  port: Port,
  endpoint: unknown,
  attr: unknown,
  firstPsn: number,
): (checkOpen: () => void) => { route: Route; steps: Changes[] } {
  const {
    qp_num,
    psn,
    gid: peerGid,
    qp_type,
    address,
    udp_port,
    mtu,
  }: Unchecked<Endpoint> = object('endpoint', endpoint);
  const { route: wanted, ah_attr: vector, ...rest } = fields('attr', attr, CONNECT_KEYS);
  const overrides = readChanges(rest, qp, port);
  const vectorOverrides = fields('ah_attr', vector ?? {}, AH_KEYS);
  const peer = {
    dest_qp_num: integer('endpoint.qp_num', qp_num, 0, 0xffffff),
    rq_psn: integer('endpoint.psn', psn, 0, 0xffffff),
  };
  if (qp_type !== undefined && qp_type !== qp.type) {
    throw invalid(`this queue pair is ${QpType[qp.type]}, but the endpoint's qp_type is not`);
  }

  return (checkOpen) => {
    checkOpen();
    const { RESET, INIT, RTR, RTS } = QpState;
    if (qp.state > INIT)
      throw invalid(`QP ${qp.qpn} is in ${QpState[qp.state]}; connect starts from RESET or INIT`);
    const choice = chooseRoute(
      port,
      { gid: peerGid, address, udp_port, mtu },
      wanted === undefined ? wanted : oneOf('route', wanted, ROUTES),
    );
    const all: Changes = {
      ...DEFAULTS,
      // What the user chose on the way to INIT stands.
      ...(qp.state === INIT && { pkey_index: qp.pkeyIndex, qkey: qp.qkey, qp_access_flags: qp.access }),
      ...peer,
      ...readChanges({ ah_attr: { ...choice.ah_attr, ...vectorOverrides } }, qp, port),
      sq_psn: firstPsn,
      path_mtu: choice.mtu,
      timeout: choice.route === 'self' ? TIMEOUT.self : TIMEOUT.elsewhere,
      ...overrides,
    };
    const moves = [
      [qp.state === RESET ? RESET : INIT, INIT],
      [INIT, RTR],
      [RTR, RTS],
    ];
    const steps = moves.map(([from, to]) => {
      const names = attributesOf(qp.type, from, to).filter(
        (name) => name !== 'qp_access_flags' || to === INIT,
      );
      const step = { ...pick(all, names), qp_state: to };
      checkChanges(qp, port, step, from, all.ah_attr);
      return step;
    });
    return { route: choice.route, steps };
  };
}

/** Takes a queue pair from RESET or INIT to RTS, over a TCP link of its own. */
export function connectOver(qp: QueuePair, port: Port, link: TcpLink): void {
  // TCP resends and notices a vanished host. A peer that asks for a resend fails the queue pair instead.
  const retries = { timeout: 0, retry_cnt: 0, rnr_retry: 0 };
  applyChanges(qp, port, {
    ...DEFAULTS,
    ...retries,
    dest_qp_num: link.peerQpn ?? 0,
    rq_psn: 0,
    sq_psn: 0,
    qp_state: QpState.INIT,
  });
  qp.mtuBytes = link.mtuBytes;
  qp.path = link.attach(qp);
  qp.useEngine(new PacketEngine(qp, link));
  for (const qp_state of [QpState.RTR, QpState.RTS]) applyChanges(qp, port, { qp_state });
}
