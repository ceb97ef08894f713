import { descriptorOrThrow } from '../base/errors.js';
import { native } from '../base/native.js';
import { reactor, type Audience } from '../runtime/reactor.js';
import { Channel, WOULD_BLOCK } from './channel.js';

const ACCEPT_RETRY_US = 100_000;

/** Accepts channels at a name. It keeps no process alive, and leaves a socket file behind. */
export class ChannelServer {
  private readonly fd: number;
  private readonly resume = reactor.timer(() => this.watch());
  private closed = false;

  constructor(
    name: string,
    private readonly onChannel: (channel: Channel) => void,
    private readonly audience: Audience = 'loop',
  ) {
    this.fd = descriptorOrThrow(native.channelListen(name), `listen at ${JSON.stringify(name)}`);
    try {
      this.watch();
    } catch (error) {
      native.close(this.fd);
      throw error;
    }
  }

  accept(): void {
    while (!this.closed) {
      const fd = native.channelAccept(this.fd);
      if (fd >= 0) this.onChannel(new Channel(fd));
      else {
        if (fd !== WOULD_BLOCK) this.rest();
        return;
      }
    }
  }

  close(): void {
    if (!this.closed) reactor.close(this.fd);
    this.closed = true;
    this.resume.stop();
  }

  private watch(): void {
    reactor.watch(this.fd, this.audience, () => this.accept());
  }

  /** Out of descriptors, the socket would stay readable and spin the event loop. */
  private rest(): void {
    reactor.unwatch(this.fd);
    this.resume.start(ACCEPT_RETRY_US);
  }
}
