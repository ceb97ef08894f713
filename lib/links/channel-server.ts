import { constants } from 'node:os';
import { descriptorOrThrow, orThrow, systemError, type VerbsError } from '../base/errors.js';
import { native } from '../base/native.js';
import { reactor, type Audience } from '../runtime/reactor.js';
import { Channel, WOULD_BLOCK } from './channel.js';

const ACCEPT_RETRY_US = 100_000;
const NO_DESCRIPTOR = [-constants.errno.EMFILE, -constants.errno.ENFILE];

/**
 * Throws EMFILE unless this many descriptors, rounded up to an even number, could be opened now. It opens no file,
 * since Node's permission model may forbid that.
 */
export function checkDescriptors(count: number, attempt: string): void {
  const held: number[] = [];
  try {
    while (held.length < count) held.push(...orThrow(native.channelPair(), attempt));
  } finally {
    for (const fd of held) native.close(fd);
  }
}

/** Accepts channels at a name. It keeps no process alive, and leaves a socket file behind. */
export class ChannelServer {
  private readonly fd: number;
  private readonly resume = reactor.timer(() => this.watch());
  private turnAway: ((channel: Channel, why: VerbsError) => void) | undefined;
  private spare: number | undefined;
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

  /** Keeps a descriptor spare, so that callers can be told when no other is left. `turnAway` closes the channel. */
  whenOutOfDescriptors(turnAway: (channel: Channel, why: VerbsError) => void): void {
    this.turnAway = turnAway;
    this.holdSpare();
  }

  accept(): void {
    while (!this.closed) {
      if (this.turnAway) this.holdSpare();
      let result = this.acceptOne(this.onChannel);
      if (NO_DESCRIPTOR.includes(result) && this.spare !== undefined) result = this.turnOneAway(result);
      if (result >= 0) continue;
      if (result !== WOULD_BLOCK) this.pause();
      return;
    }
  }

  close(): void {
    if (!this.closed) reactor.close(this.fd);
    this.closed = true;
    this.resume.stop();
    this.freeSpare();
  }

  private acceptOne(take: (channel: Channel) => void): number {
    const fd = native.channelAccept(this.fd);
    if (fd >= 0) take(new Channel(fd));
    return fd;
  }

  private turnOneAway(errno: number): number {
    this.freeSpare();
    const result = this.acceptOne((channel) =>
      this.turnAway!(channel, systemError(errno, 'accept a caller')),
    );
    this.holdSpare();
    return result;
  }

  private holdSpare(): void {
    if (this.spare !== undefined || this.closed) return;
    const fd = native.adoptCopy(this.fd);
    if (fd >= 0) this.spare = fd;
  }

  private freeSpare(): void {
    if (this.spare !== undefined) native.close(this.spare);
    this.spare = undefined;
  }

  private watch(): void {
    reactor.watch(this.fd, this.audience, () => this.accept());
  }

  /** Out of descriptors, the socket would stay readable and spin the event loop. */
  private pause(): void {
    reactor.unwatch(this.fd);
    this.resume.start(ACCEPT_RETRY_US);
  }
}
