import type { CopyFault, CopyOp } from '../../core/memory/copy-queue.js';
import { Envelope } from '../../core/ip-header.js';
import { ROCE_PORT } from '../../base/limits.js';
import type { Link, Path } from '../../core/path.js';
import { Headers } from './headers.js';
import { scatter } from '../../core/memory/copy.js';
import type { Memory } from '../../core/memory/memory.js';
import type { Range } from '../../core/memory/range.js';

/** Source ports from here up are flow entropy, not places to answer to. */
const FIRST_ENTROPY_PORT = 0xc000;
/** Broadcom's `bnxt_re` sends connection messages from here, and listens at the well-known port. */
const BNXT_RE_PORT = 0x8cd1;

/** Where the answer to a datagram goes. */
export function replyPort(sourcePort: number): number {
  return sourcePort > 0 && sourcePort < FIRST_ENTROPY_PORT && sourcePort !== BNXT_RE_PORT
    ? sourcePort
    : ROCE_PORT;
}

/** The packet that a link is handing in. A link reuses one for all its packets. */
export class Arrival {
  readonly headers = new Headers();
  readonly envelope = new Envelope();
  /** Where the packet starts in the link's incoming buffer. */
  offset = 0;

  constructor(
    readonly link: Link,
    readonly view: DataView,
    private readonly memory: Memory,
  ) {}

  /** Copies the payload into a checked list, `skip` bytes in. */
  copyPayload(op: CopyOp, to: Range, skip: number): CopyFault {
    const { kind, payloadBytes } = this.headers;
    return scatter(op, to, skip, this.memory, this.offset + kind.headerBytes, payloadBytes);
  }

  /** PK-9. A peer on a port of its own choosing is one of ours, and sends from that port too. */
  cameBy(path: Path | undefined): boolean {
    if (path === undefined || path.link !== this.link || !path.destination.equals(this.envelope.source))
      return false;
    return path.udpPort === ROCE_PORT || path.udpPort === this.envelope.sourcePort;
  }
}

/** Takes in the packet of `bytes` bytes at `offset`, not counting its ICRC, which the link has checked. */
export type Deliver = (arrival: Arrival, offset: number, bytes: number) => void;
