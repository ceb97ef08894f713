import { Alarm } from '../../runtime/alarm.js';
import { reactor } from '../../runtime/reactor.js';
import { type Carrier, discardInput, ENDED } from './carrier.js';
import { LINGER_US, type TcpSocket } from './socket.js';

/** Writes to a carrier, and keeps what that cannot take yet. */
export class Writer {
  private readonly unsent: Uint8Array[] = [];

  constructor(private readonly carrier: Carrier) {}

  get isBlocked(): boolean {
    return this.unsent.length !== 0;
  }

  write(bytes: Uint8Array, end = bytes.length): void {
    const count = this.isBlocked ? 0 : this.carrier.write(bytes, 0, end);
    if (count < end) this.unsent.push(Buffer.copyBytesFrom(bytes, count, end - count));
  }

  /** Copies what follows the first `written` bytes of the pieces. */
  keepRest(pieces: Uint8Array[], written: number): void {
    let skip = written;
    const rest = pieces.map((piece) => piece.subarray(Math.max(0, (skip -= piece.length) + piece.length)));
    if (skip < 0) this.unsent.push(Buffer.concat(rest));
  }

  retry(): void {
    const { unsent } = this;
    while (unsent.length > 0) {
      const count = this.carrier.write(unsent[0], 0, unsent[0].length);
      if (count < unsent[0].length) {
        unsent[0] = unsent[0].subarray(count);
        return;
      }
      unsent.shift();
    }
  }

  /** Writes what is left, and closes the carrier. Input is thrown away, since the peer may wait to do the same. */
  close(socket: TcpSocket): Promise<void> {
    const { carrier } = this;
    return new Promise((resolve) => {
      const finish = (): void => {
        limit.stop();
        carrier.close();
        resolve();
      };
      const limit = new Alarm(reactor, finish);
      carrier.onReady = () => {
        this.retry();
        const isBroken = discardInput(carrier) === ENDED || socket.holdsBytes;
        if (isBroken || !(this.isBlocked || carrier.holdsBytes)) finish();
        else carrier.want(true, this.isBlocked);
      };
      limit.start(LINGER_US);
      carrier.onReady();
    });
  }
}
