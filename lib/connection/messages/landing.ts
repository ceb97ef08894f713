import { Access } from '../../base/constants.js';
import type { Mr } from '../../verbs/mr.js';
import { type Block, blockPool } from './block-pool.js';
import type { Wire } from './wire.js';

/** Memory that the peer may write one large message into. */
export class Landing {
  readonly bytes: Buffer;
  readonly mr: Mr;
  private readonly block: Block | undefined;

  /** Without `into`, the memory is ours to hand out. */
  constructor(wire: Wire, messageBytes: number, into?: Buffer) {
    if (into === undefined && wire.isLocal) this.block = blockPool.take(messageBytes, wire.pd);
    // Zeroed, since a peer can report a message that it never wrote. Its pages cost nothing until it does.
    this.bytes = into?.subarray(0, messageBytes) ?? this.block?.bytes ?? Buffer.alloc(messageBytes);
    const kept = this.block?.region;
    this.mr =
      kept && !kept.closed ? kept : wire.pd.reg_mr(this.bytes, Access.LOCAL_WRITE | Access.REMOTE_WRITE);
    if (this.block) this.block.region = this.mr;
  }

  /** The peer has written its message. */
  seal(): void {
    if (!this.block) this.mr.close();
  }

  /** The message, for the caller to keep. It must be sealed. */
  handOut(length: number): Buffer {
    return this.block ? blockPool.lend(this.block, length) : this.bytes.subarray(0, length);
  }

  /** Gives the memory up, unused or copied from. It must be sealed, or its region closed. */
  release(): void {
    if (this.block) blockPool.giveBack(this.block);
  }
}
