import { Access, QpState, QpType, SendFlags, WcStatus, WrOpcode } from '../base/constants.js';
import { VerbsError } from '../base/errors.js';
import type { Gid } from '../base/gid.js';
import { readGrh } from '../core/ip-header.js';
import { GRH_BYTES, MANAGEMENT_QPN } from '../base/limits.js';
import { replyPort } from '../links/format/arrival.js';
import type { Ah, Cq, Mr, Qp } from '../verbs/objects.js';
import type { AhAttr } from '../verbs/attributes.js';
import type { Device } from '../verbs/device.js';
import { type CmMessage, encodeCm, MAD_BYTES, MANAGEMENT_QKEY } from './cm-messages.js';
import { pollOnWork } from '../verbs/poll-on-work.js';

/** Another device, and which of our addresses it talks to. */
export interface Peer {
  readonly gid: Gid;
  readonly udpPort: number;
  readonly sgidIndex: number;
}

const DEPTH = 512;
const RECEIVE_BYTES = GRH_BYTES + MAD_BYTES;

/** Queue pair 1 of a device. It lasts as long as the device, and loses messages as a network may. */
export class ManagementPort {
  private readonly cq: Cq<number | Ah>;
  private readonly qp: Qp;
  private readonly buffers = Buffer.alloc(DEPTH * RECEIVE_BYTES);
  private readonly mr: Mr;
  private readonly guid: bigint;

  constructor(
    device: Device,
    private readonly onDatagram: (mad: Buffer, source: Gid, udpPort: number, destination: Gid) => void,
  ) {
    const { runtime } = device.context;
    const pd = device.alloc_pd();
    this.guid = (BigInt(runtime.random32()) << 32n) | BigInt(runtime.random32());
    this.cq = device.create_cq(2 * DEPTH);
    this.mr = pd.reg_mr(this.buffers, Access.LOCAL_WRITE);
    this.qp = pd.createManagementQp({
      qp_type: QpType.UD,
      send_cq: this.cq,
      recv_cq: this.cq,
      cap: { max_send_wr: DEPTH, max_recv_wr: DEPTH, max_inline_data: MAD_BYTES },
    });
    this.qp.modify_qp({ qp_state: QpState.INIT, pkey_index: 0, port_num: 1, qkey: MANAGEMENT_QKEY });
    this.qp.modify_qp({ qp_state: QpState.RTR });
    this.qp.modify_qp({ qp_state: QpState.RTS, sq_psn: 0 });
    for (let index = 0; index < DEPTH; index++) this.postReceive(index * RECEIVE_BYTES);
    pollOnWork(this.cq, () => this.poll());
  }

  send(message: CmMessage, peer: Peer): void {
    const to = { dgid: peer.gid.toString(), udp_port: peer.udpPort, sgid_index: peer.sgidIndex };
    this.post(encodeCm(message, this.guid), to);
  }

  post(mad: Buffer, to: AhAttr): void {
    if (this.qp.closed || this.qp.sq_free === 0) return;
    let ah: Ah;
    try {
      ah = this.qp.pd.create_ah(to);
    } catch (error) {
      // Others hold every address handle, or no handle can name that source. Timers and packets must not throw.
      if (error instanceof VerbsError) return;
      throw error;
    }
    this.qp.post_send({
      wr_id: ah,
      opcode: WrOpcode.SEND,
      send_flags: SendFlags.SIGNALED | SendFlags.INLINE,
      sg_list: [mad],
      ah,
      remote_qpn: MANAGEMENT_QPN,
      remote_qkey: MANAGEMENT_QKEY,
    });
  }

  private postReceive(offset: number): void {
    this.qp.post_recv({ wr_id: offset, sg_list: [this.mr.sge(offset, RECEIVE_BYTES)] });
  }

  private poll(): void {
    for (const { wr_id, status, byte_len, src_port } of this.cq.poll_cq(2 * DEPTH)) {
      if (this.qp.closed) return;
      if (typeof wr_id !== 'number') {
        wr_id.close();
      } else if (status === WcStatus.SUCCESS) {
        this.deliver(this.buffers.subarray(wr_id, wr_id + byte_len), src_port);
        if (!this.qp.closed) this.postReceive(wr_id);
      }
    }
  }

  /** `received` starts with the GRH. */
  deliver(received: Buffer, sourcePort: number): void {
    const grh = readGrh(received);
    if (!grh || grh.source.isMulticast || grh.source.isUnspecified) return;
    this.onDatagram(received.subarray(GRH_BYTES), grh.source, replyPort(sourcePort), grh.destination);
  }
}
