import type { Context } from '../../core/context.js';
import { VerbsError } from '../../base/errors.js';
import { Gid } from '../../base/gid.js';
import { ChannelServer } from '../channel-server.js';
import { Channel, closeAttached } from '../channel.js';
import type { Deliver } from '../format/arrival.js';
import { decodeMessage, HostLink, type LinkOwner } from './host-link.js';
import { isHostGid, kindOf, LAYOUT_VERSION, layoutVersionOf, SocketMessage, socketNameOf } from './layout.js';

/** How the devices of other threads and processes find this one, and it them. */
export class HostPort implements LinkOwner {
  private readonly byGid = new Map<string, HostLink>();
  /** Accepted, but not yet introduced. */
  private readonly strangers = new Set<Channel>();
  private server: ChannelServer | undefined = undefined;

  constructor(
    private readonly context: Context,
    private readonly deliver: Deliver,
  ) {}

  links(): Iterable<HostLink> {
    return this.byGid.values();
  }

  /** Called before our GID is given out. */
  listen(): void {
    this.server ??= new ChannelServer(
      socketNameOf(this.context.hostGid),
      (channel) => this.onCaller(channel),
      'host',
    );
  }

  isLinked(gid: string): boolean {
    return this.byGid.has(gid);
  }

  /** Uses a socket that leads to the device with this GID, whose own socket may be out of our reach. */
  adopt(channel: Channel, gid: string): void {
    const peerGid = Gid.parse(gid);
    if (peerGid !== undefined && isHostGid(peerGid)) this.join(channel, peerGid);
    else channel.close();
  }

  /** The link to a device, or why there can be none. */
  reach(gid: Gid): HostLink | string {
    const name = gid.toString();
    if (!this.byGid.has(name)) this.acceptPeers();
    const known = this.byGid.get(name);
    if (known !== undefined) return known;
    const version = layoutVersionOf(gid);
    if (version !== LAYOUT_VERSION) {
      return `its soft-rdma has shared-memory layout ${version}, and ours has layout ${LAYOUT_VERSION}`;
    }
    let channel: Channel;
    try {
      channel = Channel.connect(socketNameOf(gid));
    } catch (error) {
      if (!(error instanceof VerbsError) || error.code !== 'ECONNREFUSED') throw error;
      return 'it is closed, on another host, or in a container with its own network namespace';
    }
    if (channel.peerIsUs) return this.join(channel, gid);
    channel.close();
    return 'it belongs to another user';
  }

  acceptPeers(): void {
    this.server?.accept();
    for (const channel of this.strangers) channel.read();
  }

  forget(link: HostLink): void {
    this.byGid.delete(link.peerGid.toString());
  }

  close(): void {
    this.server?.close();
    for (const channel of this.strangers) channel.close();
    for (const link of this.byGid.values()) link.close();
  }

  private join(channel: Channel, gid: Gid): HostLink {
    let link = this.byGid.get(gid.toString());
    if (link !== undefined) link.listenTo(channel);
    else {
      try {
        link = new HostLink(this.context, this.deliver, gid, channel, this);
      } catch (error) {
        channel.close();
        throw error;
      }
      this.byGid.set(gid.toString(), link);
    }
    return link;
  }

  private onCaller(channel: Channel): void {
    if (!channel.peerIsUs) {
      channel.close();
      return;
    }
    this.strangers.add(channel);
    channel.onEnd = () => this.strangers.delete(channel);
    channel.onMessage = (bytes, fd) => this.onGreeting(channel, decodeMessage(bytes), fd);
    channel.readBy('host');
    channel.read();
  }

  private onGreeting(channel: Channel, message: Int32Array | undefined, fd: number): void {
    this.strangers.delete(channel);
    const gid = new Gid(...(message?.subarray(2, 6) ?? []));
    let link: HostLink | undefined;
    try {
      if (kindOf(message) === SocketMessage.HELLO && message?.[1] === LAYOUT_VERSION && isHostGid(gid))
        link = this.join(channel, gid);
    } catch {
      // Out of memory or descriptors. The caller learns of it from the closed socket.
    }
    if (link !== undefined) link.onMessage(message, fd);
    else {
      closeAttached(fd);
      channel.close();
    }
  }
}
