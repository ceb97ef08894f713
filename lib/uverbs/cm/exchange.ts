import { constants } from 'node:os';
import { invalid } from '../../base/errors.js';
import type { Gid } from '../../base/gid.js';
import { Resender } from '../../cm/resender.js';
import { reactor } from '../../runtime/reactor.js';
import { CmEvent, type CONN_PARAM } from '../abi/cm.js';
import type { Given, Values } from '../abi/layout.js';
import type { AH_ATTR } from '../abi/verbs.js';
import type { Run } from '../run.js';
import {
  senderOf,
  type Line,
  type Message,
  type Opening,
  type Party,
  type Switchboard,
} from './switchboard.js';

/** With the resender's intervals, about the minute that Linux waits. */
const RESENDS = 56;

export type ConnParam = Values<typeof CONN_PARAM.fields>;

/** Gives the program an event. `why` explains one that is bad news. */
export type Report = (event: CmEvent, details?: { status?: number; param?: Buffer; why?: string }) => void;

/** The entry of a run's GID table that stands for an address. All of 127.0.0.0/8 share one. */
export function gidIndexOf(run: Run, gid: Gid): number {
  const exact = run.gids.findIndex((own) => own.gid.equals(gid));
  return exact >= 0 ? exact : run.gids.findIndex((own) => own.gid.isIpv4 === gid.isIpv4);
}

export function addressAttributes({ run, vector, peer }: Line): Given<typeof AH_ATTR.fields> {
  const dgid = peer?.gids.at(gidIndexOf(peer, vector.dgid))?.gid ?? vector.dgid;
  return {
    dgid: dgid.toBytes(),
    sgid_index: gidIndexOf(run, vector.sgid),
    hop_limit: 64,
    traffic_class: vector.trafficClass,
    is_global: 1,
    port_num: 1,
  };
}

export function checkedData(data: Buffer, length: number, room: number): Buffer {
  if (length > room) throw invalid(`${length} bytes of private data, but this message has room for ${room}`);
  return data.subarray(0, length);
}

/** What a connection and a SIDR question have in common: a name, and messages that are resent until answered. */
export abstract class Exchange implements Party {
  transaction: bigint;
  readonly startUs = reactor.nowUs();
  protected readonly id: number;
  protected peerId: number;
  protected readonly resender = new Resender(reactor, (resends) => this.shouldResend(resends));

  /** With `opening`, the peer began. */
  constructor(
    protected readonly switchboard: Switchboard,
    readonly line: Line,
    protected report: Report,
    readonly opening: Opening | undefined,
  ) {
    this.peerId = opening ? senderOf(opening) : 0;
    this.id = switchboard.register(this, opening && this.peerId);
    this.transaction = opening?.transaction ?? BigInt(this.id) << 32n;
  }

  abstract accept(param: ConnParam | undefined): void;
  abstract reject(reason: number, data: Buffer, length: number): void;
  abstract onMessage(message: Message): void;
  abstract onPortClosed(): void;

  /** Its id has been destroyed. */
  close(): void {
    this.report = () => {};
    this.forget();
  }

  protected shouldResend(resends: number): boolean {
    if (resends >= RESENDS) this.unreachable('it has not answered');
    return resends < RESENDS;
  }

  protected unreachable(why: string, status = -constants.errno.ETIMEDOUT, param?: Buffer): void {
    this.forget();
    this.report(CmEvent.UNREACHABLE, { status, why, param });
  }

  protected transmit(mad: Buffer): void {
    this.switchboard.send(this.line, mad);
  }

  protected forget(): void {
    this.resender.stop();
    this.switchboard.forget(this, this.id, this.peerId);
  }
}
