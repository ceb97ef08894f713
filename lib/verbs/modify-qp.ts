import { MigState, Mtu, QpState, QpType } from '../base/constants.js';
import { badArgument, invalid } from '../base/errors.js';
import { LIMITS, MAX_MTU_BYTES } from '../base/limits.js';
import type { Path } from '../core/path.js';
import type { QueuePair } from '../core/queues/queue-pair.js';
import { accessFlags, fields, flag, integer, word } from './arguments.js';
import { peerIsStuck } from './lifetime.js';
import { mtuBytes, type Destination, type Port } from './port.js';
import { ALT_PATH, checkTransition, type AttrName } from './transitions.js';

type Reader = (name: string, value: unknown, qp: QueuePair, port: Port) => unknown;

const between = (min: number, max: number) => (name: string, value: unknown) =>
  integer(name, value, min, max);
const psn = (name: string, value: unknown): number =>
  integer(name, value, 0, Number.MAX_SAFE_INTEGER) & 0xffffff;
const state = (name: string, value: unknown): QpState => integer(name, value, QpState.RESET, QpState.ERR);
const pkeyEntry = (name: string, value: unknown, qp: QueuePair): number =>
  integer(name, value, 0, qp.context.pkeys.length - 1);

function unicast(name: string, value: unknown, _: QueuePair, port: Port): Destination {
  const destination = port.parse(name, value);
  if (!destination.dgid.isMulticast) return destination;
  throw badArgument(`${name}.dgid`, destination.dgid.toString(), 'unicast on a connected queue pair');
}

/** Checks the range of each attribute (QP-2). */
const READERS = {
  qp_state: state,
  cur_qp_state: state,
  en_sqd_async_notify: flag,
  qp_access_flags: accessFlags,
  pkey_index: pkeyEntry,
  port_num: between(1, 1),
  qkey: word,
  ah_attr: unicast,
  path_mtu: (name: string, value: unknown): Mtu =>
    integer(`${name} (an Mtu)`, value, Mtu.MTU_256, Mtu.MTU_4096),
  timeout: between(0, 31),
  retry_cnt: between(0, 7),
  rnr_retry: between(0, 7),
  rq_psn: psn,
  sq_psn: psn,
  max_rd_atomic: between(0, LIMITS.max_qp_init_rd_atom),
  max_dest_rd_atomic: between(0, LIMITS.max_qp_rd_atom),
  min_rnr_timer: between(0, 31),
  dest_qp_num: between(0, 0xffffff),
  alt_ah_attr: unicast,
  alt_pkey_index: pkeyEntry,
  alt_port_num: between(1, 1),
  alt_timeout: between(0, 31),
  path_mig_state: (name: string, value: unknown): MigState =>
    integer(name, value, MigState.MIGRATED, MigState.ARMED),
} satisfies Record<AttrName, Reader>;

export const ATTR_NAMES = Object.keys(READERS).filter((name): name is AttrName => name in READERS);

export type Changes = { [Name in AttrName]?: ReturnType<(typeof READERS)[Name]> };

function namesIn(changes: Partial<Record<AttrName, unknown>>): AttrName[] {
  return ATTR_NAMES.filter((name) => name in changes);
}

/** Checks each value by itself. This is the only step that runs the caller's getters. */
export function readChanges(attr: unknown, qp: QueuePair, port: Port): Changes {
  const changes: Record<string, unknown> = fields('attr', attr, ATTR_NAMES);
  for (const name of namesIn(changes)) changes[name] = READERS[name](name, changes[name], qp, port);
  return changes;
}

/** Checks an alternate path, and a change of the migration state (PM-1, PM-2). */
function checkMigration(
  qp: QueuePair,
  changes: Changes,
  to: QpState,
  primary: Destination | undefined,
): void {
  const { alt_ah_attr: alternate, path_mig_state: wanted } = changes;
  const loadsPath = ALT_PATH.some((name) => changes[name] !== undefined);
  if (!loadsPath && wanted === undefined) return;
  if (primary?.sgidIndex === 0 || alternate?.sgidIndex === 0) {
    throw invalid('path migration needs both paths to be on the network, and so a device with an address');
  }
  if (loadsPath && alternate === undefined) throw invalid('the other alt_ attributes need alt_ah_attr');
  if (wanted === MigState.ARMED) throw invalid('path_mig_state cannot be set to ARMED; ask for REARM');
  if (wanted === MigState.MIGRATED && qp.migState === MigState.REARM)
    throw invalid('cannot migrate before the peer has armed too');
  if (wanted !== MigState.REARM) return;
  if (to !== QpState.RTS || qp.migState === MigState.ARMED)
    throw invalid('REARM goes with a move to RTS, and not while ARMED');
  if ((alternate ?? qp.alternate) === undefined) throw invalid('REARM needs an alternate path: alt_ah_attr');
}

function checkMtu(bytes: number, to: Destination | undefined, port: Port): void {
  const most =
    to === undefined || to.sgidIndex === 0 ? MAX_MTU_BYTES : port.networks[to.sgidIndex - 1].mtuBytes;
  if (bytes <= most) return;
  throw invalid(
    `path_mtu is ${bytes} bytes, but the interface of ${to?.sgid.toAddress()} carries at most ${most} (the port's active_mtu)`,
  );
}

/** All that can be wrong with a change, from the state `from`. */
export function checkChanges(
  qp: QueuePair,
  port: Port,
  changes: Changes,
  from: QpState,
  path: Destination | undefined,
): void {
  const to = changes.qp_state ?? from;
  const names = namesIn(changes);
  checkTransition(qp.type, from, to, names);
  if ((changes.cur_qp_state ?? from) !== from)
    throw invalid(`cur_qp_state is wrong: the queue pair is in ${QpState[from]}`);
  const leaves = to === QpState.RESET || to === QpState.ERR;
  if (qp.draining && !leaves && (to !== from || names.some((name) => name !== 'qp_state'))) {
    throw invalid('the send queue is still draining; wait for sq_draining to clear, or for SQ_DRAINED');
  }
  const mtu = changes.path_mtu === undefined ? qp.mtuBytes : mtuBytes(changes.path_mtu);
  for (const destination of [changes.ah_attr, changes.alt_ah_attr]) checkMtu(mtu, destination, port);
  checkMigration(qp, changes, to, changes.ah_attr ?? path);
}

function assign(qp: QueuePair, changes: Changes): void {
  qp.access = changes.qp_access_flags ?? qp.access;
  qp.pkeyIndex = changes.pkey_index ?? qp.pkeyIndex;
  qp.pkey = qp.context.pkeys[qp.pkeyIndex];
  qp.qkey = changes.qkey ?? qp.qkey;
  qp.timeout = changes.timeout ?? qp.timeout;
  qp.retryCount = changes.retry_cnt ?? qp.retryCount;
  qp.rnrRetry = changes.rnr_retry ?? qp.rnrRetry;
  qp.sendPsn = changes.sq_psn ?? qp.sendPsn;
  qp.maxRdAtomic = changes.max_rd_atomic ?? qp.maxRdAtomic;
  qp.maxDestRdAtomic = changes.max_dest_rd_atomic ?? qp.maxDestRdAtomic;
  qp.minRnrTimer = changes.min_rnr_timer ?? qp.minRnrTimer;
  qp.peerQpn = changes.dest_qp_num ?? qp.peerQpn;
  if (changes.path_mtu !== undefined) qp.mtuBytes = mtuBytes(changes.path_mtu);
  if (changes.rq_psn !== undefined) qp.ownRq.ring.expectedPsn = changes.rq_psn;
}

function assignMigration(qp: QueuePair, port: Port, changes: Changes): void {
  const { alt_ah_attr: alternate, alt_pkey_index: pkeyIndex = qp.pkeyIndex, alt_timeout: timeout } = changes;
  if (alternate !== undefined) qp.alternate = { path: port.resolve(alternate), pkeyIndex, timeout };
  if (changes.path_mig_state === MigState.REARM) qp.migState = MigState.REARM;
  else if (changes.path_mig_state === MigState.MIGRATED && qp.migState === MigState.ARMED) qp.migrate();
}

/** Waits until no direct peer is at work on the queue pair (LB-4). It stays out until the next `refresh`. */
export function shutPeerOut(qp: QueuePair, action: string): void {
  if (qp.exposure === undefined || qp.exposure.suspend()) return;
  qp.exposure.refresh();
  throw peerIsStuck(action);
}

/** Whether an engine that serves one path can serve the other. */
function sharesEngine(old: Path | undefined, path: Path): boolean {
  return old !== undefined && (path.sgidIndex > 0 ? old.sgidIndex > 0 : old.dgid.equals(path.dgid));
}

/** Carries out checked changes. If it throws, nothing has changed (QP-1). */
export function applyChanges(qp: QueuePair, port: Port, changes: Changes): void {
  const from = qp.state;
  const to = changes.qp_state ?? from;
  const path = changes.ah_attr && port.resolve(changes.ah_attr);
  const needsEngine = path ? !sharesEngine(qp.path, path) : qp.type === QpType.UD && to === QpState.RTR;
  const makeEngine = needsEngine ? port.prepareEngine(qp, path) : undefined;
  const revokes =
    to === QpState.RESET ||
    to === QpState.ERR ||
    changes.qp_access_flags !== undefined ||
    from === QpState.SQD;
  if (revokes) shutPeerOut(qp, 'modify the queue pair');

  if (to === QpState.RESET) qp.reset();
  else if (to === QpState.ERR) qp.enterError('modify_qp moved it there');
  else if (qp.state === from) {
    if (makeEngine !== undefined) qp.useEngine();
    assign(qp, changes);
    qp.path = path ?? qp.path;
    qp.setState(to);
    if (makeEngine !== undefined) qp.useEngine(makeEngine());
    assignMigration(qp, port, changes);
    if (changes.en_sqd_async_notify) {
      qp.notifyDrained = true;
      qp.announceIfDrained();
    }
    qp.exposure?.refresh();
    qp.kick();
  } else throw invalid(`the queue pair entered ${QpState[qp.state]} just now`);
  qp.rq.wakeWaiters(false);
}
