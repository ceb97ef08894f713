import { closeSync, openSync } from 'node:fs';
import { constants } from 'node:os';
import { descriptorOrThrow, systemError, type VerbsError } from '../base/errors.js';
import { native } from '../base/native.js';
import { reactor, type Audience } from '../runtime/reactor.js';
import { Channel, WOULD_BLOCK } from './channel.js';

const ACCEPT_RETRY_US = 100_000;
const NO_DESCRIPTOR = [-constants.errno.EMFILE, -constants.errno.ENFILE];

/** Takes up a descriptor, if one is left. */
function holdDescriptor(): number | undefined {
  try {
    return openSync('/', 'r');
  } catch {
    return undefined;
  }
}

/** Throws EMFILE unless this many descriptors could be opened now. */
export function checkDescriptors(count: number, attempt: string): void {
  const held = Array.from({ length: count }, holdDescriptor).filter((fd) => fd !== undefined);
  for (const fd of held) closeSync(fd);
  if (held.length < count) throw systemError(NO_DESCRIPTOR[0], attempt);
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
    this.spare = holdDescriptor();
  }

  accept(): void {
    while (!this.closed) {
      if (this.turnAway) this.spare ??= holdDescriptor();
      let result = this.acceptOne(this.onChannel);
      if (NO_DESCRIPTOR.includes(result) && this.spare !== undefined) result = this.turnOneAway(result);
      if (result >= 0) continue;
      if (result !== WOULD_BLOCK) this.rest();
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
    this.spare = holdDescriptor();
    return result;
  }

  private freeSpare(): void {
    if (this.spare !== undefined) closeSync(this.spare);
    this.spare = undefined;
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
