/**
 * The rendezvous on one host: a Unix socket for each connection. Each side sends its endpoint, and at the end a
 * farewell, as JSON. Messages never pass this way.
 */
import { chmodSync, lstatSync, rmSync } from 'node:fs';
import { resolve } from 'node:path';
import { VerbsError } from '../../base/errors.js';
import { Gid } from '../../base/gid.js';
import { ChannelServer, checkDescriptors } from '../../links/channel-server.js';
import { Channel, closeAttached } from '../../links/channel.js';
import { isHostGid, LAYOUT_VERSION, layoutVersionOf } from '../../links/shm/layout.js';
import { reactor } from '../../runtime/reactor.js';
import { findNeighbour } from '../../engines/loopback/neighbours.js';
import type { Endpoint } from '../../verbs/attributes.js';
import type { Qp } from '../../verbs/objects.js';
import { Alarm } from '../../runtime/alarm.js';
import { Deferred } from '../../base/deferred.js';
import { violation } from '../messages/protocol.js';
import type { Rendezvous } from '../../cm/rendezvous.js';
import { isShortage, warnOfShortage } from './shortage.js';

interface Note extends Partial<Endpoint> {
  refusal?: string;
  farewell?: number;
}

const REDIAL_US = 5000;
/** What a link to another device has open at once while it is made. */
const LINK_DESCRIPTORS = 6;

function tell(channel: Channel, note: Note, attached?: Channel): void {
  channel.send(Buffer.from(JSON.stringify(note)), attached);
}

function parseNote(bytes: Uint8Array): Note {
  try {
    return { ...JSON.parse(Buffer.from(bytes).toString()) };
  } catch {
    return {};
  }
}

/** Leaves out the rest, so that a connection by path never takes the network. */
function sameHostPart({ qp_num, psn, gid, mtu }: Note): Endpoint {
  return { qp_num: qp_num!, psn: psn!, gid: gid!, mtu };
}

function checkedGid({ gid }: Note): Gid {
  const parsed = typeof gid === 'string' ? Gid.parse(gid) : undefined;
  if (!parsed || !isHostGid(parsed)) throw violation('sent no endpoint of a device on this host');
  if (layoutVersionOf(parsed) !== LAYOUT_VERSION) throw violation('runs another version of soft-rdma');
  return parsed;
}

abstract class PathRendezvous implements Rendezvous {
  onEnd: (farewell: number | undefined) => void = () => {};
  protected readonly handshake = Deferred.optional();
  protected channel: Channel | undefined;

  constructor(
    protected readonly qp: Qp,
    readonly remoteAddress: string,
  ) {}

  get established(): Promise<void> {
    return this.handshake.promise;
  }

  probe(): void {}

  async close(farewell?: number): Promise<void> {
    if (this.channel && farewell !== undefined) tell(this.channel, { farewell });
    this.channel?.close();
  }

  protected abstract onFirstNote(note: Note, attached: Channel | undefined): void;

  protected listenTo(channel: Channel): void {
    this.channel = channel;
    channel.onEnd = () => this.end(undefined);
    channel.onMessage = (bytes, fd) => {
      channel.onMessage = (last, lastFd) => this.onLastNote(parseNote(last), lastFd);
      let attached: Channel | undefined;
      try {
        if (fd >= 0) attached = new Channel(fd);
        this.onFirstNote(parseNote(bytes), attached);
      } catch (error) {
        attached?.close();
        channel.close();
        this.handshake.reject(error);
      }
    };
  }

  protected reaches(gid: Gid): boolean {
    return findNeighbour(gid) !== undefined || this.qp.pd.device.hostPort.isLinked(gid.toString());
  }

  private onLastNote({ farewell }: Note, fd: number): void {
    closeAttached(fd);
    this.end(typeof farewell === 'number' ? farewell : undefined);
  }

  private end(farewell: number | undefined): void {
    // News of its last messages comes on another socket.
    reactor.serve('host');
    this.onEnd(farewell);
  }
}

export class PathCaller extends PathRendezvous {
  private readonly redial = new Alarm(reactor, () => this.dial());

  constructor(qp: Qp, path: string) {
    super(qp, path);
    this.dial();
  }

  override close(farewell?: number): Promise<void> {
    this.redial.stop();
    return super.close(farewell);
  }

  protected onFirstNote(note: Note, attached: Channel | undefined): void {
    if (typeof note.refusal === 'string') throw this.refused('ECONNREFUSED', note.refusal);
    const gid = checkedGid(note);
    const endpoint = sameHostPart(note);
    if (attached) this.qp.pd.device.hostPort.adopt(attached, endpoint.gid);
    if (this.reaches(gid)) {
      this.qp.connect(endpoint);
      this.handshake.resolve();
    } else {
      // The socket for our two devices went with the answer to another call of ours, which we have yet to read.
      this.channel?.close();
      this.redial.start(REDIAL_US);
    }
  }

  private dial(): void {
    try {
      const channel = Channel.connect(this.remoteAddress);
      this.listenTo(channel);
      if (!channel.peerIsUs) throw this.refused('EACCES', 'the listener belongs to another user');
      tell(channel, sameHostPart(this.qp.endpoint()));
    } catch (error) {
      this.channel?.close();
      if (error instanceof VerbsError && error.code === 'EAGAIN') this.redial.start(REDIAL_US);
      else this.handshake.reject(error);
    }
  }

  private refused(code: string, why: string): VerbsError {
    return new VerbsError(code, `cannot connect to ${this.remoteAddress}: ${why}`);
  }
}

export class PathCallee extends PathRendezvous {
  constructor(qp: Qp, path: string, channel: Channel) {
    super(qp, path);
    this.listenTo(channel);
  }

  protected onFirstNote(note: Note, attached: Channel | undefined): void {
    attached?.close();
    try {
      this.answer(checkedGid(note), sameHostPart(note));
    } catch (error) {
      if (isShortage(error)) refuseForShortage(this.channel!, error);
      throw error;
    }
  }

  private answer(gid: Gid, endpoint: Endpoint): void {
    const isLinked = this.reaches(gid);
    // Later there would be no way to tell the caller.
    if (!isLinked) checkDescriptors(LINK_DESCRIPTORS, 'accept a caller');
    // The devices get their own socket from us: in two network namespaces they could not find each other's.
    const [ours, theirs] = isLinked ? [] : Channel.pair();
    try {
      if (ours) this.qp.pd.device.hostPort.adopt(ours, endpoint.gid);
      this.qp.connect(endpoint);
      tell(this.channel!, sameHostPart(this.qp.endpoint()), theirs);
    } finally {
      theirs?.close();
    }
    this.handshake.resolve();
  }
}

export function refuseCaller(channel: Channel, refusal: string): void {
  tell(channel, { refusal });
  channel.close();
}

function refuseForShortage(channel: Channel, error: VerbsError): void {
  warnOfShortage(error);
  refuseCaller(channel, `the listener is out of descriptors or memory (${error.code})`);
}

/** A socket file that its listener left behind. */
function isStale(path: string): boolean {
  if (!lstatSync(path, { throwIfNoEntry: false })?.isSocket()) return false;
  try {
    Channel.connect(path).close();
    return false;
  } catch (error) {
    return error instanceof VerbsError && error.code === 'ECONNREFUSED';
  }
}

/** Admits callers of the same user at a socket file. Returns what stops it. */
export function listenAtPath(path: string, onCaller: (channel: Channel) => void): () => void {
  // A name that starts with NUL is abstract, and has no file.
  const file = path.startsWith('\0') ? undefined : resolve(path);
  if (file && isStale(path)) rmSync(file, { force: true });
  const server = new ChannelServer(path, (channel) =>
    channel.peerIsUs ? onCaller(channel) : channel.close(),
  );
  server.whenOutOfDescriptors(refuseForShortage);
  if (!file) return () => server.close();
  const inode = (): number | undefined => lstatSync(file, { throwIfNoEntry: false })?.ino;
  let ours: number | undefined;
  const stop = (): void => {
    try {
      if (inode() === ours) rmSync(file, { force: true });
    } catch {
      // The process may have dropped its privileges. The next listener replaces the file.
    }
    server.close();
  };
  try {
    ours = inode();
    chmodSync(file, 0o600);
  } catch (error) {
    stop();
    throw error;
  }
  return stop;
}
