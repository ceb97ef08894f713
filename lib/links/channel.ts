import { constants } from 'node:os';
import { descriptorOrThrow, orThrow } from '../base/errors.js';
import { native } from '../base/native.js';
import { reactor, type Audience } from '../runtime/reactor.js';
import { descriptorsInFlight } from './descriptors-in-flight.js';

export const WOULD_BLOCK = -constants.errno.EAGAIN;
const TOO_LONG = -constants.errno.EMSGSIZE;
const MAX_MESSAGE_BYTES = 8192;
/** So that one talkative peer cannot hold up the event loop. */
const MESSAGES_AT_ONCE = 4096;

const incoming = new Uint8Array(MAX_MESSAGE_BYTES);
const incomingFd = new Int32Array(1);

/** A connected Unix socket that carries whole messages and descriptors. It keeps no process alive. */
export class Channel {
  /** The bytes are valid during the call. The descriptor, unless it is -1, is the handler's to close. */
  onMessage: (bytes: Uint8Array, attachedFd: number) => void = (_, fd) => closeAttached(fd);
  /** The other end has gone, and this one is closed. */
  onEnd: () => void = () => {};
  /** Whether the message just handled is probably the last for now. */
  isLast: () => boolean = () => false;
  closed = false;

  constructor(
    readonly fd: number,
    /** The name that we connected to. */
    private readonly name?: string,
  ) {
    try {
      this.readBy('loop');
    } catch (error) {
      native.close(fd);
      throw error;
    }
  }

  /** A name that starts with NUL is abstract. */
  static connect(name: string): Channel {
    const fd = descriptorsInFlight.isClogged(name) ? WOULD_BLOCK : native.channelConnect(name);
    return new Channel(descriptorOrThrow(fd, `connect to ${JSON.stringify(name)}`), name);
  }

  static pair(): [Channel, Channel] {
    const [first, second] = orThrow(native.channelPair(), 'make a socket pair');
    let made: Channel | undefined;
    try {
      made = new Channel(first);
      return [made, new Channel(second)];
    } catch (error) {
      if (made === undefined) native.close(second);
      else made.close();
      throw error;
    }
  }

  get peerIsUs(): boolean {
    return native.channelPeerIsUs(this.fd);
  }

  get hungUp(): boolean {
    return this.closed || native.channelHungUp(this.fd);
  }

  /** False while the other end has as many descriptors to read as it may hold up. */
  get takesDescriptor(): boolean {
    return this.closed || descriptorsInFlight.hasRoom(this.fd);
  }

  readBy(audience: Audience): void {
    reactor.watch(this.fd, audience, () => this.read(true));
  }

  /** Returns 0 or a negative errno. The attachment is copied, and stays ours to close. */
  send(bytes: Uint8Array, attached?: Channel | number): number {
    if (this.closed) return -constants.errno.EPIPE;
    const fd = attached instanceof Channel ? attached.fd : (attached ?? -1);
    const result = Math.min(0, native.channelSend(this.fd, bytes, fd));
    if (result === 0 && fd >= 0) descriptorsInFlight.add(this.fd);
    return result;
  }

  /** A reader that will be told of the rest `mayStop` at a message that `isLast`, and saves a system call. */
  read(mayStop = false): void {
    for (let count = 0; count < MESSAGES_AT_ONCE && !this.closed; count++) {
      const length = native.channelReceive(this.fd, incoming, incomingFd);
      if (length === WOULD_BLOCK) return;
      if (length > 0) {
        this.onMessage(incoming.subarray(0, length), incomingFd[0]);
        if (mayStop && this.isLast()) return;
      }
      // An overlong message is nonsense from a peer that lives, and must not pass for its end.
      else if (length === TOO_LONG) this.onMessage(incoming.subarray(0, 0), -1);
      else {
        this.close();
        this.onEnd();
      }
    }
  }

  close(): void {
    if (this.closed) return;
    this.closed = true;
    descriptorsInFlight.close(this.fd, this.name);
  }
}

export function closeAttached(fd: number): void {
  if (fd >= 0) native.close(fd);
}
