import { constants } from 'node:os';
import { Access, QpState } from '../../base/constants.js';
import { invalid } from '../../base/errors.js';
import {
  CmKind,
  encodeCm,
  privateDataRoom,
  REFUSALS,
  RejectReason,
  type CmBody,
  type PathOffer,
  type QpOffer,
  type Received,
} from '../../cm/cm-messages.js';
import type { Timer } from '../../core/timers.js';
import { reactor } from '../../runtime/reactor.js';
import { CmEvent, CONN_PARAM, type QP_ATTR } from '../abi/cm.js';
import type { Given } from '../abi/layout.js';
import { addressAttributes, checkedData, Exchange, type ConnParam, type Report } from './exchange.js';
import type { Line, Message, Switchboard } from './switchboard.js';

enum State {
  REQ_SENT,
  REQ_RECEIVED,
  REP_SENT,
  REP_RECEIVED,
  ESTABLISHED,
  DREQ_SENT,
  DISCONNECTED,
  FAILED,
}

const DREQ_RESENDS = 7;
const TIMEWAIT_US = 2_000_000;
/** How long the news of a peer's disconnection waits for the program to poll what completed before it. */
const POLLING_US = 200_000;
const POLLING_CHECK_US = 1000;

export type QpAttributes = Given<typeof QP_ATTR.fields>;

/** What a REQ or a REP says, as the reader's program sees it. */
export function paramOf(message: Received<CmKind.REQ | CmKind.REP>): Buffer {
  return CONN_PARAM.encode({
    qp_num: message.qpNum,
    private_data: message.privateData,
    private_data_len: message.privateData.length,
    srq: message.srq,
    responder_resources: message.initiatorDepth,
    initiator_depth: message.responderResources,
    retry_count: message.kind === CmKind.REQ ? message.retryCount : 0,
    rnr_retry_count: message.rnrRetry,
  });
}

/**
 * One side of a program's connection. Unlike those of lib/cm, it touches no queue pair and decides nothing: it tells
 * the program of each step, and gives it the attributes to set.
 */
export class Connection extends Exchange {
  private state: State;
  private readonly psn = reactor.random32() & 0xffffff;
  private readonly timewait = reactor.timer(() => this.report(CmEvent.TIMEWAIT_EXIT));
  private ending: Timer | undefined = undefined;
  private ours: QpOffer | undefined = undefined;
  private theirs: QpOffer | undefined = undefined;
  private portKey = '';

  constructor(
    switchboard: Switchboard,
    line: Line,
    report: Report,
    readonly path: PathOffer,
    request?: Received<CmKind.REQ>,
  ) {
    super(switchboard, line, report, request);
    this.state = request ? State.REQ_RECEIVED : State.REQ_SENT;
    if (request) this.learn(request);
  }

  connect(param: ConnParam): void {
    this.sendUntilAnswered(State.REQ_SENT, {
      ...this.path,
      ...this.offer(param, CmKind.REQ),
      kind: CmKind.REQ,
    });
  }

  accept(param: ConnParam | undefined): void {
    if (this.state === State.REP_RECEIVED) {
      this.state = State.ESTABLISHED;
      this.send({ kind: CmKind.RTU });
    } else if (this.state === State.REQ_RECEIVED && param !== undefined)
      this.sendUntilAnswered(State.REP_SENT, { ...this.offer(param, CmKind.REP), kind: CmKind.REP });
    else throw this.wrongState();
  }

  reject(reason: number, data: Buffer, length: number): void {
    if (this.state < State.REQ_RECEIVED || this.state > State.REP_RECEIVED) throw this.wrongState();
    this.refuse(reason, checkedData(data, length, privateDataRoom(CmKind.REJ)));
  }

  disconnect(): void {
    if (this.ending?.running) this.end();
    if (this.state !== State.ESTABLISHED && this.state !== State.REP_SENT) return;
    this.transaction = (BigInt(this.id) << 32n) | 0xffffn;
    this.sendUntilAnswered(State.DREQ_SENT, { kind: CmKind.DREQ, qpNum: this.theirs!.qpNum });
  }

  /** By an RTU, or because the program has seen the peer's first request. */
  establish(): void {
    if (this.state !== State.REP_SENT) return;
    this.state = State.ESTABLISHED;
    this.resender.stop();
    this.report(CmEvent.ESTABLISHED);
  }

  qpAttributes(to: QpState, ackTimeout = this.path.ackTimeout): QpAttributes {
    const { theirs, path } = this;
    if (to === QpState.INIT) {
      const reads = (theirs?.initiatorDepth ?? this.ours?.responderResources ?? 0) > 0;
      return {
        qp_access_flags: Access.REMOTE_WRITE | (reads ? Access.REMOTE_READ | Access.REMOTE_ATOMIC : 0),
      };
    }
    if (theirs === undefined || this.state === State.FAILED) throw this.wrongState();
    if (to === QpState.RTR) {
      return {
        ah_attr: addressAttributes(this.line),
        path_mtu: path.mtu,
        dest_qp_num: theirs.qpNum,
        rq_psn: this.psn,
        ...(path.reliable && { max_dest_rd_atomic: theirs.initiatorDepth, min_rnr_timer: 0 }),
      };
    }
    const retries = { timeout: ackTimeout, retry_cnt: path.retryCount, rnr_retry: theirs.rnrRetry };
    return {
      sq_psn: theirs.psn,
      ...(path.reliable && { ...retries, max_rd_atomic: theirs.responderResources }),
    };
  }

  onMessage(message: Message): void {
    if ('requestId' in message) return;
    const { state } = this;
    const { kind } = message;
    if (state !== State.REQ_SENT && message.senderId !== this.peerId) return;
    if (kind === CmKind.REJ) this.onReject(message);
    else if (kind === CmKind.REP && state === State.REQ_SENT) this.onReply(message);
    else if (kind === CmKind.REP && state === State.ESTABLISHED) this.send({ kind: CmKind.RTU });
    else if (kind === CmKind.REQ && state === State.REP_SENT) this.resender.repeat();
    else if (kind === CmKind.RTU) this.establish();
    else if (kind === CmKind.DREP && state === State.DREQ_SENT) this.end();
    else if (kind === CmKind.DREQ && message.qpNum === this.ours?.qpNum && state !== State.REQ_SENT) {
      this.transaction = message.transaction;
      this.send({ kind: CmKind.DREP });
      // It stands in for an RTU that was lost.
      this.establish();
      if (this.state === State.ESTABLISHED) this.endOncePolled(message.qpNum);
      else this.end();
    }
  }

  onPortClosed(): void {
    if (this.state === State.REQ_SENT) this.unreachable('no RDMA device is at that address');
    else if (this.state === State.DREQ_SENT) this.end();
  }

  override close(): void {
    this.report = () => {};
    this.line.run.peerPorts.delete(this.portKey);
    if (this.state === State.REQ_SENT) this.refuse(RejectReason.TIMEOUT);
    else if (this.state < State.ESTABLISHED) this.refuse(RejectReason.CONSUMER);
    // The DREQ goes on being resent.
    else this.disconnect();
    this.timewait.stop();
  }

  protected override shouldResend(resends: number): boolean {
    if (this.state !== State.DREQ_SENT) return super.shouldResend(resends);
    if (resends >= DREQ_RESENDS) this.end(-constants.errno.ETIMEDOUT);
    return resends < DREQ_RESENDS;
  }

  protected override forget(): void {
    this.state = State.FAILED;
    super.forget();
  }

  private offer(param: ConnParam, kind: CmKind): QpOffer & { privateData: Buffer } {
    const privateData = checkedData(param.private_data, param.private_data_len, privateDataRoom(kind));
    this.ours = {
      qpNum: param.qp_num & 0xffffff,
      psn: this.psn,
      responderResources: param.responder_resources,
      initiatorDepth: param.initiator_depth,
      rnrRetry: Math.min(7, param.rnr_retry_count),
      srq: param.srq !== 0,
    };
    return { ...this.ours, privateData };
  }

  private learn(message: Received<CmKind.REQ | CmKind.REP>): void {
    const { run, vector } = this.line;
    this.peerId = message.senderId;
    this.theirs = message;
    if (vector.udpPort === undefined) return;
    this.portKey = `${vector.dgid.toString()} ${message.qpNum}`;
    run.peerPorts.set(this.portKey, vector.udpPort);
  }

  private onReply(reply: Received<CmKind.REP>): void {
    this.learn(reply);
    this.state = State.REP_RECEIVED;
    this.resender.stop();
    this.report(CmEvent.CONNECT_RESPONSE, { param: paramOf(reply) });
  }

  private onReject({ reason, privateData }: Received<CmKind.REJ>): void {
    if (this.state >= State.ESTABLISHED) {
      this.end();
      return;
    }
    this.forget();
    const param = CONN_PARAM.encode({ private_data: privateData, private_data_len: privateData.length });
    this.report(CmEvent.REJECTED, { status: reason, param, why: REFUSALS[reason] ?? `reason ${reason}` });
  }

  private refuse(reason: number, privateData?: Buffer): void {
    const rejected = { [State.REQ_RECEIVED]: CmKind.REQ, [State.REP_RECEIVED]: CmKind.REP }[
      this.state as number
    ];
    this.send({ kind: CmKind.REJ, reason, rejected, privateData });
    this.forget();
  }

  /**
   * With a core of its own, a program has long polled its last completions by now. On shared cores it may have had no
   * turn, and libfabric for one loses them if it meets the event first.
   */
  private endOncePolled(qpNum: number): void {
    if (this.ending !== undefined) return;
    const tests = (this.switchboard.nic.cqsOfQp.get(qpNum) ?? []).map((cq) => cq.watchPolling());
    const deadlineUs = reactor.nowUs() + POLLING_US;
    const check = (): void => {
      if (tests.every((isPolled) => isPolled()) || reactor.nowUs() > deadlineUs) this.end();
      else this.ending!.start(POLLING_CHECK_US);
    };
    this.ending = reactor.timer(check);
    check();
  }

  private end(status = 0): void {
    this.ending?.stop();
    this.forget();
    this.state = State.DISCONNECTED;
    this.report(CmEvent.DISCONNECTED, { status });
    this.timewait.start(TIMEWAIT_US);
  }

  private wrongState(): Error {
    return invalid(`the connection is in the state ${State[this.state]}`);
  }

  private send(body: CmBody): void {
    const { transaction, id, peerId, line } = this;
    this.transmit(
      encodeCm({ ...body, transaction, senderId: id, receiverId: peerId }, line.run.guid.readBigUInt64BE()),
    );
  }

  private sendUntilAnswered(state: State, body: CmBody): void {
    this.state = state;
    this.resender.start(() => this.send(body));
  }
}
