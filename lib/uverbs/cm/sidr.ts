import { invalid } from '../../base/errors.js';
import type { Endpoints } from '../../cm/cm-messages.js';
import { encodeSidr, SidrKind, sidrPrivateDataRoom, SidrStatus } from '../../cm/sidr-messages.js';
import { CmEvent, UD_PARAM } from '../abi/cm.js';
import { addressAttributes, checkedData, Exchange, type ConnParam, type Report } from './exchange.js';
import type { Line, Message, Opening, Switchboard } from './switchboard.js';

/** The Q_Key of the UDP port space. */
export const UDP_QKEY = 0x01234567;

type Question = Opening & { kind: SidrKind.REQ };

/** A UD client's question for a server's queue pair, on either side. */
export class Sidr extends Exchange {
  private answer: Buffer | undefined = undefined;

  constructor(
    switchboard: Switchboard,
    line: Line,
    report: Report,
    private readonly question?: Question,
  ) {
    super(switchboard, line, report, question);
  }

  ask(param: ConnParam, to: Endpoints & { portSpace: number; port: number }): void {
    const privateData = checkedData(
      param.private_data,
      param.private_data_len,
      sidrPrivateDataRoom(SidrKind.REQ),
    );
    const { transaction, id: requestId } = this;
    const mad = encodeSidr({ ...to, kind: SidrKind.REQ, transaction, requestId, privateData });
    this.resender.start(() => this.transmit(mad));
  }

  accept(param: ConnParam | undefined): void {
    if (param === undefined) throw invalid('accepting on UD needs a conn_param');
    this.reply(
      SidrStatus.SUCCESS,
      param.private_data,
      param.private_data_len,
      param.qp_num,
      param.qkey || UDP_QKEY,
    );
  }

  reject(_: number, data: Buffer, length: number): void {
    this.reply(SidrStatus.REJECTED, data, length);
  }

  onMessage(message: Message): void {
    if (this.answer !== undefined) this.transmit(this.answer);
    if (this.question !== undefined || message.kind !== SidrKind.REP) return;
    const { status, privateData } = message;
    const param = UD_PARAM.encode({
      qp_num: message.qpNum,
      qkey: message.qkey,
      ah_attr: addressAttributes(this.line),
      private_data: privateData,
      private_data_len: privateData.length,
    });
    if (status !== SidrStatus.SUCCESS) {
      const why = status === SidrStatus.UNSUPPORTED ? 'nothing listens on that port' : 'the listener refused';
      this.unreachable(why, status, param);
      return;
    }
    this.forget();
    this.report(CmEvent.ESTABLISHED, { param });
  }

  onPortClosed(): void {
    if (this.question === undefined) this.unreachable('no RDMA device is at that address');
  }

  override close(): void {
    if (this.question !== undefined && this.answer === undefined) this.reject(0, Buffer.alloc(0), 0);
    super.close();
  }

  private reply(status: number, data: Buffer, length: number, qpNum = 0, qkey = 0): void {
    if (this.question === undefined || this.answer !== undefined)
      throw invalid('it has no request to answer');
    const privateData = checkedData(data, length, sidrPrivateDataRoom(SidrKind.REP));
    this.answer = encodeSidr({
      ...this.question,
      kind: SidrKind.REP,
      status,
      qpNum: qpNum & 0xffffff,
      qkey,
      privateData,
    });
    this.transmit(this.answer);
  }
}
